"""The step in which clients work before there is a tree, so that it holds only those who are in time."""

import math
import statistics
from dataclasses import replace
from functools import partial

from sdflmq_pso.aggregation.straggler_rules import damped, step_scales
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import Steps
from sdflmq_pso.coordinator.phases.gathering import Gathering, Step
from sdflmq_pso.coordinator.phases.policy import RoundPolicy
from sdflmq_pso.coordinator.phases.request import Request
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.stragglers.late_clients import LateClients
from sdflmq_pso.coordinator.stragglers.stand_ins import StandIns
from sdflmq_pso.coordinator.stragglers.work_poll import WorkPoll
from sdflmq_pso.placement import Tree

# A client that was late does not aggregate for this many rounds.
LATE_ROUNDS = 10
# An upload makes its client late if it took this many times as long as most, and at least these seconds more.
SLOW_UPLOAD_FACTOR, SLOW_UPLOAD_SECONDS = 4, 1.0
# A client that is left out for its upload shows no new time, so the old one fades until it is tried again.
FADING = 0.9


class WorkFirst(Step):
    def __init__(self, state: CoordinatorState, policy: RoundPolicy, stand_ins: StandIns | None) -> None:
        super().__init__(state)
        self._policy, self._stand_ins = policy, stand_ins
        self._late = state.background = LateClients(state, policy.work_limit, stand_ins)
        self._slow_seconds = max(SLOW_UPLOAD_SECONDS, state.settings.grace or 0)
        # Those whose upload has been timed by itself, and the aggregators of slow trees whose has not.
        self._timed: set[str] = set()
        self._untimed: set[str] = set()
        if policy.hurries:
            state.slow_seconds = self._slow_seconds

    def run(self, gathering: Gathering) -> Steps[None]:
        state, request, policy = self._state, gathering.request, self._policy
        gathering.began = state.now if gathering.began is None else gathering.began
        budget = state.settings.round_budget if request.phase == "train" else None
        asking = replace(request, fields={**request.fields, "budget": budget})
        enough, began = policy.enough(len(request.names)), state.now
        poll = WorkPoll(state, asking, enough, partial(self.grace, request), policy.work_limit)
        try:
            yield poll
        finally:
            gathering.request = replace(request, failed=poll.failed, barred=poll.barred)
        if request.phase == "train":
            for name in poll.waiting:
                self._late.add(name, poll.roles[name], began)
            self._spare_slow_links(request, poll, began)
        answers = gathering.answers = poll.answers
        if request.phase == "sync":
            gathering.finish(Update(contributors=tuple(sorted(answers))))
        steps = {name: own.steps for name, own in answers.items() if own.steps is not None}
        # A robust rule believes no claim of examples.
        robust = state.settings.robust
        examples = {name: min(own.examples, 1) if robust else own.examples for name, own in answers.items()}
        scales = damped(step_scales(steps, robust=robust), examples)
        gathering.narrowed = {"names": sorted(answers), "place": partial(self._place, request)}
        gathering.role_fields = lambda name: {"budget": budget, "scale": scales.get(name, 1.0)}

    def conclude(self, gathering: Gathering) -> None:
        """An aggregator's slow upload looks like its children's. A round as a trainer tells them apart."""
        if gathering.request.phase == "train" and gathering.tree:
            tree = gathering.tree.attempt.tree
            self._timed.update(name for name in tree.order if not tree.children[name])
            if gathering.tree.delay > self._slow_seconds:
                self._untimed.update(tree.aggregators)
            self._untimed -= self._timed

    def release(self) -> None:
        self._late.release()

    def grace(self, request: Request, took: float) -> float:
        """The seconds to wait for the rest, after enough clients have answered in `took` seconds."""
        if not request.patient:
            return self._policy.wait(took)
        if request.phase == "sync" or self._state.job.trial or not self._late.longest:
            return math.inf
        return max(self._policy.wait(took), 2 * self._late.longest)

    def _spare_slow_links(self, request: Request, poll: WorkPoll, began: float) -> None:
        """A client that is in time, but whose upload would not be, is late too."""
        members, answers = self._state.roster.members, poll.answers
        uploads = {name: seconds for name in answers if (seconds := members[name].upload) is not None}
        if not (uploads and self._policy.hurries):
            return
        usual = statistics.median_low(uploads.values())
        limit = max(SLOW_UPLOAD_FACTOR * usual, usual + self._slow_seconds)
        for name in sorted(uploads, key=uploads.__getitem__, reverse=True):
            if uploads[name] <= limit or len(request.groups.whole(answers.keys() - {name})) < request.quorum:
                return
            del answers[name]
            members[name].upload, members[name].late_in = uploads[name] * FADING, request.round
            if self._stand_ins:
                self._late.add(name, poll.roles[name], began)

    def _place(self, request: Request, names: list[str], trainers_only: list[str]) -> Tree:
        barred = {name for name in names if self._may_be_slow(name, request.round)}.union(trainers_only)
        return request.place(names, trainers_only if barred >= set(names) else sorted(barred))

    def _may_be_slow(self, name: str, round: int) -> bool:
        member = self._state.roster.members[name]
        lately = bool(member.late_in) and round - member.late_in <= LATE_ROUNDS
        return self._policy.hurries and (lately or member.slow_download or name in self._untimed)
