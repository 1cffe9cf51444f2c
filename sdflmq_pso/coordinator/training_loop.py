"""A run from start to end, written as generators: each `yield` waits for an activity or stores something."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sdflmq_pso.aggregation.optimisers import create_optimiser
from sdflmq_pso.coordinator.advice import Advice
from sdflmq_pso.coordinator.hooks import CheckedOptimiser
from sdflmq_pso.coordinator.rounds import Rounds, Steps
from sdflmq_pso.coordinator.run_config import RunConfig as RunConfig
from sdflmq_pso.coordinator.selection import Selection
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.placement import Strategy
from sdflmq_pso.protocol.messages import BOUNDS, Phase
from sdflmq_pso.store.records import Checkpoint, Record, Summary
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Array, Weights

log = logging.getLogger(__name__)

Agree = Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]]


class TrainingLoop:
    """`agree` settles the surveys of a built-in task.

    `saved` is the checkpoint to go on from, and `history` the rounds that its journal has figures of.
    """

    model: Weights

    def __init__(
        self,
        state: CoordinatorState,
        config: RunConfig,
        strategy: Strategy,
        agree: Agree | None = None,
        saved: Checkpoint | None = None,
        history: Sequence[Record] = (),
    ) -> None:
        self.config = config
        self.round = 0
        self.agreed: dict[str, Any] = {}
        # In a search: the trial under way, the rounds that earlier ones took, and what to keep for a resume.
        self.trial = self.rounds_before = 0
        self.notes: dict[str, Any] = {}
        self.saved = saved
        # The figures of the latest evaluation: pooled, and for each client that took part in it.
        self.scores: dict[str, Any] = {}
        self.client_scores: dict[str, dict[str, Any]] = {}
        # The record of the latest committed round.
        self.latest = saved.record if saved else None
        self._state, self._strategy, self._agree = state, strategy, agree
        self._rounds = Rounds(state, strategy, config.policy, config.gathering(state))
        state.roster.aggregators = config.aggregators
        own = config.optimiser
        self._optimiser = CheckedOptimiser(
            create_optimiser(own, config.server_lr) if isinstance(own, str) else own
        )
        self._selection = Selection(config.selection, history)
        self._advice = Advice(state.session.codec, config.masked)
        self._concluded = history[-1].round if history else 0
        # The names of an evaluation's figures, once there has been one.
        self._score_names: list[str] | None = saved.state.get("score_names") if saved else None
        self._traffic: dict[str, Any] = {}
        self._first_round = 1

    @property
    def moments(self) -> dict[str, Array]:
        """The server optimiser's state."""
        return self._optimiser.state()

    def run(self) -> Steps[None]:
        config = self.config
        yield from self.enrol()
        yield from self.resume(config.params) if self.saved else self.begin(config.params)
        metrics = None
        if self.latest and self._concluded < self.round:
            began = self._state.now - self.latest.elapsed
            metrics = yield from self._conclude(self.latest, self._phase(self.round), began)
        elif self.latest:
            yield from self._selection.keep(self.round, self.model)
        while self.round < config.rounds and not (why := self._why_stop()):
            metrics = yield from self.train(self._phase(self.round + 1))
        if self.round < config.rounds:
            log.info("stopping early, as %s", why)
            yield Summary({"stopped_early": True})
        if metrics is None or not self.due(self.round):
            metrics = yield from self.evaluate("test", patient=True)
        yield from self.finish(metrics)

    def due(self, round: int) -> bool:
        """Whether the model of this round is evaluated."""
        own = round - self.rounds_before
        return own % self.config.evaluate_every == 0 or own == self.config.rounds

    def enrol(self) -> Steps[None]:
        """Open the run: from its checkpoint, or else with a survey of the first clients' data."""
        yield Summary({})
        if self.saved:
            saved = self.saved.state
            self.round, self.agreed = self.saved.record.round, saved["agreed"]
            self._rounds.synced = saved["synced"]
            self._strategy.restore(saved["strategy"])
        else:
            yield from self.survey(self.config.params)

    def survey(self, params: dict[str, Any]) -> Steps[None]:
        """Have the clients of a built-in task agree on their data."""
        if self._agree:
            yield from self._await_clients(params, None)
            self.agreed = self._agree(self._rounds.surveys, params)
            if not self.trial:
                yield Summary({"agreed": self.agreed})

    def begin(
        self, params: dict[str, Any], weights: Weights | None = None, moments: Mapping[str, Array] = {}
    ) -> Steps[None]:
        """Start a job from `weights` and the optimiser's `moments`, or else from `init` or a client's own."""
        yield from self._await_clients(params, self.agreed, weights.schema if weights else None)
        if self.config.init and not weights:
            roster = self._state.roster
            assert roster.schema
            weights = self.config.init.weights(roster.schema, roster.ready.values())
            self.config.init.compare(self.agreed)
        self.model = yield from self._rounds.start(self.round, weights)
        members = self._state.roster.members
        if self.config.aggregators and not any(member.trusted for member in members.values()):
            self._state.warn(f"--aggregators matches none of {', '.join(sorted(members)):.200}")
        self._advice.describe(self.model.schema, len(self._state.roster.ready))
        self._optimiser.restore(moments)
        self._first_round = self.round + 1
        yield from self.evaluate("sync", patient=True)

    def expect(self, names: Iterable[str]) -> None:
        """Have the next `begin` wait a little for these clients too."""
        self._rounds.synced = sorted({*self._rounds.synced, *names})

    def resume(self, params: dict[str, Any]) -> Steps[None]:
        """Take up the job that the checkpoint was made in."""
        assert self.saved
        yield from self.begin(params, self.saved.model, self.saved.arrays)

    def finish(self, metrics: dict[str, Any]) -> Steps[None]:
        yield Summary({"metrics": metrics, "clients": self.client_scores})
        yield from self._rounds.deliver()
        # The clients leave when they hear of the end, so the folder has to say so first.
        yield Summary({"status": "finished"})

    def train(self, then: Phase, *, patient: bool = False) -> Steps[dict[str, Any]]:
        """Commit a round and publish its model. Returns its figures and those of the evaluation `then`."""
        began, number = self._state.now, self.round + 1
        # A user's first round holds warm-up, such as compiling, that would mislead the strategy.
        warm = bool(self.config.task) or number > self._first_round
        config = self.config.hooks.config(number - self.rounds_before)
        trained = yield from self._rounds.train(number, self._optimiser.step, config=config, warm=warm)
        record = trained.record.model_copy(update={"config": config})
        if record.contributors:
            self._advice.compare(number, self.model, trained.model, record.examples)
        self.model, self.round, self.latest = trained.model, number, record
        yield self.checkpoint()
        self._rounds.publish(trained)
        return (yield from self._conclude(record, then, began, patient))

    def checkpoint(self) -> Checkpoint:
        assert self.latest
        saved = {
            "agreed": self.agreed,
            "synced": self._rounds.synced,
            "score_names": self._score_names,
            "strategy": self._strategy.state(),
            "beliefs": self._strategy.all_beliefs(),
        }
        return Checkpoint(self.model, self.latest, saved | self.notes, self.moments)

    def evaluate(self, phase: Phase, *, patient: bool = False) -> Steps[dict[str, Any]]:
        last = self.round - self.rounds_before >= self.config.rounds and not self.trial
        evaluation = yield from self._rounds.evaluate(phase, self.round, last=last, patient=patient)
        self.scores, self.client_scores = evaluation.figures, evaluation.clients
        self._traffic = evaluation.traffic
        if phase != "sync":
            if self.config.selection.best and set(self._rounds.synced) - self.client_scores.keys():
                self._state.warn(
                    "--best compares figures that lack the data of clients that were too late for them"
                )
            self.scores = self.config.hooks.scores(self.model, self.scores)
            self._score_names = list(dict.fromkeys([*(self._score_names or ()), *self.scores]))
        return dict(self.scores)

    def _why_stop(self) -> str | None:
        if self._selection.exhausted:
            return f"{self.config.selection.best} has stopped improving"
        return (
            None if self._rounds.may_train(self.round + 1) else "another round would pass the privacy budget"
        )

    def _phase(self, round: int) -> Phase:
        return "test" if self.due(round) else "sync"

    def _conclude(
        self, record: Record, phase: Phase, began: float, patient: bool = False
    ) -> Steps[dict[str, Any]]:
        """Evaluate the model of a committed round, and write the round's line."""
        scores = yield from self.evaluate(phase, patient=patient)
        scores |= {self._training_name(name): value for name, value in record.metrics.items()}
        seen = {"metrics": scores, "clients": self.client_scores, "elapsed": self._state.now - began}
        self.latest = record.model_copy(update=seen | self._traffic)
        yield self.latest
        self._selection.judge(self.latest, evaluated=phase != "sync")
        yield from self._selection.keep(self.round, self.model)
        return scores

    def _training_name(self, name: str) -> str:
        """No name may be a training figure in one round and an evaluation's in another."""
        if self._score_names is None:
            may_clash = not self.config.task or bool(self.config.hooks.evaluate)
        else:
            may_clash = name in self._score_names
        return f"train_{name}" if may_clash else name

    def _await_clients(
        self, params: dict[str, Any], agreed: dict[str, Any] | None, schema: Schema | None = None
    ) -> Steps[None]:
        config = self.config
        yield from self._rounds.await_clients(
            config.min_clients,
            config.start_timeout,
            schema,
            task=config.task,
            params=params,
            seed=config.seed,
            needs=(*config.hooks.needs, *([BOUNDS] if config.clip or config.max_examples else ())),
            clip=config.clip,
            max_examples=config.max_examples,
            agreed=agreed,
            trial=self.trial,
            rounds_before=self.rounds_before,
        )
