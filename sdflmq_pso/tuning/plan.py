"""Carries out a search on the clients: it trains what the search asks for, and then tests the winner."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from sdflmq_pso.coordinator.activity import RoundError, Steps
from sdflmq_pso.coordinator.training.loop import TrainingLoop
from sdflmq_pso.errors import RunError
from sdflmq_pso.store.records import Summary
from sdflmq_pso.store.trials import ModelStore, Segment, Trial, TrialModel, TrialResult, TrialUpdate, leaders
from sdflmq_pso.tuning.findings import UNTESTED, conclude
from sdflmq_pso.tuning.history import history_of
from sdflmq_pso.tuning.scoring import Score, listed
from sdflmq_pso.tuning.search import Curve, Proposal, Search
from sdflmq_pso.tuning.trainer import PRIVACY_SPENT, Trainer, TrialError, TrialSettings

log = logging.getLogger(__name__)


class Tuning:
    """The arguments from `trials` on are what an earlier coordinator stored. They are checked at once.

    `notes` are the checkpoint's, if a segment was under way. `tested` is the summary's key of that name.
    """

    def __init__(
        self,
        search: Search,
        settings: TrialSettings,
        trials: Sequence[Trial] = (),
        models: ModelStore | None = None,
        notes: Mapping[str, Any] = {},
        tested: Mapping[str, Any] = {},
    ) -> None:
        self.search = search
        self._settings, self._store, self._tested = settings, models or ModelStore(), tested
        self._trials = {trial.trial: trial for trial in trials}
        self._paused = {trial.trial for trial in trials if trial.status == "paused"}
        self._rounds = sum(trial.rounds for trial in trials)
        led = list(leaders(trials, settings.objective.direction)) if settings.objective else []
        self._best = led[-1] if led else None
        self._leader = self._store.read(self._best) if self._best else None
        self._seconds_before = notes.get("seconds", 0.0)
        asked = Proposal(**notes["proposal"]) if "proposal" in notes else None
        search.restore(history_of(trials, settings.objective), self._paused, asked)
        for number in search.paused:
            self._store.read(self._trials[number])

    @property
    def over(self) -> bool:
        return self.search.ask() is None

    def run(self, loop: TrainingLoop) -> Steps[None]:
        evaluators = {name for trial in self._trials.values() for name in trial.evaluators}
        self._loop, self._trainer = loop, Trainer(loop, self._settings, evaluators)
        yield Summary(self._standing() | dict.fromkeys(("stopped", "importance")) | {"findings": []})
        yield from loop.enrol()
        while True:
            if loop.round == self._rounds and self.search.ask() and not loop.may_train:
                self.search.stop(PRIVACY_SPENT)
            proposal = self.search.ask()
            for number in sorted(self._paused - self.search.paused):
                yield self._update(self._trials[number].model_copy(update={"status": "pruned"}))
            if not proposal:
                break
            trial, model = yield from self._train_segment(proposal)
            yield self._update(trial, model)
            yield Summary(self._standing())
            told = history_of([trial], self._trainer.objective)[-1]
            self.search.tell(proposal, told.curve, told.seconds, pruned=trial.status == "pruned")
        yield from self._finish()

    def _standing(self) -> dict[str, Any]:
        best, objective = self._best, self._trainer.objective
        return {
            "trials": len(self._trials),
            "best": best and best.model_dump(include={"trial", "config", "score", "rounds"}),
            "objective": objective and asdict(objective),
        }

    def _update(self, trial: Trial, model: TrialModel | None = None) -> TrialUpdate:
        is_new, objective = trial.trial not in self._trials, self._trainer.objective
        self._trials[trial.trial] = trial
        self._paused.discard(trial.trial)
        if trial.status == "paused":
            self._paused.add(trial.trial)
        elif model and objective and trial.beats(self._best, objective.direction):
            model = self._leader = replace(model, moments={})
            self._best = trial
        else:
            model = None
        kept = [self._trials[number] for number in self._paused] + ([self._best] if self._best else [])
        kind = TrialUpdate if trial.status == "paused" else TrialResult
        return kind(self._store, trial, is_new, kept, model)

    def _train_segment(self, proposal: Proposal) -> Steps[tuple[Trial, TrialModel | None]]:
        loop, earlier = self._loop, self._trials.get(proposal.number)
        loop.trial, loop.rounds_before = proposal.number, self._rounds - proposal.trained
        seconds = self._stopwatch()
        curve: Curve = list(earlier.curve) if earlier else []
        trial = earlier or Trial(
            trial=proposal.number,
            score=None,
            rounds=0,
            status="paused",
            first_round=self._rounds + 1,
            **{name: getattr(proposal, name) for name in ("config", "particle", "iteration", "position")},
        )
        model, outcome = None, dict[str, Any]()
        try:
            score = yield from self._trainer.train(
                proposal,
                curve,
                lambda: self._store.read(trial),
                self._hopeless,
                lambda: {"proposal": asdict(proposal), "seconds": seconds()},
            )
            model = self._trainer.model
            if len(curve) == loop.settings.rounds:
                score, outcome["rival"] = yield from self._compare(trial, model, score)
                curve[-1], outcome["status"] = score.value, "finished"
            elif len(curve) < proposal.rounds:
                outcome["status"] = "pruned"
            outcome |= {"score": score.value, "evaluators": score.evaluators, "baseline": score.baseline}
        except (RoundError, TrialError) as error:
            self._trainer.forget()
            outcome = {"status": "failed", "score": None, "reason": str(error)}
        rounds, step = loop.round - loop.rounds_before, len(self.search.history) + 1
        segment = Segment(
            step=step, first_round=self._rounds + 1, rounds=loop.round - self._rounds, seconds=seconds()
        )
        self._rounds, curve = loop.round, curve + [None] * (rounds - len(curve))
        outcome |= {"rounds": rounds, "curve": curve, "stints": [*trial.stints, segment]}
        return trial.model_copy(update=outcome), model

    def _stopwatch(self) -> Callable[[], float]:
        """The first segment after a start waits for the clients to join, so it is timed from its round."""
        before, self._seconds_before = self._seconds_before, 0.0
        began = time.monotonic() if self._trainer.has_trained else None

        def seconds() -> float:
            nonlocal began
            began = time.monotonic() if began is None else began
            return before + time.monotonic() - began if self.search.limits.seconds else 0.0

        return seconds

    def _hopeless(self, curve: Curve) -> bool:
        objective, rounds = self._trainer.objective, self._loop.settings.rounds
        return bool(
            self._settings.prune and objective and objective.hopeless(curve, rounds, [*self._trials.values()])
        )

    def _compare(self, trial: Trial, model: TrialModel, score: Score) -> Steps[tuple[Score, float | None]]:
        """A finished trial's score, and the leader's on the same clients if the leader had other clients.

        Under masks no model is scored twice, so the two scores are compared as they are.
        """
        best = self._best
        if not (best and self._leader) or score.evaluators == best.evaluators or self._loop.settings.masked:
            return score, None
        if differing := best.evaluators and set(best.evaluators) ^ set(score.evaluators):
            message = "only one of trials %d and %d was scored by %s, so they are scored again"
            log.warning(message, best.trial, trial.trial, listed(differing))
        for _ in range(2):
            rival = yield from self._trainer.rescore(
                best, self._leader, {*best.evaluators, *score.evaluators}
            )
            if rival.evaluators != score.evaluators:
                score = yield from self._trainer.rescore(trial, model, set(rival.evaluators))
            if rival.evaluators == score.evaluators:
                return score, rival.value
        raise TrialError(f"its clients kept changing, so it could not be compared with trial {best.trial}")

    def _finish(self) -> Steps[None]:
        loop, best, trials = self._loop, self._best, list(self._trials.values())
        if not (best and self._leader and self._trainer.objective):
            failed = [trial for trial in trials if trial.status == "failed"]
            if len(failed) == len(trials):
                raise RunError(f"none of the {len(trials)} trials worked; the first: {failed[0].reason}")
            cause = f"; {len(failed)} failed, the first: {failed[0].reason}" if failed else ""
            raise RunError(f"no trial has finished, and {self.search.stopped}{cause}")
        params, model, objective = self._settings.params(best.config), self._leader, self._trainer.objective
        loop.trial, loop.notes, loop.agreed = best.trial, {}, model.agreed
        loop.model, loop.rounds_before = model.weights, loop.round - best.rounds
        yield loop.checkpoint()
        found = conclude(self.search, trials, best, objective, self._settings.defaults, loop.settings.masked)
        yield Summary({"params": params, "agreed": loop.agreed, "metrics": {}} | found)
        yield from loop.begin(params, loop.model)
        metrics = yield from self._test(best)
        # The coordinator's own evaluate= has scored every trial, so its figures are not of unseen data.
        unseen = metrics.keys() - loop.hooks.scores(loop.model, {}).keys()
        if not unseen:
            metrics, loop.client_scores = model.scores or {objective.metric: best.score}, model.client_scores
            found["findings"].append(UNTESTED)
        validation = [name for name in metrics if name not in unseen]
        yield Summary({"validation_metrics": validation, "findings": found["findings"]})
        yield from loop.finish(metrics)

    def _test(self, best: Trial) -> Steps[dict[str, Any]]:
        """Under masks, a winner that stays the best in an extended search is not tested a second time."""
        if self._tested.get("trial") == best.trial:
            self._loop.client_scores = {}
            return dict(self._tested["metrics"])
        metrics = yield from self._loop.evaluate("test", patient=True)
        if self._loop.settings.masked:
            yield Summary({"tested": {"trial": best.trial, "metrics": metrics}}, durable=True)
        return metrics
