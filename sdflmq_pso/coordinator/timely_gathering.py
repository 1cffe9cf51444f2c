"""A phase in two steps, so that its tree holds only the clients that are in time."""

import math
import statistics
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from sdflmq_pso.aggregation.straggler_rules import damped, step_scales
from sdflmq_pso.coordinator.activities import Steps
from sdflmq_pso.coordinator.gathering import Gathered, Gathering
from sdflmq_pso.coordinator.hold_phase import HoldPhase, Request
from sdflmq_pso.coordinator.late_clients import LateClients
from sdflmq_pso.coordinator.policy import RoundPolicy
from sdflmq_pso.coordinator.round_phase import RoundPhase
from sdflmq_pso.coordinator.stand_ins import StandIns
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.placement import Tree
from sdflmq_pso.tensors.weights import Weights

# A client that was late does not aggregate for this many rounds.
LATE_ROUNDS = 10
# An upload makes its client late if it took this many times as long as most, and at least these seconds more.
SLOW_UPLOAD_FACTOR, SLOW_UPLOAD_SECONDS = 4, 1.0
# A client that is left out for its upload shows no new time, so the old one fades until it is tried again.
FADING = 0.9


class TimelyGathering(Gathering):
    """The clients work first. The tree is made of those whom the policy finds in time."""

    def __init__(self, state: CoordinatorState, policy: RoundPolicy, stand_ins: StandIns | None) -> None:
        super().__init__(state)
        self._policy, self._stand_ins = policy, stand_ins
        self._train_timeout = policy.work_limit(state.session.round_timeout)
        self._late = state.background = LateClients(state, self._train_timeout, stand_ins)
        # Those whose upload has been timed alone, and the aggregators of slow trees whose has not.
        self._timed: set[str] = set()
        self._untimed: set[str] = set()
        if policy.hurries:
            state.alone_seconds = max(SLOW_UPLOAD_SECONDS, policy.grace or 0)

    @property
    def job_fields(self) -> dict[str, Any]:
        return {"scales": bool(self._policy.budget)}

    def begin(self, round: int, model: Weights) -> Steps[None]:
        if self._stand_ins and (job := self._state.roster.job):
            self._stand_ins.begin(job.trial, round, model)
        yield from ()

    def gather(self, request: Request) -> Steps[Gathered]:
        held = yield from self._hold(request)
        budget = self._policy.budget if request.phase == "train" else None
        scales = step_scales({n: own.steps for n, own in held.answers.items() if own.steps is not None})
        scales = damped(scales, {name: own.examples for name, own in held.answers.items()})
        phase = self._tree_phase(
            self._narrowed(request, held),
            extras=lambda name: {"budget": budget, "scale": scales.get(name, 1.0)},
        )
        yield phase
        if request.phase == "train":
            self._note_tree(phase)
        total = phase.total
        fields: dict[str, Any] = {}
        if request.phase == "train" and self._stand_ins and (model := self._state.model):
            # The update of one that has gone would push on, with no later one to correct it.
            passed_over = set(request.reserve) - set(request.names)
            wanted = self._state.roster.members.keys() - passed_over
            total, fields = self._stand_ins.add_to(total, model, request.round, wanted)
            yield from self._stand_ins.changes()
        ahead = phase.began - held.began
        return Gathered(total, phase, ahead + phase.delay, ahead, held.failed | phase.failed, fields)

    def sync(self, request: Request) -> Steps[list[str]]:
        return sorted((yield from self._hold(request)).answers)

    def next_clients(self, answered: Collection[str]) -> list[str]:
        roster = self._state.roster
        late = (name for name in roster.ready if roster.members[name].late)
        return sorted({*answered, *late, *(roster.available() if self._policy.hurries else ())})

    def dismiss(self) -> None:
        self._late.dismiss()

    def _hold(self, request: Request, **fields: Any) -> Steps[HoldPhase]:
        training = request.phase == "train"
        budget = self._policy.budget if training else None
        held = HoldPhase(
            self._state, request, self._grace(request), self._train_timeout, budget=budget, **fields
        )
        yield held
        if training:
            for name, role in held.working.items():
                self._late.add(name, role, held.began)
            self._spare_slow_links(request, held)
        return held

    def _grace(self, request: Request) -> Callable[[float], float]:
        if not request.patient:
            return self._policy.wait
        job = self._state.roster.job
        if request.phase == "sync" or (job and job.trial) or not self._late.longest:
            return lambda _: math.inf
        return lambda took: max(self._policy.wait(took), 2 * self._late.longest)

    def _spare_slow_links(self, request: Request, held: HoldPhase) -> None:
        """A client that is in time, but whose upload would not be, is late too."""
        members = self._state.roster.members
        uploads = {name: seconds for name in held.answers if (seconds := members[name].upload) is not None}
        if not (uploads and self._policy.hurries):
            return
        usual = statistics.median_low(uploads.values())
        limit = max(SLOW_UPLOAD_FACTOR * usual, usual + max(SLOW_UPLOAD_SECONDS, self._policy.grace or 0))
        for name in sorted(uploads, key=uploads.__getitem__, reverse=True):
            if uploads[name] <= limit or len(held.answers) == request.quorum:
                return
            del held.answers[name]
            members[name].upload, members[name].late_in = uploads[name] * FADING, request.round
            if self._stand_ins:
                self._late.add(name, held.roles[name], held.began)

    def _narrowed(self, request: Request, held: HoldPhase) -> Request:
        def place(names: list[str], trainers_only: list[str]) -> Tree:
            barred = {name for name in names if self._may_be_slow(name, request.round)}.union(trainers_only)
            return request.place(names, trainers_only if barred >= set(names) else sorted(barred))

        return replace(request, names=sorted(held.answers), place=place)

    def _may_be_slow(self, name: str, round: int) -> bool:
        member = self._state.roster.members[name]
        lately = bool(member.late_in) and round - member.late_in <= LATE_ROUNDS
        return self._policy.hurries and (lately or member.alone or name in self._untimed)

    def _note_tree(self, phase: RoundPhase) -> None:
        """An aggregator's slow upload looks like its children's. A round as a trainer tells them apart."""
        tree = phase.attempt.tree
        self._timed.update(name for name in tree.order if not tree.children[name])
        if phase.delay > max(SLOW_UPLOAD_SECONDS, self._policy.grace or 0):
            self._untimed.update(tree.aggregators)
        self._untimed -= self._timed
