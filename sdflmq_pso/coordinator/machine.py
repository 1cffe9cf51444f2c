"""The coordinator's life: take the lease, carry out a plan, and see the clients off."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Literal, cast

from sdflmq_pso.coordinator.activities import Activity
from sdflmq_pso.coordinator.lease import Lease
from sdflmq_pso.coordinator.round_phase import RoundPhase
from sdflmq_pso.coordinator.rounds import Steps
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol.events import (
    TICK_SECONDS,
    Connected,
    Disconnected,
    End,
    Publish,
    Quit,
    Reader,
    Received,
    Tick,
)
from sdflmq_pso.protocol.messages import (
    Chunk,
    Complaint,
    Credit,
    Ending,
    Message,
    Notice,
    Offer,
    Presence,
    Probe,
    Status,
    Stop,
)
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.store.records import Entry

log = logging.getLogger(__name__)

Event = Connected | Disconnected | Tick | Received | Quit
Effect = Publish | Entry | End

FAREWELL_SECONDS = 5.0


class Coordinator:
    """Effects must be carried out in order: a model is stored before it is published."""

    tick_seconds = TICK_SECONDS

    def __init__(self, state: CoordinatorState, plan: Steps[None]) -> None:
        self._state, self._plan, self._session = state, plan, state.session
        topics = state.session.topics
        self.subscriptions = topics.of_coordinator()
        self._stage: Literal["waiting", "running"] | Ending = "waiting"
        self._error: Error | None = None
        self._beats, self._next_beat = 0, 0.0
        self.will = Publish(topics.coordinator, self._status().model_copy(update={"state": "gone"}), True)
        self._reader, self._lease = Reader(), Lease()
        self._activity: Activity | None = None
        self._effects: list[Effect] = []
        self._offline_since: float | None = None
        self._leave_at: float | None = None
        self._ended = False

    def handle(self, event: Event, now: float) -> list[Effect]:
        if self._ended:
            return []
        state = self._state
        if now - state.now > 2 * self._session.heartbeat or self._offline_since is not None:
            state.roster.excuse(now)
            state.deaf += now - state.now
        state.now = now
        try:
            self._react(event)
            self._settle()
        except Error as error:
            self._close("failed", error)
        if self._lease.lost:
            federation = self._session.topics.federation
            self._end("failed", RunError(f"federation {federation!r} already has a live coordinator"))
        elif self._leave_at is not None and (not state.roster.members or now >= self._leave_at):
            self._end(cast(Ending, self._stage), self._error)
        self._flush()
        effects, self._effects = self._effects, []
        return effects

    def _react(self, event: Event) -> None:
        match event:
            case Received():
                if message := self._reader.read(event):
                    self._receive(*self._session.topics.origin(event.topic), message)
            case Connected():
                self._offline_since = None
                self._beat()
            case Disconnected() if self._offline_since is None:
                self._offline_since = self._state.now
            case Tick():
                self._tick()
            case Quit(error):
                self._close("failed" if error else "stopped", error)

    def _tick(self) -> None:
        state, timeout = self._state, self._session.round_timeout
        if self._offline_since is not None and state.now - self._offline_since > timeout:
            raise RunError(f"the broker has been out of reach for {timeout:g} s")
        if state.now >= self._next_beat:
            self._beat()
        state.roster.expire(state.now)
        if state.broadcast:
            state.outbox += state.broadcast.tick(state.now)
        self._review()

    def _receive(self, kind: str, sender: str, message: Message) -> None:
        state = self._state
        match message:
            case Status() if kind == COORDINATOR and message.incarnation != self._session.incarnation:
                self._lease.see(message, self._status(), state.now)
                if self._lease.held and not self._lease.lost:
                    self._next_beat = state.now
            case Probe(incarnation=self._session.incarnation):
                self._lease.caught_up()
            case Probe() if self._lease.held and sender == COORDINATOR:
                self._beat()  # Another coordinator is starting: let it know at once.
            case Stop(run=self._session.run) if kind == "control":
                log.info("stopping, as %.64r asks", sender)
                self._close("stopped", None)
            case Presence() if kind == "member" and self._lease.held:
                self._see(sender, message)
            case Credit() if state.broadcast and state.roster.knows(sender, message.incarnation):
                state.outbox += state.broadcast.credit(sender, message, state.now)
            case Offer() | Notice() | Complaint() | Chunk() if activity := self._activity:
                if isinstance(message, Chunk) or state.roster.knows(sender, message.incarnation):
                    self._guard(partial(activity.receive, sender, message))
                if isinstance(activity, RoundPhase) and not activity.under_way:
                    self._review()

    def _see(self, name: str, presence: Presence) -> None:
        roster = self._state.roster
        was_ready = name in roster.ready
        if self._leave_at is not None and presence.state == "here":
            return
        self._state.outbox += roster.see(name, presence, self._state.now)
        if was_ready != (name in roster.ready) or roster.lost or roster.trial_failure:
            self._review()
        elif isinstance(self._activity, RoundPhase) and roster.knows(name, presence.incarnation):
            self._activity.remind(name)

    def _review(self) -> None:
        state = self._state
        lost, state.roster.lost = state.roster.lost, []
        for name, why in lost if self._activity else ():
            log.warning("lost %s: %s", name, why)
            if state.broadcast:
                state.outbox += state.broadcast.drop(name)
            if self._activity:
                self._activity.lose(name, why)
        if self._activity:
            self._guard(self._activity.review)

    def _guard(self, action: Callable[[], None]) -> None:
        try:
            action()
        except RunError as error:
            self._proceed(error)

    def _settle(self) -> None:
        if self._stage == "waiting" and not self._lease.held and self._lease.claim(self._state.now):
            self._proceed()
            self._beat()
        while self._activity and self._activity.done:
            self._proceed()

    def _proceed(self, error: RunError | None = None) -> None:
        """Run the plan up to its next activity."""
        self._activity = None
        try:
            step = self._plan.throw(error) if error else next(self._plan)
            while not isinstance(step, Activity):
                self._flush()
                self._effects.append(step)
                step = next(self._plan)
        except StopIteration:
            self._close("finished", None)
            return
        if isinstance(step, RoundPhase) and self._stage == "waiting":
            self._stage = "running"
            self._beat()
        self._activity = step
        self._review()

    def _close(self, status: Ending, error: Error | None) -> None:
        """Publish the end, and stay a moment, so that a broker that ends with us has passed it on."""
        if self._leave_at is None:
            self._stage, self._error, self._activity = status, error, None
            self._leave_at = self._state.now + FAREWELL_SECONDS
            if error:
                self._state.broadcast = None  # Its model may be one that could not be stored.
        else:
            # The end is said again, since a write that failed has cut off the effects behind it.
            self._leave_at = self._state.now
        if self._lease.held:
            self._beat()

    def _end(self, status: Ending, error: Error | None) -> None:
        self._flush()
        self._ended = True
        self._effects.append(End(status, error))

    def _status(self) -> Status:
        session, broadcast = self._session, self._state.broadcast
        return Status(
            state=self._stage,
            incarnation=session.incarnation,
            run=session.run,
            epoch=session.epoch,
            beat=self._beats,
            heartbeat=session.heartbeat,
            round=broadcast.id.round if broadcast else 0,
            members=len(self._state.roster.members),
            reason=str(self._error or ""),
        )

    def _beat(self) -> None:
        session = self._session
        self._beats, self._next_beat = self._beats + 1, self._state.now + session.heartbeat
        if self._lease.held:
            message = Publish(session.topics.coordinator, self._status(), retain=True)
        else:
            message = Publish(
                session.topics.inbox(COORDINATOR, COORDINATOR), Probe(incarnation=session.incarnation)
            )
        self._state.outbox.append(message)

    def _flush(self) -> None:
        self._effects += self._state.outbox
        self._state.outbox.clear()
