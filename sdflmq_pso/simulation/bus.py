"""A broker's work done in memory: state machines on one thread hand each other their messages as objects."""

import heapq
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Connected, End, Publish, Received, Subscribe, Tick
from sdflmq_pso.protocol.messages import JobAssignment, Message, Presence
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit
from sdflmq_pso.runtime.driver import StateMachine, last_effects
from sdflmq_pso.tensors.codecs import is_text

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Party:
    """`perform` gets every effect but `Publish` and `Subscribe`, and `End` exactly once."""

    machine: StateMachine
    perform: Callable[[Any], None]
    inbox: deque[object] = field(default_factory=deque)
    filters: set[str] = field(default_factory=set)
    alarm: float = math.inf
    in_line: bool = False
    ended: bool = False


class Bus:
    """Events are handled in an order that follows from the order in which they were given, and no other.

    The coordinator goes first. A client then handles all that it has and all that this brings it, so that
    it has the whole of a model before the next client takes memory for one.
    """

    def __init__(self, coordinator: StateMachine, perform: Callable[[Any], None]) -> None:
        # The clients' time stands still while the bus settles, or their pace would order their chunks.
        self.now = self._coordinator_time = time.monotonic()
        self._subscribers = _Subscribers()
        self._retained: dict[str, Received] = {}
        self._line: deque[Party] = deque()
        self._alarms: list[tuple[float, int, Party]] = []
        self._numbers = count()
        self.coordinator = Party(coordinator, perform, in_line=True)
        self.connect(self.coordinator)

    @property
    def deadline(self) -> float:
        own = math.inf if self.coordinator.ended else self.coordinator.machine.deadline
        return min(own, self._alarms[0][0]) if self._alarms else own

    def connect(self, party: Party) -> None:
        self.give(party, Connected())
        for topic in (*party.machine.subscriptions, *party.machine.optional_subscriptions):
            self._subscribe(party, Subscribe(topic))

    def give(self, party: Party, event: object) -> None:
        party.inbox.append(event)
        if not party.in_line:
            party.in_line = True
            self._line.append(party)

    def settle(self) -> None:
        """Handle events until there are none."""
        self.now, line, coordinator = time.monotonic(), self._line, self.coordinator
        while coordinator.inbox or line:
            if coordinator.inbox:
                # Credits take no time, or a broadcast would stop waiting for the last of many to subscribe.
                if not isinstance(getattr(coordinator.inbox[0], "message", None), Credit):
                    self._coordinator_time = time.monotonic()
                self._handle(coordinator, self._coordinator_time)
            elif (party := line[0]).inbox:
                self._handle(party, self.now)
            else:
                line.popleft().in_line = False
                if not party.ended and (deadline := party.machine.deadline) < party.alarm:
                    party.alarm = deadline
                    heapq.heappush(self._alarms, (deadline, next(self._numbers), party))

    def tick(self) -> None:
        """Fire the timers that are due. The clients' come first, so that nobody seems silent."""
        now = time.monotonic()
        while self._alarms and self._alarms[0][0] <= now:
            alarm, _, party = heapq.heappop(self._alarms)
            if alarm == party.alarm:
                party.alarm = math.inf
                self.give(party, Tick())
        self.settle()
        if self.coordinator.machine.deadline <= now:
            self.give(self.coordinator, Tick())
            self.settle()

    def _handle(self, party: Party, now: float) -> None:
        event = party.inbox.popleft()
        if party.ended:
            return
        try:
            for effect in party.machine.handle(event, now):
                self._carry_out(party, effect)
        except Exception as caught:
            log.debug("while handling %.200r", event, exc_info=True)
            farewells, end = last_effects(party.machine, caught)
            for effect in (*farewells, end):
                self._carry_out(party, effect)

    def _carry_out(self, party: Party, effect: object) -> None:
        if isinstance(effect, Publish):
            event = _received(effect.topic, effect.message)
            if effect.retain:
                self._retained[effect.topic] = event
            for subscriber in self._subscribers.of(effect.topic):
                self.give(subscriber, event)
        elif isinstance(effect, Subscribe):
            self._subscribe(party, effect)
        else:
            if isinstance(effect, End):
                party.ended = True
                for topic in list(party.filters):
                    self._subscribers.remove(topic, party)
            party.perform(effect)

    def _subscribe(self, party: Party, change: Subscribe) -> None:
        if not change.wanted:
            self._subscribers.remove(change.topic, party)
            return
        self._subscribers.add(change.topic, party)
        if change.topic in self._retained:
            self.give(party, self._retained[change.topic])


def _received(topic: str, message: Message | bytes) -> Received:
    """Only that is encoded which a reader would not get back as it is: text for values, and a task's data."""
    match message:
        case Chunk(codec=codec) if not is_text(codec):
            pass
        case Presence(readiness=readiness) if not (readiness and readiness.survey):
            pass
        case bytes() | Chunk() | Presence() | JobAssignment():
            return Received(topic, wire.dump(message))
    return Received(topic, b"", message)


class _Subscribers:
    """Finds a topic's subscribers with one look-up for each arrangement of `+` among the filters."""

    def __init__(self) -> None:
        self._parties: dict[str, dict[Party, None]] = {}
        # By the number of levels, the places at which some filter has `+`.
        self._wildcards: defaultdict[int, dict[tuple[int, ...], None]] = defaultdict(dict)

    def add(self, topic: str, party: Party) -> None:
        levels = topic.split("/")
        self._wildcards[len(levels)][tuple(at for at, level in enumerate(levels) if level == "+")] = None
        self._parties.setdefault(topic, {})[party] = None
        party.filters.add(topic)

    def remove(self, topic: str, party: Party) -> None:
        self._parties.get(topic, {}).pop(party, None)
        party.filters.discard(topic)

    def of(self, topic: str) -> Iterator[Party]:
        levels = topic.split("/")
        for places in self._wildcards[len(levels)]:
            pattern = levels.copy()
            for place in places:
                pattern[place] = "+"
            yield from self._parties.get("/".join(pattern), ())
