"""A phase's tree: roles go out, and one sum comes back, in as many attempts as that takes."""

import logging
from collections.abc import Callable, Collection
from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import Activity, RoundError
from sdflmq_pso.coordinator.phases.attempt import Attempt
from sdflmq_pso.coordinator.phases.blame import Blame, find_blame
from sdflmq_pso.coordinator.phases.request import Request
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol.lifecycle import Trigger
from sdflmq_pso.protocol.messages import Fault, Message, UpdateReady
from sdflmq_pso.protocol.transfer_messages import Chunk, Offer

log = logging.getLogger(__name__)

# A retry gets a deadline of its own, but not without end.
MAX_DEADLINES = 3
# A client whose download takes too long would otherwise cost the others a deadline in every round.
RESTING_DEADLINES = 10


class TooFewError(RoundError):
    """The clients that were chosen for a sum are no longer its quorum, and nobody may replace them."""


class TreeSum(Activity):
    """When it is done, `total` is the sum of exactly the clients in the tree of `attempt`.

    `fields` gives the further fields of a client's role. `masked` makes the reducer of a masked sum.
    """

    attempt: Attempt
    total: Update
    delay: float

    def __init__(
        self,
        state: CoordinatorState,
        request: Request,
        fields: Callable[[str], dict[str, Any]] = lambda _: {},
        masked: Callable[[], Reducer] | None = None,
    ) -> None:
        self.attempts, self.began = 0, state.now
        # Who broke an attempt, and how, and those of them who were too slow.
        self.failed: dict[str, str] = {}
        self.late: set[str] = set()
        # Those whose update was refused or late. Unlike the lost, they cannot come back into this phase.
        self.barred = set(request.barred)
        self._state, self._request, self._fields, self._masked = state, request, fields, masked
        self._names, self._round, self._quorum = set(request.names), request.round, request.quorum
        # True while an attempt is in progress. There is none while the quorum is lacking.
        self._under_way = False
        self._overloaded: set[str] = set()
        self._doubted: set[str] = set()
        # The candidates for whom no tree could be made, since none of them would aggregate.
        self._unplaceable: list[str] = []
        self._deadline, self._deadlines = state.listened + state.settings.round_timeout, 0
        self._last_extension = state.listened + (MAX_DEADLINES - 1) * state.settings.round_timeout

    def review(self) -> None:
        state = self._state
        self._begin_attempt()
        while state.past(self._deadline):
            self._expire()
            self._begin_attempt()
        if self._under_way:
            self.attempt.poll.review()
        else:
            state.roster.call_absent(state.now, state.settings.round_timeout)

    def lose(self, name: str, why: str) -> None:
        if self._request.only:
            self._names.discard(name)
        if self._under_way and name in self.attempt.tree.parent:
            self.attempt.poll.lose(name, why)
            if not self.attempt.delivered(name):
                self._abort(name, why)

    def remind(self, name: str, *, at_once: bool) -> None:
        if self._under_way:
            self.attempt.poll.remind(name, at_once=at_once)

    def resume(self) -> None:
        if self._under_way:
            self._state.outbox += self.attempt.collector.resume()

    def receive(self, sender: str, message: Message) -> None:
        if not self._under_way or sender not in self.attempt.tree.parent:
            return
        attempt = self.attempt
        match message:
            case Offer(id=attempt.id) | Chunk() if attempt.tree.parent[sender] is None:
                self._take(sender, message)
            case UpdateReady(id=attempt.id, about=str(child)) if child in attempt.tree.children[sender]:
                attempt.arrived(child, message.bytes)
            case Fault(id=attempt.id, fatal=True) if self._state.roster.in_trial:
                raise RoundError(f"{sender}: {message.reason}")
            case Fault(id=attempt.id, about=about) if about in (sender, *attempt.tree.children[sender]):
                self._bar(about, message.reason)
            case _:
                attempt.poll.receive(sender, message)
        if not self._under_way:
            self.review()

    def _take(self, root: str, message: Offer | Chunk) -> None:
        collector, phase = self.attempt.collector, self._request.phase
        has_weights = phase == "seed" or bool(self._masked)
        try:
            if isinstance(message, Offer) and phase != "train" and bool(message.manifest) != has_weights:
                raise InputError(f"its sum does not fit the phase {phase!r}")
            self._state.outbox += collector.receive(root, message)
        except InputError as error:
            self._bar(root, str(error))
            return
        if root not in collector.waiting:
            self.attempt.arrived(root, collector.receivers[root].bytes)
        if collector.waiting:
            return
        self.total, self.delay = collector.total(), self._state.now - self.began
        for name, why in self._state.diverged(self.total).items() if phase == "train" else ():
            self._bar(name, why)
        self._done = self._under_way

    def _bar(self, name: str, why: str) -> None:
        log.warning("round %d leaves out %s: %s", self._round, name, why)
        self.barred.add(name)
        self._abort(name, why)

    def _abort(self, name: str, why: str) -> None:
        self.failed[name], self._under_way = why, False
        self._extend()  # The quorum may have gone with it, and needs time to come back.

    def _extend(self) -> None:
        state = self._state
        if state.listened < self._last_extension:
            self._deadline = state.listened + state.settings.round_timeout

    def _expire(self) -> None:
        state, timeout = self._state, self._state.settings.round_timeout
        if not self._under_way:
            if self._unplaceable:
                raise self._no_aggregator()
            raise (RoundError if self.barred else RunError)(self._shortfall(len(self._candidates())))
        self._deadline = state.listened + timeout
        members = state.roster.members
        heard = {name: member for name, member in members.items() if not state.roster.silent(name, state.now)}
        blame = find_blame(self.attempt, heard, state.now, self._doubted)
        if not self._deadlines and self._worth_waiting_for(blame, heard):
            log.warning("round %d waits on for %s, whom its quorum needs", self._round, ", ".join(blame.late))
            self._deadlines += 1
            return
        self.late.update(blame.late, blame.overloaded)
        self._overloaded.update(blame.overloaded, blame.as_slow)
        self._doubted.update(blame.doubted)
        for name in blame.overloaded:
            log.warning("round %d takes the slot from %s, which was too slow to aggregate", self._round, name)
            self._abort(name, f"it could not take in its children's updates in {timeout:g} s")
        for name in blame.late:
            if name in members and name not in heard:
                # It is lost rather than late, and may take part again when it is back.
                self._abort(name, why := f"it was silent at the round timeout of {timeout:g} s")
                state.remove(name, why)
                continue
            self._bar(name, f"it missed the round timeout of {timeout:g} s")
            if name in members:
                members[name].apply(Trigger.DEADLINE_MISSED)
                if state.broadcast and name not in state.broadcast.served:
                    members[name].overdue_until = state.now + RESTING_DEADLINES * timeout
        self._deadlines += 1
        if self._deadlines == MAX_DEADLINES:
            raise RoundError(
                f"round {self._round} missed its timeout {MAX_DEADLINES} times: raise --round-timeout"
            )

    def _worth_waiting_for(self, blame: Blame, heard: Collection[str]) -> bool:
        """Whether only uploads are late, and there would be no quorum without them."""
        uploading = all(name in heard and name in self.attempt.notices for name in blame.late)
        others = set(self._state.roster.available()).difference(self.barred, blame.late)
        return bool(blame.late) and uploading and not blame.overloaded and len(others) < self._quorum

    def _candidates(self) -> list[str]:
        """Those who began. Others are added only where the quorum or the tree needs them."""
        roster = self._state.roster
        names = sorted(filter(roster.is_available, self._names - self.barred))
        if self._request.only:
            return self._request.groups.whole(names)
        if len(names) >= self._quorum and not self._unplaceable:
            return names
        rank = {name: place for place, name in enumerate(self._request.reserve)}
        others = sorted(
            set(roster.available()) - self._names - self.barred,
            key=lambda name: (rank.get(name, len(rank)), name),
        )
        if len(names) < self._quorum:
            names += others[: max(self._quorum, len(self._names)) - len(names)]
        if self._unplaceable and not any(roster.members[name].aggregates for name in names):
            names += [name for name in others if roster.members[name].aggregates][:1]
        return sorted(set(names))

    def _shortfall(self, count: int) -> str:
        return self._state.roster.shortfall(
            self._round, count, self._quorum, {**self._request.failed, **self.failed}
        )

    def _no_aggregator(self) -> RunError:
        allowed = " and that --aggregators names" if self._state.settings.aggregators else ""
        return RunError(
            f"round {self._round} has no client that is willing to aggregate{allowed}: try --roots auto"
        )

    def _begin_attempt(self) -> None:
        if self._under_way:
            return
        state, names = self._state, self._candidates()
        members = state.roster.members
        if len(names) < self._quorum:
            if self._request.only:
                raise TooFewError(self._shortfall(len(names)))
            if self.barred and len(self._names.union(members, self.failed) - self.barred) < self._quorum:
                raise RoundError(self._shortfall(len(names)))
            return
        if names == self._unplaceable:
            return
        unwilling = {name for name in names if not members[name].aggregates}
        tree = self._tree(names, sorted(unwilling | self._overloaded.intersection(names)))
        if unwilling.intersection(tree.aggregators) and unwilling != set(names):
            tree = tree.without((), unwilling)
        if unwilling.intersection(tree.aggregators):
            if not state.roster.had_aggregator:
                raise self._no_aggregator()
            if self._request.only:
                raise TooFewError(str(self._no_aggregator()))
            self._unplaceable = names  # The one that was willing may only be reconnecting.
            return
        if not self.attempts:
            self.began = state.now
        # Otherwise those who have to send again after another's fault would be blamed for the deadline.
        self._extend()
        self.attempts += 1
        request, fields = self._request, self._fields
        self.attempt = Attempt(
            state,
            state.next_id(self._round, self.attempts),
            self._request.phase,
            tree,
            lambda name: {**request.fields, **fields(name)},
            self._masked() if self._masked else None,
        )
        self._under_way = True
        self.attempt.poll.ask(tree.order)

    def _tree(self, names: list[str], trainers_only: list[str]) -> Tree:
        """A retry keeps as much of the tree as it can, unless a client has moved to another site."""
        members = self._state.roster.members
        if self.attempts and self.attempt.tree.parent.keys() >= set(names):
            tree = self.attempt.tree.without(self.attempt.tree.parent.keys() - set(names), trainers_only)
            if set(trainers_only).isdisjoint(tree.aggregators) and all(
                parent is None or members[parent].site == members[name].site
                for name, parent in tree.parent.items()
            ):
                return tree
        return self._request.place(names, trainers_only)
