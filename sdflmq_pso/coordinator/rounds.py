"""The exchanges with the clients that a training loop is made of. Each is a generator of activities."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activities import Activity, AwaitClients, Delivery
from sdflmq_pso.coordinator.policy import RoundPolicy
from sdflmq_pso.coordinator.round_phase import RoundPhase
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.metrics import figures
from sdflmq_pso.placement import Strategy, Tree
from sdflmq_pso.protocol.messages import Job, Phase
from sdflmq_pso.store.records import Entry, Record
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights

T = TypeVar("T")
Steps = Generator[Activity | Entry, None, T]

# Metrics are small, so their tree only has to keep any one client from hearing from a crowd.
METRICS_WIDTH = 32


@dataclass(frozen=True)
class Trained:
    """A round's next global model, exactly as the clients will have it. Store it, then `publish` it."""

    model: Weights
    record: Record
    outgoing: Update
    made_from: int


@dataclass(frozen=True)
class Evaluation:
    """The pooled figures, and each evaluating client's own. `traffic` has the round's byte counts."""

    figures: dict[str, Any]
    clients: dict[str, dict[str, Any]]
    traffic: dict[str, Any]


class Rounds:
    def __init__(self, state: CoordinatorState, strategy: Strategy, policy: RoundPolicy) -> None:
        # Those who have loaded the global model. The next round is theirs.
        self.synced: list[str] = []
        self._state, self._strategy, self._policy = state, strategy, policy
        self._jobs = 0

    @property
    def surveys(self) -> dict[str, Any]:
        """By client, after a job without `agreed`."""
        return {
            name: survey for name, survey in sorted(self._state.roster.ready.items()) if survey is not None
        }

    def await_clients(
        self, minimum: int, timeout: float | None, schema: Schema | None = None, **fields: Any
    ) -> Steps[None]:
        """Announce a `Job` of these fields. `minimum` and `timeout` hold until there has been a round."""
        session = self._state.session
        if self.synced:
            minimum, timeout = self._policy.needed(len(self.synced)), session.round_timeout
        self._jobs += 1
        job = Job(run=session.run, epoch=session.epoch, number=self._jobs, codec=session.codec, **fields)
        yield AwaitClients(
            self._state, job, minimum=minimum, timeout=timeout, schema=schema, expected=self.synced
        )

    def start(self, round: int, weights: Weights | None) -> Steps[Weights]:
        """Publish the job's first model: `weights`, or else a client's own."""
        state = self._state
        if not weights:
            names = state.roster.available()
            seeding = RoundPhase(state, "seed", round, names, quorum=1, place=lambda n, _: Tree({n[0]: None}))
            yield seeding
            weights = seeding.part.weights
        assert weights
        # A checkpoint does not say which tensors are buffers, but the clients do.
        model = Weights(next(iter(state.roster.ready.values()), weights.schema), weights.pools)
        state.ship(Update(model), round)
        return model

    def train(
        self,
        number: int,
        optimise: Callable[[Weights, Weights], Weights],
        *,
        config: dict[str, Any],
        warm: bool,
    ) -> Steps[Trained]:
        """`optimise` makes the next model of the present one and the mean. `config` goes to the clients.

        The strategy learns only from a round that is `warm`.
        """
        state, job, model = self._state, self._state.roster.job, self._state.model
        assert job
        assert model
        began, members = state.now, state.roster.members
        drawn = self._policy.rank(number - job.rounds_before, self.synced)
        willing = [name for name in drawn if name in members and members[name].presence.aggregates][:1]
        names = list(dict.fromkeys(willing + drawn))[: self._policy.count(len(drawn))]
        quorum = self._policy.needed(len(names))
        phase = RoundPhase(state, "train", number, names, quorum=quorum, place=self._strategy.ask)
        yield phase
        update, tree = phase.part, phase.tree
        self._strategy.tell(
            tree,
            phase.delay if warm else math.inf,
            phase.notices if warm else {},
            failed=tuple(phase.failed),
            size=model.schema.size,
            job=job.trial,
        )
        outgoing = Update(model)
        if update.weights:
            outgoing = state.prepare(optimise(model, Weights(model.schema, update.weights.pools)))
        record = Record(
            round=number,
            delay=phase.delay,
            parent=tree.parent,
            contributors=list(update.contributors),
            examples=update.examples,
            attempts=phase.attempts,
            metrics=figures(update.metrics),
            notices=phase.notices,
            failed=phase.failed,
            elapsed=state.now - began,
            trial=job.trial or None,
        )
        return Trained(outgoing.weights or model, record, outgoing, phase.sequence)

    def publish(self, trained: Trained) -> None:
        self._state.ship(trained.outgoing, trained.record.round, trained.made_from)

    def evaluate(self, name: Phase, round: int, *, last: bool) -> Steps[Evaluation]:
        """This also keeps the download of a model out of the next round's delay."""
        names = self._state.roster.available()
        # Otherwise the first client back from an outage would have the next round to itself.
        quorum = 1 if last else self._policy.needed(len(self.synced or names))
        phase = RoundPhase(self._state, name, round, names, quorum=quorum, place=_metrics_tree)
        yield phase
        self.synced = list(phase.part.contributors)
        clients: dict[str, dict[str, Any]] = {client: {} for client in self.synced if name != "sync"}
        return Evaluation(figures(phase.part.metrics), clients, {})

    def deliver(self) -> Steps[None]:
        """Wait until every client has the global model."""
        yield Delivery(self._state)


def _metrics_tree(names: list[str], trainers_only: list[str]) -> Tree:
    barred = set(trainers_only)
    return Tree.balanced(sorted(names, key=barred.__contains__), METRICS_WIDTH).without((), barred)
