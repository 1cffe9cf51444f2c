"""Trains and scores one segment of a trial on the clients."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sdflmq_pso.coordinator.activity import Steps
from sdflmq_pso.coordinator.training.loop import TrainingLoop
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import Phase
from sdflmq_pso.store.records import Summary
from sdflmq_pso.store.trials import Trial, TrialModel
from sdflmq_pso.tuning.scoring import Objective, Score, listed
from sdflmq_pso.tuning.search import Curve, Proposal

log = logging.getLogger(__name__)

# In a large fleet some client is always leaving, and no trial would ever finish if each one counted.
_TOLERATED_LOSS = 0.1
PRIVACY_SPENT = "another round would pass the privacy budget"


class TrialError(Exception):
    """The coordinator itself finds that this config cannot be trained or scored."""


@dataclass(frozen=True)
class TrialSettings:
    """`params` makes a job's params from a config. `defaults` is a built-in task's config without a search.

    `resurvey` is set if a config can change how data is read, so that each trial needs a survey of its own.
    """

    params: Callable[[Mapping[str, Any]], dict[str, Any]]
    objective: Objective | None = None
    prune: bool = False
    resurvey: bool = False
    defaults: dict[str, Any] | None = None


class Trainer:
    def __init__(self, loop: TrainingLoop, settings: TrialSettings, evaluators: set[str]) -> None:
        self.objective = settings.objective
        self._loop, self._settings = loop, settings
        # The clients that have ever validated. No others are waited for, and under epsilon none validates.
        self._have_data = set() if loop.settings.epsilon else evaluators
        # The trial that the clients hold, ready for its next round.
        self._held = 0
        # The clients that should take part in the next validation, and whether some missed the last one.
        self._expected: set[str] = set()
        self._missed = False
        # The clients that were waited for in vain, and have not validated since.
        self._gone: set[str] = set()

    @property
    def model(self) -> TrialModel:
        loop = self._loop
        return TrialModel(loop.model, loop.agreed, dict(loop.moments), loop.scores, loop.client_scores)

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
        loop, score = self._loop, None
        with _fails_the_trial():
            params = self._settings.params(proposal.config)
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
            with _fails_the_trial():
                yield from loop.survey(params) if self._settings.resurvey else ()
            yield from loop.begin(params)
        self._held = proposal.number
        while len(curve) < proposal.rounds and not hopeless(curve):
            if not loop.may_train:
                raise TrialError(PRIVACY_SPENT)
            # A checkpoint comes before its round's evaluation, so it holds the curve up to the round before.
            loop.notes, before = {"curve": list(curve), **notes()}, loop.model
            then: Phase = "validation" if self._due(proposal, len(curve) + 1) else "sync"
            yield from loop.train(then, patient=len(curve) + 1 == proposal.rounds)
            if rebuilt and not loop.settings.task and _unchanged(before.arrays(), loop.model.arrays()):
                message = "trial %d did not change after its pause: make a new optimiser whenever step.fresh"
                log.warning(message, proposal.number)
            rebuilt, score = False, (yield from self._note(proposal, params, curve))
        assert score
        return score

    def rescore(self, trial: Trial, model: TrialModel, clients: set[str]) -> Steps[Score]:
        """Score a finished trial's model again, on `clients` if they can be had."""
        self._held, self._loop.trial = 0, trial.trial
        yield from self._validate_again(self._settings.params(trial.config), model, clients)
        return self._read()

    def _validate_again(self, params: dict[str, Any], model: TrialModel, clients: set[str]) -> Steps[None]:
        # Two masked sums for one model would differ by the figures of the clients that only one of them has.
        assert not self._loop.settings.masked
        self._loop.expect(clients - self._gone)
        yield from self._load(params, model)
        yield from self._loop.evaluate("validation", patient=True)
        self._gone = self._gone.union(clients) - self._loop.client_scores.keys()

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
        """Whether all of the trial's clients validated. If the score is `needed`, the others are waited for.

        Waiting rebuilds the clients' models, so a single gap in the middle of a curve is left as a gap.
        """
        loop = self._loop
        # After a resume, the latest round's clients may have left since.
        if loop.latest and self.has_trained:
            self._expected |= self._have_data.intersection(loop.latest.contributors)
        if missing := self._expected - loop.client_scores.keys():
            if not needed and (loop.policy.hurries or not self._missed):
                self._missed = True
                return False
            if not loop.settings.masked:
                message = "trial %d: %s did not validate, so it is scored again"
                log.warning(message, loop.trial, listed(missing))
                yield from self._validate_again(params, self.model, missing)
            lost = self._expected - loop.client_scores.keys()
            if len(lost) > _TOLERATED_LOSS * len(self._expected):
                raise TrialError(f"it lost {listed(lost)}")
        if self._have_data and not (loop.client_scores or loop.hooks.evaluate):
            raise TrialError("too few clients were left to validate it")
        self._expected, self._missed = set(loop.client_scores), False
        self._have_data |= self._expected
        self._gone -= self._expected
        return True

    def _read(self) -> Score:
        assert self.objective
        figures = self._loop.scores
        if not math.isfinite(value := self.objective.read(figures)):
            raise TrialError(f"it diverged: its {self.objective.metric} is {value}")
        return Score(value, sorted(self._loop.client_scores), self.objective.baseline(figures))


@contextmanager
def _fails_the_trial() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise TrialError(error) from error


def _unchanged(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    return all(np.allclose(before[name], own, rtol=1e-6, atol=0) for name, own in after.items())
