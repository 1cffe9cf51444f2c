"""One phase of a round: roles go out, and one sum comes back, in as many attempts as that takes."""

import logging
from collections.abc import Callable, Collection

from sdflmq_pso.coordinator.activities import Activity, RoundError
from sdflmq_pso.coordinator.floor import Floor
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.gather import Gather
from sdflmq_pso.protocol.messages import Chunk, Complaint, Message, Notice, Offer, Phase, Role, Stamp, roll
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer import Part
from sdflmq_pso.tensors.codecs import exact

log = logging.getLogger(__name__)

# Gives a tree of the names, or of some of them, in which the second lot do not aggregate.
Place = Callable[[list[str], list[str]], Tree]

# A retry after a deadline gets a deadline of its own, but not without end.
MAX_DEADLINES = 3


class Gathering(Activity):
    """When it is done, `part` is the sum of exactly the clients in `tree`."""

    tree: Tree
    part: Part
    delay: float
    turn: int

    def __init__(
        self, floor: Floor, phase: Phase, round: int, names: Collection[str], *, quorum: int, place: Place
    ) -> None:
        self.attempts = 0
        self.notices: dict[str, float] = {}
        # Who broke an attempt, and how.
        self.failed: dict[str, str] = {}
        self._floor, self._phase, self._round = floor, phase, round
        self._names, self._quorum, self._place = set(names), quorum, place
        # Those whose part was refused or late. Unlike the lost, they cannot come back into this phase.
        self._barred: set[str] = set()
        self._began, self._deadline = floor.now, floor.listened + floor.terms.round_timeout
        self._deadlines = 0
        # The attempt under way. There is none while the quorum is lacking.
        self._attempt: tuple[Stamp, Gather] | None = None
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
        if self._floor.listened > self._deadline:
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
        stamp, gather = self._attempt
        match message:
            case Notice() if message.stamp == stamp:
                self.notices.setdefault(sender, self._floor.now - self._began)
            case Complaint(fatal=True) if message.stamp == stamp and self._floor.roster.in_trial:
                raise RoundError(f"{sender}: {message.reason}")
            case Complaint() if message.stamp == stamp:
                if message.about == sender or message.about in self.tree.children[sender]:
                    self._bar(message.about, message.reason)
            case Offer() if message.stamp == stamp and sender == self.tree.root:
                self._take(gather, lambda: gather.offer(sender, message))
            case Chunk() if sender == self.tree.root:
                self._take(gather, lambda: gather.chunk(sender, message))

    def remind(self, name: str) -> None:
        """A heartbeat has come. If it does not show this attempt's role, the role may have been lost."""
        floor, role = self._floor, self._roles.get(name)
        if not (self._attempt and role) or floor.roster.members[name].presence.role == role.stamp:
            return
        if floor.now - self._reminded[name] > floor.terms.heartbeat / 2:
            self._send(name)

    def _take(self, gather: Gather, step: Callable[[], list[Publish]]) -> None:
        try:
            self._floor.outbox += step()
            if gather.waiting:
                return
            part = gather.result()
            if (part.weights is not None) != (self._phase == "seed") and self._phase != "train":
                raise InputError(f"its sum does not fit the phase {self._phase!r}")
        except InputError as error:
            self._bar(self.tree.root, str(error))
        else:
            self.part, self.delay, self._done = part, self._floor.now - self._began, True

    def _bar(self, name: str, why: str) -> None:
        log.warning("round %d leaves out %s: %s", self._round, name, why)
        self._barred.add(name)
        self._abort(name, why)

    def _abort(self, name: str, why: str) -> None:
        self.failed[name] = why
        self._attempt = None

    def _expire(self) -> None:
        floor = self._floor
        if not self._attempt:
            raise RunError(self._shortfall(len(self._candidates())))
        for name in self._stragglers():
            self._bar(name, f"it missed the round timeout of {floor.terms.round_timeout:g} s")
            if name in floor.roster.members:
                floor.roster.members[name].lagging = True
        self._deadlines += 1
        if self._deadlines == MAX_DEADLINES:
            raise RoundError(
                f"round {self._round} missed its timeout {MAX_DEADLINES} times: raise --round-timeout"
            )
        if len(candidates := self._candidates()) < self._quorum:
            raise RoundError(self._shortfall(len(candidates)))
        self._deadline = floor.listened + floor.terms.round_timeout

    def _stragglers(self) -> list[str]:
        """Follow the heartbeats down from the root to those who are waited for and wait for nobody."""
        late, queue = [], [self.tree.root]
        for name in queue:
            member, children = self._floor.roster.members.get(name), self.tree.children[name]
            if name in self.notices:
                waiting = set()
            elif member and member.presence.role == self._roles[name].stamp:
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
        present = [name for name in self._floor.roster.available() if name not in self._barred]
        began = [name for name in present if name in self._names]
        return began if len(began) >= self._quorum else present

    def _shortfall(self, count: int) -> str:
        causes = [f"{name}: {why}" for name, why in self.failed.items()] or [self._floor.roster.last_trouble]
        more = f"; and {len(causes) - 3} more" if len(causes) > 3 else ""
        shortfall = f"round {self._round} has {count} of the {self._quorum} clients that its quorum needs"
        return f"{shortfall} ({'; '.join(causes[:3])}{more})"

    def _begin_attempt(self) -> None:
        floor, names = self._floor, self._candidates()
        if len(names) < self._quorum:
            if self._barred and len(self._names.union(floor.roster.members) - self._barred) < self._quorum:
                raise RoundError(self._shortfall(len(names)))
            return
        members = floor.roster.members
        trainers = [name for name in names if not members[name].presence.aggregates]
        if len(trainers) == len(names) > 1:
            raise RunError(f"round {self._round} has no client that is willing to aggregate")
        if self.attempts and self.tree.parent.keys() >= set(names):
            self.tree = self.tree.without(self.tree.parent.keys() - set(names), trainers)
        else:
            self.tree = self._place(names, trainers)
        if not self.attempts:
            self._began = floor.now
        self.attempts += 1
        self._assign(floor.stamp(self._round, self.attempts))

    def _assign(self, stamp: Stamp) -> None:
        floor, terms, tree = self._floor, self._floor.terms, self.tree
        assert floor.roster.schema
        self.turn = stamp.turn
        codec = terms.codec if self._phase == "train" else exact(terms.codec)
        rolls = _rolls(tree)
        gather = Gather(
            {tree.root: rolls[tree.root]},
            schema=floor.roster.schema,
            screen=floor.screen,
            base=floor.model,
            codec=codec,
            chunk_bytes=terms.chunk_bytes,
            incarnation=terms.incarnation,
            reply_to=lambda name: terms.topics.inbox(name, COORDINATOR),
        )
        self._attempt, self.notices, self._roles = (stamp, gather), {}, {}
        slots: dict[str | None, int] = {name: slot for slot, name in enumerate(tree.aggregators)}
        floor.catch_up(tree.order)
        for name in tree.order:
            self._roles[name] = Role(
                to=floor.roster.members[name].presence.incarnation,
                stamp=stamp,
                phase=self._phase,
                model=floor.shipment.stamp.turn if floor.shipment else None,
                parent=tree.parent[name],
                slot=slots.get(tree.parent[name]),
                children={child: rolls[child] for child in tree.children[name]},
                codec=codec,
                chunk_bytes=terms.chunk_bytes,
            )
            self._send(name)

    def _send(self, name: str) -> None:
        self._reminded[name] = self._floor.now
        self._floor.outbox.append(Publish(self._floor.terms.topics.role(name), self._roles[name]))


def _rolls(tree: Tree) -> dict[str, str]:
    below: dict[str, list[str]] = {}
    rolls = {}
    for name in reversed(tree.order):
        below[name] = [name, *(client for child in tree.children[name] for client in below.pop(child))]
        rolls[name] = roll(below[name])
    return rolls
