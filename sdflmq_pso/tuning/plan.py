"""The course of a search: trial after trial, and then the winner's one test."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sdflmq_pso.coordinator.activities import RoundError
from sdflmq_pso.coordinator.rounds import Steps
from sdflmq_pso.coordinator.training_loop import TrainingLoop
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.store.records import Summary
from sdflmq_pso.store.trials import Leader, Trial, TrialResult
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.searches import Candidate, Search, advance


class _TrialError(Exception):
    """The coordinator itself finds that this config cannot be trained or scored."""


@dataclass(frozen=True)
class Aim:
    """`params` makes a job's params from a config. With `resurvey`, a config can change how data is read."""

    search: Search
    params: Callable[[Mapping[str, Any]], dict[str, Any]]
    objective: Objective | None = None
    prune: bool = False
    resurvey: bool = False


def best_of(trials: Sequence[Trial], objective: Objective | None) -> Trial | None:
    """A pruned trial's model is half trained, so it cannot win. A tie goes to the earlier trial."""
    scored = [trial for trial in trials if trial.status == "finished"]
    return min(scored, key=lambda trial: objective.cost(trial.score)) if scored and objective else None


class Tuning:
    """`trials` and `leader` are what an interrupted search has stored. They are checked here, at once."""

    def __init__(self, aim: Aim, trials: Sequence[Trial] = (), leader: Leader | None = None) -> None:
        self._aim, self._objective, self._leader = aim, aim.objective, leader
        self._trials = list(trials)
        self._proposals = aim.search.proposals()
        self._next = advance(self._proposals)
        for trial in trials:
            if not self._next or self._next.config != trial.config:
                raise InputError(
                    f"these settings would not have tried trial {trial.trial}, so cannot resume it"
                )
            self._next = advance(self._proposals, self._cost(trial))

    @property
    def over(self) -> bool:
        return self._next is None

    def run(self, loop: TrainingLoop) -> Steps[None]:
        yield self._standing()
        yield from loop.enrol()
        while self._next:
            trial = yield from self._try(loop, self._next)
            self._trials.append(trial)
            leads = best_of(self._trials, self._objective) is trial
            if leads:
                self._leader = Leader(loop.model, loop.agreed)
            yield TrialResult(trial, self._leader if leads else None)
            yield self._standing()
            self._next = advance(self._proposals, self._cost(trial))
        yield from self._crown(loop)

    def _cost(self, trial: Trial) -> float:
        return self._objective.cost(trial.score) if self._objective else math.inf

    def _standing(self) -> Summary:
        best = best_of(self._trials, self._objective)
        return Summary(
            {
                "trials": len(self._trials),
                "best": best and best.model_dump(include={"trial", "config", "score", "rounds"}),
                "objective": self._objective and asdict(self._objective),
            }
        )

    def _try(self, loop: TrainingLoop, candidate: Candidate) -> Steps[Trial]:
        loop.trial = len(self._trials) + 1
        loop.rounds_before = sum(trial.rounds for trial in self._trials)
        curve: list[float | None] = []
        reason = ""
        try:
            yield from self._train(loop, candidate.config, curve)
        except (RoundError, _TrialError) as error:
            reason = str(error)
        rounds = loop.round - loop.rounds_before
        return Trial(
            trial=loop.trial,
            score=None if reason else curve[-1],
            rounds=rounds,
            status="failed" if reason else "finished" if rounds == loop.config.rounds else "pruned",
            first_round=loop.rounds_before + 1,
            curve=curve + [None] * (rounds - len(curve)),
            reason=reason,
            **asdict(candidate),
        )

    def _train(self, loop: TrainingLoop, config: dict[str, Any], curve: list[float | None]) -> Steps[None]:
        interrupted = loop.saved if loop.round > loop.rounds_before else None
        try:
            params = self._aim.params(config)
            if self._aim.resurvey and not interrupted:
                yield from loop.survey(params)
        except InputError as error:
            raise _TrialError(error) from error
        if interrupted:
            curve += interrupted.state["curve"]
            yield from loop.resume(params)
            if loop.due(loop.round):
                yield from loop.evaluate("validation")
            yield from self._note(loop, params, curve)
        else:
            yield from loop.begin(params)
        while len(curve) < loop.config.rounds and not self._hopeless(curve, loop.config.rounds):
            # A checkpoint comes before its round's evaluation, so it holds the curve up to the round before.
            loop.notes = {"curve": list(curve)}
            yield from loop.train("validation" if loop.due(loop.round + 1) else "sync")
            yield from self._note(loop, params, curve)

    def _note(self, loop: TrainingLoop, params: dict[str, Any], curve: list[float | None]) -> Steps[None]:
        if not curve:
            # The summary describes model.safetensors, so `predict` works on a search that was stopped too.
            yield Summary({"params": params, "agreed": loop.agreed})
        if not loop.due(loop.round):
            curve.append(None)
            return
        if not self._objective:
            self._objective = Objective.among(loop.scores)
            yield self._standing()
        score = self._objective.read(loop.scores)
        if not math.isfinite(score):
            raise _TrialError(f"it diverged: its {self._objective.metric} is {score}")
        curve.append(score)

    def _hopeless(self, curve: list[float | None], rounds: int) -> bool:
        objective = self._objective
        return bool(self._aim.prune and objective and objective.hopeless(curve, rounds, self._trials))

    def _crown(self, loop: TrainingLoop) -> Steps[None]:
        best = best_of(self._trials, self._objective)
        if not (best and self._leader):
            raise RunError(
                f"none of the {len(self._trials)} trials worked; the first: {self._trials[0].reason}"
            )
        params = self._aim.params(best.config)
        loop.trial, loop.notes, loop.agreed = 0, {}, self._leader.agreed
        loop.model = self._leader.model
        yield loop.checkpoint()
        yield Summary({"params": params, "agreed": loop.agreed, "metrics": {}})
        yield from loop.begin(params, loop.model)
        yield from loop.finish((yield from loop.evaluate("test")))
