"""Trains and scores one stint of a trial on the clients."""

import logging
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sdflmq_pso.coordinator.rounds import Steps
from sdflmq_pso.coordinator.training_loop import TrainingLoop
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import Phase
from sdflmq_pso.store.records import Summary
from sdflmq_pso.store.trials import Trial, TrialModel
from sdflmq_pso.tuning.scoring import Objective, Score, listed
from sdflmq_pso.tuning.search import Curve, Proposal

log = logging.getLogger(__name__)

# In a large fleet some client is always leaving, and no trial would ever finish if each one counted.
_TOLERATED_LOSS = 0.1


class TrialError(Exception):
    """The coordinator itself finds that this config cannot be trained or scored."""


@dataclass(frozen=True)
class Aim:
    """`params` makes a job's params from a config. With `resurvey`, a config can change how data is read.

    `defaults` is the config that a built-in task has without a search.
    """

    params: Callable[[Mapping[str, Any]], dict[str, Any]]
    objective: Objective | None = None
    prune: bool = False
    resurvey: bool = False
    defaults: dict[str, Any] | None = None


class Trainer:
    def __init__(self, loop: TrainingLoop, aim: Aim) -> None:
        self.objective = aim.objective
        self._loop, self._aim = loop, aim
        # The trial that the clients hold, ready for its next round.
        self._held = 0
        # Those who should take part in the next evaluation, and whether some missed the last.
        self._expected: set[str] = set()
        self._missed = False
        # Those who were waited for in vain, and have not evaluated since.
        self._gone: set[str] = set()

    @property
    def model(self) -> TrialModel:
        return TrialModel(self._loop.model, self._loop.agreed, dict(self._loop.moments))

    @property
    def has_trained(self) -> bool:
        """Whether there has been a round since the coordinator started."""
        loop = self._loop
        return loop.round > (loop.saved.record.round if loop.saved else 0)

    def forget(self) -> None:
        """After a failure, neither the job nor the list of clients can be relied on."""
        self._held, self._expected, self._missed = 0, set(), False

    def train(
        self,
        proposal: Proposal,
        curve: Curve,
        paused: Callable[[], TrialModel],
        hopeless: Callable[[Curve], bool],
        notes: Callable[[], dict[str, Any]],
    ) -> Steps[Score]:
        """Add a score to `curve` for each round. `notes` go into each checkpoint."""
        loop, score, params = self._loop, None, self._params(proposal.config)
        if loop.round > loop.rounds_before + proposal.trained:
            assert loop.saved
            curve[:] = loop.saved.state["curve"]
            yield from loop.resume(params)
            self._held = proposal.number
            if self._due(proposal, len(curve) + 1):
                yield from loop.evaluate("validation", patient=True)
            score = yield from self._note(proposal, params, curve)
        rebuilt = bool(curve) and self._held != proposal.number
        if rebuilt:
            yield from self._load(params, paused())
        elif not curve:
            yield from self._begin(params)
        self._held = proposal.number
        while len(curve) < proposal.rounds and not hopeless(curve):
            # A checkpoint comes before its round's evaluation, so it holds the curve up to the round before.
            loop.notes, before = {"curve": list(curve), **notes()}, loop.model
            then: Phase = "validation" if self._due(proposal, len(curve) + 1) else "sync"
            yield from loop.train(then, patient=len(curve) + 1 == proposal.rounds)
            if rebuilt and not loop.config.task:
                _warn_if_still(proposal, before.arrays(), loop.model.arrays())
            rebuilt, score = False, (yield from self._note(proposal, params, curve))
        assert score
        return score

    def rescore(self, trial: Trial, model: TrialModel, clients: Collection[str]) -> Steps[Score]:
        """Score a finished trial's model again, on `clients` if they can be had."""
        self._held, self._loop.trial = 0, trial.trial
        yield from self._validate_anew(self._params(trial.config), model, clients)
        return self._read()

    def _validate_anew(
        self, params: dict[str, Any], model: TrialModel, clients: Collection[str]
    ) -> Steps[None]:
        self._loop.expect(set(clients) - self._gone)
        yield from self._load(params, model)
        yield from self._loop.evaluate("validation", patient=True)
        self._gone = self._gone.union(clients) - self._loop.client_scores.keys()

    def _params(self, config: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self._aim.params(config)
        except InputError as error:
            raise TrialError(error) from error

    def _begin(self, params: dict[str, Any]) -> Steps[None]:
        try:
            if self._aim.resurvey:
                yield from self._loop.survey(params)
        except InputError as error:
            raise TrialError(error) from error
        yield from self._loop.begin(params)

    def _load(self, params: dict[str, Any], model: TrialModel) -> Steps[None]:
        self._loop.agreed = model.agreed
        yield from self._loop.begin(params, model.weights, model.moments)

    def _due(self, proposal: Proposal, round: int) -> bool:
        return round == proposal.rounds or self._loop.due(self._loop.rounds_before + round)

    def _note(self, proposal: Proposal, params: dict[str, Any], curve: Curve) -> Steps[Score | None]:
        loop = self._loop
        if len(curve) == proposal.trained:
            # The summary describes model.safetensors, so `predict` works on a search that was stopped too.
            yield Summary({"params": params, "agreed": loop.agreed})
        round, score = len(curve) + 1, None
        if self._due(proposal, round) and (yield from self._all_scored(params, round == proposal.rounds)):
            if not self.objective:
                self.objective = Objective.among(loop.scores)
                yield Summary({"objective": asdict(self.objective)})
            score = self._read()
        curve.append(score and score.value)
        return score

    def _all_scored(self, params: dict[str, Any], needed: bool) -> Steps[bool]:
        """Whether the evaluation is by all of the trial's clients. If it is `needed`, they are waited for.

        That builds their models anew, so a single gap in the middle of a curve is left as a gap.
        """
        loop = self._loop
        # After a resume, the latest round's clients may have left since.
        if loop.latest and self.has_trained:
            self._expected.update(loop.latest.contributors)
        if missing := self._expected - loop.client_scores.keys():
            if not needed and (loop.config.policy.hurries or not self._missed):
                self._missed = True
                return False
            log.warning("trial %d: %s did not validate, so it is scored again", loop.trial, listed(missing))
            yield from self._validate_anew(params, self.model, missing)
            lost = self._expected - loop.client_scores.keys()
            if len(lost) > _TOLERATED_LOSS * len(self._expected):
                raise TrialError(f"it lost {listed(lost)}")
        self._expected, self._missed = set(loop.client_scores), False
        self._gone -= self._expected
        return True

    def _read(self) -> Score:
        assert self.objective
        figures = self._loop.scores
        if not math.isfinite(value := self.objective.read(figures)):
            raise TrialError(f"it diverged: its {self.objective.metric} is {value}")
        return Score(value, sorted(self._loop.client_scores), self.objective.baseline(figures))


def _warn_if_still(proposal: Proposal, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    if all(np.allclose(before[name], own, rtol=1e-6, atol=0) for name, own in after.items()):
        log.warning(
            "trial %d did not change in the round after its pause: the clients have built its model anew, "
            "so make their optimiser anew whenever step.fresh is true",
            proposal.number,
        )
