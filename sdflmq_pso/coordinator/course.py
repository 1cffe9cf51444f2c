"""The course of a run, written as generators: each `yield` waits for an activity or has something stored."""

import math
import random
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sdflmq_pso.coordinator.activities import Activity, Delivery, Muster
from sdflmq_pso.coordinator.floor import Floor
from sdflmq_pso.coordinator.gathering import Gathering, Place
from sdflmq_pso.coordinator.optimisers import Optimiser, OptimiserName
from sdflmq_pso.metrics import figures
from sdflmq_pso.placement import Strategy, Tree
from sdflmq_pso.protocol.messages import Job, Phase
from sdflmq_pso.protocol.records import Checkpoint, Entry, Record, Summary
from sdflmq_pso.protocol.transfer import Part
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights

T = TypeVar("T")
Steps = Generator[Activity | Entry, None, T]
Agree = Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]]

# Metrics are small, so their tree only has to keep any one client from hearing from a crowd.
METRICS_WIDTH = 32


@dataclass(frozen=True)
class Rules:
    rounds: int
    min_clients: int
    task: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    quorum: int | None = None
    fraction: float = 1.0
    evaluate_every: int = 1
    optimiser: OptimiserName = "fedavg"
    server_lr: float | None = None
    start_timeout: float | None = None


class Course:
    """`agree` settles the surveys of a built-in task. `saved` is the checkpoint to go on from."""

    model: Weights

    def __init__(
        self,
        floor: Floor,
        rules: Rules,
        strategy: Strategy,
        agree: Agree | None = None,
        saved: Checkpoint | None = None,
    ) -> None:
        self.rules = rules
        self.round = 0
        self.agreed: dict[str, Any] = {}
        # In a search: the trial under way, the rounds that earlier ones took, and what to keep for a resume.
        self.trial = self.rounds_before = 0
        self.notes: dict[str, Any] = {}
        self.saved = saved
        # The figures of the latest evaluation.
        self.scores: dict[str, Any] = {}
        self._floor, self._strategy, self._agree = floor, strategy, agree
        self._latest = saved.record if saved else None
        self._optimiser = Optimiser(rules.optimiser, rules.server_lr)
        self._jobs = 0
        self._first_round = 1
        # Those who have loaded the global model. The next round is theirs.
        self._synced: list[str] = []

    def run(self) -> Steps[None]:
        rules = self.rules
        yield from self.enrol()
        yield from self.resume(rules.params) if self.saved else self.begin(rules.params)
        metrics = None
        while self.round < rules.rounds:
            metrics = yield from self.train("test" if self.due(self.round + 1) else "sync")
        if metrics is None:
            metrics = yield from self.evaluate("test")
        yield from self.finish(metrics)

    def due(self, round: int) -> bool:
        """Whether the model of this round is evaluated."""
        own = round - self.rounds_before
        return own % self.rules.evaluate_every == 0 or own == self.rules.rounds

    def enrol(self) -> Steps[None]:
        """Open the run: from its checkpoint, or else with a survey of the first clients' data."""
        yield Summary({})
        if self.saved:
            state = self.saved.state
            self.round, self.agreed, self._synced = self.saved.record.round, state["agreed"], state["synced"]
            self._strategy.restore(state["strategy"])
        else:
            yield from self.survey(self.rules.params)

    def survey(self, params: dict[str, Any]) -> Steps[None]:
        """Have the clients of a built-in task agree on their data."""
        if self._agree:
            yield from self._muster(params, None)
            surveys = {
                name: survey for name, survey in self._floor.roster.ready.items() if survey is not None
            }
            self.agreed = self._agree(dict(sorted(surveys.items())), params)
            if not self.trial:
                yield Summary({"agreed": self.agreed})

    def begin(self, params: dict[str, Any], weights: Weights | None = None) -> Steps[None]:
        """Start a job from `weights`, or else from a client's first weights."""
        floor = self._floor
        yield from self._muster(params, self.agreed, weights.schema if weights else None)
        if not weights:
            names = floor.roster.available()
            seeding = yield from self._gather("seed", names, 1, lambda names, _: Tree({names[0]: None}))
            weights = seeding.part.weights
        # A checkpoint does not say which tensors are buffers, but the clients do.
        assert weights
        self.model = Weights(next(iter(floor.roster.ready.values()), weights.schema), weights.pools)
        self._optimiser.moments = {}
        self._first_round = self.round + 1
        floor.ship(Part(self.model), self.round)
        yield from self.evaluate("sync")

    def resume(self, params: dict[str, Any]) -> Steps[None]:
        """Take up the job that the checkpoint was made in."""
        assert self.saved
        yield from self.begin(params, self.saved.model)
        self._optimiser.moments = dict(self.saved.arrays)

    def finish(self, metrics: dict[str, Any]) -> Steps[None]:
        yield Summary({"metrics": metrics})
        yield Delivery(self._floor)
        # The clients leave when they hear of the end, so the folder has to say so first.
        yield Summary({"status": "finished"})

    def train(self, then: Phase) -> Steps[dict[str, Any]]:
        """Commit a round and publish its model. Returns its figures and those of the evaluation `then`."""
        floor, began, number = self._floor, self._floor.now, self.round + 1
        names = self._sample(number - self.rounds_before)
        gathering = Gathering(
            floor, "train", number, names, quorum=self._quorum(len(names)), place=self._place
        )
        yield gathering
        part, tree = gathering.part, gathering.tree
        # A user's first round holds warm-up, such as compiling, that would mislead the strategy.
        warm = self.rules.task or number > self._first_round
        self._strategy.tell(
            tree,
            gathering.delay if warm else math.inf,
            gathering.notices if warm else {},
            failed=tuple(gathering.failed),
            size=self.model.schema.size,
            job=self.trial,
        )
        outgoing = Part(self.model)
        if part.weights:
            mean = Weights(self.model.schema, part.weights.pools)
            outgoing = floor.prepare(self._optimiser.step(self.model, mean))
            self.model = outgoing.weights or self.model
        self.round = number
        record = self._latest = Record(
            round=number,
            delay=gathering.delay,
            parent=tree.parent,
            contributors=list(part.contributors),
            examples=part.examples,
            attempts=gathering.attempts,
            metrics=figures(part.metrics),
            notices=gathering.notices,
            failed=gathering.failed,
            elapsed=floor.now - began,
            trial=self.trial or None,
        )
        yield self.checkpoint()
        floor.ship(outgoing, number, gathering.turn)
        scores = yield from self.evaluate(then)
        scores |= {f"train_{k}" if k in scores else k: value for k, value in record.metrics.items()}
        yield record.model_copy(update={"metrics": scores, "elapsed": floor.now - began})
        return scores

    def checkpoint(self) -> Checkpoint:
        assert self._latest
        state = {
            "agreed": self.agreed,
            "synced": self._synced,
            "strategy": self._strategy.state(),
            "beliefs": self._strategy.beliefs(),
        }
        return Checkpoint(self.model, self._latest, state | self.notes, self._optimiser.moments)

    def evaluate(self, phase: Phase) -> Steps[dict[str, Any]]:
        """This also keeps the download of a model out of the next round's delay."""
        names = self._floor.roster.available()
        # Otherwise the first client back from an outage would have the next round to itself.
        last = self.round - self.rounds_before >= self.rules.rounds and not self.trial
        quorum = 1 if last else self._quorum(len(self._synced or names))
        gathering = yield from self._gather(phase, names, quorum, _metrics_tree)
        self._synced = list(gathering.part.contributors)
        self.scores = figures(gathering.part.metrics)
        return dict(self.scores)

    def _muster(
        self,
        params: dict[str, Any],
        agreed: dict[str, Any] | None,
        schema: Schema | None = None,
    ) -> Steps[None]:
        terms, rules = self._floor.terms, self.rules
        minimum = self._quorum(len(self._synced)) if self._synced else rules.min_clients
        timeout = terms.round_timeout if self._synced else rules.start_timeout
        self._jobs += 1
        job = Job(
            run=terms.run,
            epoch=terms.epoch,
            number=self._jobs,
            task=rules.task,
            params=params,
            seed=rules.seed,
            agreed=agreed,
            codec=terms.codec,
            trial=self.trial,
            rounds_before=self.rounds_before,
        )
        yield Muster(self._floor, job, minimum=minimum, timeout=timeout, schema=schema, expected=self._synced)

    def _gather(self, phase: Phase, names: list[str], quorum: int, place: Place) -> Steps[Gathering]:
        gathering = Gathering(self._floor, phase, self.round, names, quorum=quorum, place=place)
        yield gathering
        return gathering

    def _place(self, names: list[str], trainers_only: list[str]) -> Tree:
        return self._strategy.ask(names, trainers_only)

    def _quorum(self, clients: int) -> int:
        return self.rules.quorum or clients // 2 + 1

    def _sample(self, round: int) -> list[str]:
        """The draw follows from seed and round alone, so a resumed run repeats it."""
        count = max(math.ceil(self.rules.fraction * len(self._synced) - 1e-9), self.rules.quorum or 1)
        drawn = random.Random(f"{self.rules.seed}/{round}").sample(self._synced, len(self._synced))
        members = self._floor.roster.members
        willing = [name for name in drawn if name in members and members[name].presence.aggregates][:1]
        return list(dict.fromkeys(willing + drawn))[:count]


def _metrics_tree(names: list[str], trainers_only: list[str]) -> Tree:
    barred = set(trainers_only)
    return Tree.balanced(sorted(names, key=barred.__contains__), METRICS_WIDTH).without((), barred)
