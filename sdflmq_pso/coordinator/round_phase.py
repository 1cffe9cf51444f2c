"""One phase of a round: roles go out, and one sum comes back, in as many attempts as that takes."""

import logging
from collections.abc import Callable, Collection

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activities import Activity, RoundError
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol.collector import Collector
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import (
    Chunk,
    Complaint,
    Message,
    MessageId,
    Notice,
    Offer,
    Phase,
    Role,
    contributors_hash,
)
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.tensors.codecs import exact

log = logging.getLogger(__name__)

# Gives a tree of the names, or of some of them, in which the second lot do not aggregate.
Place = Callable[[list[str], list[str]], Tree]

# A retry after a deadline gets a deadline of its own, but not without end.
MAX_DEADLINES = 3


class RoundPhase(Activity):
    """When it is done, `part` is the sum of exactly the clients in `tree`."""

    tree: Tree
    part: Update
    delay: float
    sequence: int

    def __init__(
        self,
        state: CoordinatorState,
        phase: Phase,
        round: int,
        names: Collection[str],
        *,
        quorum: int,
        place: Place,
    ) -> None:
        self.attempts = 0
        self.notices: dict[str, float] = {}
        # Who broke an attempt, and how.
        self.failed: dict[str, str] = {}
        self._state, self._phase, self._round = state, phase, round
        self._names, self._quorum, self._place = set(names), quorum, place
        # Those whose part was refused or late. Unlike the lost, they cannot come back into this phase.
        self._barred: set[str] = set()
        self._began, self._deadline = state.now, state.listened + state.session.round_timeout
        self._deadlines = 0
        # The attempt under way. There is none while the quorum is lacking.
        self._attempt: tuple[MessageId, Collector] | None = None
        self._roles: dict[str, Role] = {}
        self._reminded: dict[str, float] = {}
        self._done = False

    @property
    def done(self) -> bool:
        return self._done

    @property
    def under_way(self) -> bool:
        return self._attempt is not None

    def review(self) -> None:
        if self._state.listened > self._deadline:
            self._expire()
        if not self._attempt:
            self._begin_attempt()

    def lose(self, name: str, why: str) -> None:
        # A part that its parent has already folded in and passed on still counts.
        if self._attempt and name in self.tree.parent and self.tree.parent[name] not in self.notices:
            self._abort(name, why)

    def receive(self, sender: str, message: Message) -> None:
        if not self._attempt or sender not in self._roles:
            return
        id, gather = self._attempt
        match message:
            case Notice() if message.id == id:
                self.notices.setdefault(sender, self._state.now - self._began)
            case Complaint(fatal=True) if message.id == id and self._state.roster.in_trial:
                raise RoundError(f"{sender}: {message.reason}")
            case Complaint() if message.id == id:
                if message.about == sender or message.about in self.tree.children[sender]:
                    self._bar(message.about, message.reason)
            case Offer() if message.id == id and sender == self.tree.root:
                self._take(gather, lambda: gather.offer(sender, message))
            case Chunk() if sender == self.tree.root:
                self._take(gather, lambda: gather.chunk(sender, message))

    def remind(self, name: str) -> None:
        """A heartbeat has come. If it does not show this attempt's role, the role may have been lost."""
        state, role = self._state, self._roles.get(name)
        if not (self._attempt and role) or state.roster.members[name].presence.role == role.id:
            return
        if state.now - self._reminded[name] > state.session.heartbeat / 2:
            self._send(name)

    def _take(self, gather: Collector, step: Callable[[], list[Publish]]) -> None:
        try:
            self._state.outbox += step()
            if gather.waiting:
                return
            part = gather.result()
            if (part.weights is not None) != (self._phase == "seed") and self._phase != "train":
                raise InputError(f"its sum does not fit the phase {self._phase!r}")
        except InputError as error:
            self._bar(self.tree.root, str(error))
        else:
            self.part, self.delay, self._done = part, self._state.now - self._began, True

    def _bar(self, name: str, why: str) -> None:
        log.warning("round %d leaves out %s: %s", self._round, name, why)
        self._barred.add(name)
        self._abort(name, why)

    def _abort(self, name: str, why: str) -> None:
        self.failed[name] = why
        self._attempt = None

    def _expire(self) -> None:
        state = self._state
        if not self._attempt:
            raise RunError(self._shortfall(len(self._candidates())))
        for name in self._stragglers():
            self._bar(name, f"it missed the round timeout of {state.session.round_timeout:g} s")
            if name in state.roster.members:
                state.roster.members[name].lagging = True
        self._deadlines += 1
        if self._deadlines == MAX_DEADLINES:
            raise RoundError(
                f"round {self._round} missed its timeout {MAX_DEADLINES} times: raise --round-timeout"
            )
        if len(candidates := self._candidates()) < self._quorum:
            raise RoundError(self._shortfall(len(candidates)))
        self._deadline = state.listened + state.session.round_timeout

    def _stragglers(self) -> list[str]:
        """Follow the heartbeats down from the root to those who are waited for and wait for nobody."""
        late, queue = [], [self.tree.root]
        for name in queue:
            member, children = self._state.roster.members.get(name), self.tree.children[name]
            if name in self.notices:
                waiting = set()
            elif member and member.presence.role == self._roles[name].id:
                waiting = set(member.presence.waiting)
            else:
                waiting = {name, *(child for child in children if child not in self.notices)}
            awaited = [child for child in children if child in waiting]
            queue += awaited
            if name in waiting or not awaited:
                late.append(name)
        return late

    def _candidates(self) -> list[str]:
        """Those who began, and anyone else who is ready only if the quorum needs them."""
        present = [name for name in self._state.roster.available() if name not in self._barred]
        began = [name for name in present if name in self._names]
        return began if len(began) >= self._quorum else present

    def _shortfall(self, count: int) -> str:
        causes = [f"{name}: {why}" for name, why in self.failed.items()] or [self._state.roster.last_trouble]
        more = f"; and {len(causes) - 3} more" if len(causes) > 3 else ""
        shortfall = f"round {self._round} has {count} of the {self._quorum} clients that its quorum needs"
        return f"{shortfall} ({'; '.join(causes[:3])}{more})"

    def _begin_attempt(self) -> None:
        state, names = self._state, self._candidates()
        if len(names) < self._quorum:
            if self._barred and len(self._names.union(state.roster.members) - self._barred) < self._quorum:
                raise RoundError(self._shortfall(len(names)))
            return
        members = state.roster.members
        trainers = [name for name in names if not members[name].presence.aggregates]
        if len(trainers) == len(names) > 1:
            raise RunError(f"round {self._round} has no client that is willing to aggregate")
        if self.attempts and self.tree.parent.keys() >= set(names):
            self.tree = self.tree.without(self.tree.parent.keys() - set(names), trainers)
        else:
            self.tree = self._place(names, trainers)
        if not self.attempts:
            self._began = state.now
        self.attempts += 1
        self._assign(state.id(self._round, self.attempts))

    def _assign(self, id: MessageId) -> None:
        state, session, tree = self._state, self._state.session, self.tree
        assert state.roster.schema
        self.sequence = id.sequence
        codec = session.codec if self._phase == "train" else exact(session.codec)
        rolls = _rolls(tree)
        gather = Collector(
            {tree.root: rolls[tree.root]},
            schema=state.roster.schema,
            finite_check=state.finite_check,
            base=state.model,
            codec=codec,
            chunk_bytes=session.chunk_bytes,
            incarnation=session.incarnation,
            reply_to=lambda name: session.topics.inbox(name, COORDINATOR),
        )
        self._attempt, self.notices, self._roles = (id, gather), {}, {}
        slots: dict[str | None, int] = {name: slot for slot, name in enumerate(tree.aggregators)}
        state.catch_up(tree.order)
        for name in tree.order:
            self._roles[name] = Role(
                to=state.roster.members[name].presence.incarnation,
                id=id,
                phase=self._phase,
                model=state.broadcast.id.sequence if state.broadcast else None,
                parent=tree.parent[name],
                slot=slots.get(tree.parent[name]),
                children={child: rolls[child] for child in tree.children[name]},
                codec=codec,
                chunk_bytes=session.chunk_bytes,
            )
            self._send(name)

    def _send(self, name: str) -> None:
        self._reminded[name] = self._state.now
        self._state.outbox.append(Publish(self._state.session.topics.role(name), self._roles[name]))


def _rolls(tree: Tree) -> dict[str, str]:
    below: dict[str, list[str]] = {}
    rolls = {}
    for name in reversed(tree.order):
        below[name] = [name, *(client for child in tree.children[name] for client in below.pop(child))]
        rolls[name] = contributors_hash(below[name])
    return rolls
