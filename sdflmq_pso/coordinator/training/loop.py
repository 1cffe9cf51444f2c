"""A run from start to end, written as generators: each `yield` waits for an activity or stores something."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

from sdflmq_pso.aggregation.optimisers import create_optimiser
from sdflmq_pso.aggregation.registry import DEFAULT_AGGREGATION
from sdflmq_pso.coordinator.activity import ReadClock, Steps
from sdflmq_pso.coordinator.broadcast.packing import SAVED
from sdflmq_pso.coordinator.masking.privacy_ledger import PrivacyLedger
from sdflmq_pso.coordinator.phases.policy import RoundPolicy
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.advice import Advice
from sdflmq_pso.coordinator.training.best import BestModel
from sdflmq_pso.coordinator.training.comparison import Comparison, compare
from sdflmq_pso.coordinator.training.hooks import CheckedOptimiser
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.coordinator.training.rounds import Evaluation, Rounds
from sdflmq_pso.coordinator.training.steps import steps_of
from sdflmq_pso.placement import Strategy
from sdflmq_pso.protocol.messages import BOUNDS, TRAIN_ONLY, Phase
from sdflmq_pso.store.records import Checkpoint, Record, Summary
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Array, Weights

log = logging.getLogger(__name__)

# A stored model has its tensors in their own types, so the float32 values of half floats are kept beside it.
_EXACT = "__exact__/"


class TrainingLoop:
    model: Weights

    def __init__(self, state: CoordinatorState, strategy: Strategy, inputs: RunInputs) -> None:
        settings = self.settings = state.settings
        saved = self.saved = inputs.saved
        self.policy = RoundPolicy(settings, saved.state.get("groups", ()) if saved else inputs.groups)
        self.round = 0
        self.agreed: dict[str, Any] = {}
        # In a search: the trial under way, the rounds that earlier ones took, and what to keep for a resume.
        self.trial = self.rounds_before = 0
        self.notes: dict[str, Any] = {}
        # The figures of the latest evaluation: pooled, and for each client that took part in it.
        self.scores: dict[str, Any] = {}
        self.client_scores: dict[str, dict[str, Any]] = {}
        self._evaluation = Evaluation()
        # The record of the latest committed round.
        self.latest = saved.record if saved else None
        self._state, self._strategy, self._inputs, self.hooks = state, strategy, inputs, inputs.hooks
        self._ledger = None
        if settings.epsilon and settings.delta:
            planned = inputs.planned_rounds or settings.rounds
            self._ledger = PrivacyLedger(settings.epsilon, settings.delta, planned, inputs.summary)
        steps = steps_of(state, self.policy, self._ledger, inputs.pending)
        self._rounds = Rounds(state, strategy, self.policy, steps)
        self._rounds.drawn_before = inputs.rounds_drawn
        # Masks let a model be scored by one set of clients only, and a comparison may need another set.
        self._tests_last = not (inputs.compared and settings.masked and not settings.epsilon)
        own = settings.optimiser
        self._optimiser = CheckedOptimiser(
            create_optimiser(own, settings.server_lr) if isinstance(own, str) else own
        )
        self._best = BestModel(settings, inputs.summary, inputs.history)
        # The best model's weights, and its latest evaluation by this coordinator.
        self._best_model = inputs.best_model
        self._best_evaluation: Evaluation | None = None
        self._advice = Advice(settings.codec, settings.masked, own_training=not settings.task)
        # The names of an evaluation's figures, once there has been one.
        self._score_names: list[str] | None = saved.state.get("score_names") if saved else None
        self._first_round = 1

    @property
    def may_train(self) -> bool:
        """False once another round would pass the privacy budget."""
        return not self._ledger or self._ledger.allows(self.trial, self.round + 1)

    @property
    def moments(self) -> dict[str, Array]:
        """What has to be stored beside the model to go on from it exactly."""
        model = self.model
        exact = {_EXACT + spec.name: model.view(spec) for spec in model.schema.half_floats}
        return self._optimiser.state() | exact | self._state.packer.state()

    def run(self) -> Steps[None]:
        config, history = self.settings, self._inputs.history
        yield from self.enrol()
        yield from self.resume(config.params) if self.saved else self.begin(config.params)
        metrics = None
        if self.latest and (history[-1].round if history else 0) < self.round:
            began = self._state.now - self.latest.elapsed
            metrics = yield from self._conclude(self.latest, self._phase(self.round), began)
        elif self.latest:
            yield from self._keep()
        while self.round < config.rounds and not (why := self._why_stop()):
            metrics = yield from self.train(self._phase(self.round + 1))
        if self.round < config.rounds:
            log.info("stopping early, as %s", why)
            yield Summary({"stopped_early": True})
        if metrics is None or not self.due(self.round):
            metrics = yield from self.evaluate("test" if self._tests_last else "sync", patient=True)
        yield from self.finish(metrics)

    def compare(self) -> Steps[Comparison]:
        """After `run`: score its model and the live version at the same clients."""
        comparison = yield from compare(self._state, self._rounds, self.round, self.hooks, self.agreed)
        if not self._tests_last:
            if comparison and comparison.clients:
                self.scores, self.client_scores = (
                    comparison.candidate,
                    {own: {} for own in comparison.clients},
                )
            else:
                yield from self.evaluate("test", patient=True)
                yield from self._rounds.deliver()
            yield Summary({"metrics": self.scores, "clients": self.client_scores})
        return comparison or Comparison(dict(self.scores), None, sorted(self.client_scores))

    def due(self, round: int) -> bool:
        """Whether the model of this round is evaluated."""
        own = round - self.rounds_before
        return self._tests_last if own == self.settings.rounds else own % self.settings.evaluate_every == 0

    def enrol(self) -> Steps[None]:
        """Open the run: from its checkpoint, or else with a survey of the first clients' data."""
        yield Summary({})
        if self.saved:
            saved = self.saved.state
            self.round, self.agreed = self.saved.record.round, saved["agreed"]
            self._rounds.present = saved["synced"]
            self._rounds.began = saved.get("began", len(saved["synced"]))
            self._strategy.restore(saved["strategy"])
        else:
            yield from self.survey(self.settings.params)

    def survey(self, params: dict[str, Any]) -> Steps[None]:
        """Have the clients of a built-in task agree on their data."""
        if agreement := self._inputs.agreement:
            yield from self._await_clients(params, None)
            while misfits := agreement.misfits(self._rounds.surveys):
                for name, why in misfits.items():
                    self._state.outbox += self._state.roster.refuse(name, why)
                yield from self._await_clients(params, None)
            self.agreed = agreement.settle(self._rounds.surveys, params)
            if not self.trial:
                yield Summary({"agreed": self.agreed})

    def begin(
        self,
        params: dict[str, Any],
        weights: Weights | None = None,
        moments: Mapping[str, Array] = {},
        committed: Mapping[str, int] = {},
    ) -> Steps[None]:
        """Start a job from `weights` and the optimiser's `moments`, or else from `init` or a client's own."""
        agreement = self._inputs.agreement
        shared = agreement.for_clients(self.agreed) if agreement else self.agreed
        yield from self._await_clients(params, shared, weights.schema if weights else None)
        fresh = not weights
        if self._inputs.init and fresh:
            roster = self._state.roster
            assert roster.schema
            weights = self._inputs.init.weights(roster.schema, roster.ready.values())
            self._inputs.init.compare(self.agreed)
        for spec in weights.schema.half_floats if weights else ():
            if weights and _EXACT + spec.name in moments:
                weights.view(spec)[...] = moments[_EXACT + spec.name]
        self.model = yield from self._rounds.start(self.round, weights, fresh=fresh)
        members = self._state.roster.members
        if self.settings.aggregators and not any(member.trusted for member in members.values()):
            self._state.warn(f"--aggregators matches none of {', '.join(sorted(members)):.200}")
        self._advice.describe(self.model.schema, len(self._state.roster.ready), self._state.update_codec)
        self._optimiser.restore({n: own for n, own in moments.items() if not n.startswith((_EXACT, SAVED))})
        self._state.packer.restore(moments, self.model)
        self._state.restore_committed(committed)
        self._first_round = self.round + 1
        yield from self.evaluate("sync", patient=True)

    def expect(self, names: Iterable[str]) -> None:
        """Have the next `begin` wait a little for these clients too."""
        self._rounds.present = sorted({*self._rounds.present, *names})

    def resume(self, params: dict[str, Any]) -> Steps[None]:
        """Take up the job that the checkpoint was made in."""
        assert self.saved
        yield from self.begin(
            params, self.saved.model, self.saved.arrays, self.saved.state.get("committed", {})
        )

    def finish(self, metrics: dict[str, Any]) -> Steps[None]:
        self._rounds.attendance.conclude(self._evaluation.unheard)
        yield Summary({"metrics": metrics, "clients": self.client_scores})
        yield from self._rounds.deliver()
        # The clients leave when they hear of the end, so the folder has to say so first.
        yield Summary({"status": "finished"})

    def train(self, then: Phase, *, patient: bool = False) -> Steps[dict[str, Any]]:
        """Commit a round and publish its model. Returns its figures and those of the evaluation `then`."""
        began, number = self._state.now, self.round + 1
        # A user's first round holds warm-up, such as compiling, that would mislead the strategy.
        warm = bool(self.settings.task) or number > self._first_round
        config = self.hooks.config(number - self.rounds_before)
        packed, record = yield from self._rounds.train(number, self._optimiser.step, config, warm)
        if record.contributors:
            self._advice.compare(number, self.model, packed.weights, record.examples)
        self.model, self.round, self.latest = packed.weights, number, record
        yield self.checkpoint()
        yield ReadClock()
        self._state.publish(packed, number)
        return (yield from self._conclude(record, then, began, patient))

    def checkpoint(self) -> Checkpoint:
        assert self.latest
        saved = {
            "agreed": self.agreed,
            "synced": self._rounds.present,
            "began": self._rounds.began,
            "groups": self.policy.groups.state(),
            "score_names": self._score_names,
            "committed": dict(self._state.committed),
            "strategy": self._strategy.state(),
            "beliefs": self._strategy.all_beliefs(),
        }
        return Checkpoint(self.model, self.latest, saved | self.notes, self.moments)

    def evaluate(self, phase: Phase, *, patient: bool = False) -> Steps[dict[str, Any]]:
        last = self.round - self.rounds_before >= self.settings.rounds and (phase == "test" or not self.trial)
        if self.latest and self.latest.examples:
            self._rounds.mean_examples = max(1, self.latest.examples // len(self.latest.contributors))
        self._evaluation = yield from self._rounds.evaluate(phase, self.round, last=last, patient=patient)
        self.scores, self.client_scores = self._evaluation.figures, self._evaluation.clients
        if phase != "sync":
            self.scores = self.hooks.scores(self.model, self.scores)
            self._score_names = list(dict.fromkeys([*(self._score_names or ()), *self.scores]))
        return dict(self.scores)

    def _why_stop(self) -> str | None:
        if self._best.exhausted:
            return f"{self.settings.best} has stopped improving"
        return None if self.may_train else "another round would pass the privacy budget"

    def _phase(self, round: int) -> Phase:
        return "test" if self.due(round) else "sync"

    def _conclude(
        self, record: Record, phase: Phase, began: float, patient: bool = False
    ) -> Steps[dict[str, Any]]:
        """Evaluate the model of a committed round, and write the round's line."""
        scores = yield from self.evaluate(phase, patient=patient)
        seen = {"clients": self.client_scores, **self._rounds.traffic}
        if self._best.score(scores) is not None:
            seen["best_score"] = yield from self._score_best_again()
        scores |= {self._training_name(name): value for name, value in record.metrics.items()}
        self.latest = record.model_copy(update=seen | {"metrics": scores, "elapsed": self._state.now - began})
        yield self.latest
        self._best.judge(self.latest, evaluated=phase != "sync")
        if self._best.best_round == self.round:
            self._best_evaluation = self._evaluation
        yield from self._keep()
        return scores

    def _keep(self) -> Steps[None]:
        if self._best.best_round == self.round:
            self._best_model = self.model
        yield from self._best.keep(self.round, self.model)

    def _score_best_again(self) -> Steps[float | None]:
        """The best model's score on the latest test data, if its own score may be of other data."""
        best, model, latest = self._best.record, self._best_model, self._evaluation
        if not (best and model) or (self._best_evaluation and self._best_evaluation.same_data(latest)):
            return None
        if self.settings.masked and best.clients.keys() != latest.clients.keys():
            # The difference between its two scores would give away those of the clients that came or went.
            self._state.warn("--best compares the scores of different clients: masks allow no second score")
            return None
        again = Evaluation()
        if latest.clients:
            again = yield from self._rounds.rescore(model, self.round, latest.clients.keys())
            yield from self._rounds.evaluate("sync", self.round, last=self.round >= self.settings.rounds)
        score = self._best.score(self.hooks.scores(model, again.figures))
        if score is None or not math.isfinite(score):
            return None
        self._best_evaluation = again
        return score

    def _training_name(self, name: str) -> str:
        """No name may be a training figure in one round and an evaluation's in another."""
        if self._score_names is None:
            may_clash = not self.settings.task or bool(self.hooks.evaluate)
        else:
            may_clash = name in self._score_names
        return f"train_{name}" if may_clash else name

    def _await_clients(
        self, params: dict[str, Any], agreed: dict[str, Any] | None, schema: Schema | None = None
    ) -> Steps[None]:
        settings, config = self.settings, self._state.config
        needs = {
            settings.codec: settings.codec not in ("auto", "json"),
            config.aggregation: config.aggregation != DEFAULT_AGGREGATION,
            TRAIN_ONLY: self.policy.works_first,
            BOUNDS: settings.clip or settings.max_examples,
        }
        job = self._state.next_job(
            run=self._inputs.run or config.run,
            epoch=self._inputs.epoch if self._inputs.run else config.epoch,
            params=params,
            agreed=agreed,
            codec=settings.codec,
            trial=self.trial,
            rounds_before=self.rounds_before,
            needs=tuple(feature for feature, needed in needs.items() if needed),
            aggregation=config.aggregation,
            clip=settings.clip,
            max_examples=settings.max_examples,
            noise=self._ledger.noise if self._ledger else None,
        )
        yield from self._rounds.prepare(job, schema)
