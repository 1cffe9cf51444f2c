"""The exchanges with the clients that a training loop is made of. Each is a generator of activities."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from sdflmq_pso.aggregation.metric_pool import kind_of
from sdflmq_pso.aggregation.optimisers import RoundInfo
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import ReadClock, Steps
from sdflmq_pso.coordinator.broadcast.traffic import Traffic
from sdflmq_pso.coordinator.membership.attendance import Attendance, weight_shares
from sdflmq_pso.coordinator.phases.gathering import Gathering, Step, gather
from sdflmq_pso.coordinator.phases.policy import RoundPolicy
from sdflmq_pso.coordinator.phases.request import Request
from sdflmq_pso.coordinator.phases.small_trees import choose_seeder, metrics_tree
from sdflmq_pso.coordinator.phases.tree_sum import TreeSum
from sdflmq_pso.coordinator.phases.waiting import AwaitClients, AwaitDelivery, AwaitQuorum
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.placing import Placement
from sdflmq_pso.metrics import Confusion, figures
from sdflmq_pso.placement import Strategy, Tree
from sdflmq_pso.protocol.messages import Job, Phase
from sdflmq_pso.store.records import Record
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.codecs import exact
from sdflmq_pso.tensors.compact.payload import model_id
from sdflmq_pso.tensors.lossy import Packed
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights

Optimise = Callable[[Weights, Weights, RoundInfo], Weights]


@dataclass(frozen=True)
class Evaluation:
    """The pooled figures, and each evaluating client's own. `unheard` are those who should have evaluated.

    `sizes` has the number of examples behind each metric.
    """

    figures: dict[str, Any] = field(default_factory=dict)
    clients: dict[str, dict[str, Any]] = field(default_factory=dict)
    unheard: Collection[str] = ()
    sizes: dict[str, float] = field(default_factory=dict)

    def same_data(self, other: "Evaluation") -> bool:
        return (self.clients.keys(), self.sizes) == (other.clients.keys(), other.sizes)


class Rounds:
    def __init__(
        self, state: CoordinatorState, strategy: Strategy, policy: RoundPolicy, steps: Sequence[Step]
    ) -> None:
        # How many clients began the run, and those who were there for the latest round.
        self.began = 0
        self.present: list[str] = []
        self.mean_examples: int | None = None
        # How many rounds the earlier runs of a service had, so that this one draws other clients.
        self.drawn_before = 0
        self.attendance = Attendance(state.warn)
        self._state, self._policy, self._steps = state, policy, steps
        self._placement = Placement(state, strategy)
        # The order in which the coming round asks its clients.
        self._ranked: list[str] = []
        # The clients that have had work since they were last told to be silent.
        self._awake: set[str] = set()

    @property
    def surveys(self) -> dict[str, Any]:
        """By client, after a job without `agreed`."""
        return {name: own for name, own in sorted(self._state.roster.ready.items()) if own is not None}

    @property
    def traffic(self) -> dict[str, Any]:
        """The bytes of the latest round, as its record has them."""
        state = self._state
        state.site_bytes = state.traffic.sites(state.broadcast.site_bytes() if state.broadcast else {})
        return {"bytes": state.traffic.clients(), "site_bytes": state.site_bytes}

    def prepare(self, job: Job, schema: Schema | None) -> Steps[None]:
        """Announce a job, and wait until enough clients are ready for it."""
        state, settings = self._state, self._state.settings
        minimum, timeout = settings.min_clients or 1, settings.start_timeout
        if self.began:
            minimum, timeout = self._policy.needed(self.began), settings.round_timeout
        self._release()
        state.announce(job, schema)
        yield AwaitClients(state, minimum, timeout, self.present)

    def start(self, round: int, weights: Weights | None, *, fresh: bool) -> Steps[Weights]:
        """Publish the job's first model: `weights`, and for all that those lack, a client's own.

        Only a `fresh` model, which the run has not trained yet, may be rounded.
        """
        state, roster = self._state, self._state.roster
        assert roster.schema
        self.began, self._awake = self.began or len(roster.ready), set(roster.ready)
        state.fit_to_links(roster.schema, exact(state.codec), roster.ready)
        given = (
            {name: weights.view(spec) for name, spec in layout.all_names(weights.schema).items()}
            if weights
            else {}
        )
        if not given.keys() >= roster.schema.spans.keys():
            seeding = TreeSum(state, Request("seed", round, roster.available(), 1, self._seeder))
            yield seeding
            assert seeding.total.weights
            own = layout.settle(seeding.total.weights, roster.schema, [])
            weights = Weights.of(own.arrays() | given, own.schema) if given else seeding.total.weights
        assert weights
        # A checkpoint does not say which tensors are buffers or tied, but the clients do.
        model = layout.settle(weights, roster.schema, roster.ready.values())
        roster.schema = model.schema
        if fresh and state.codec == "compact" and not state.most_hold([model_id(model)]):
            model = state.packer.pack_first(model)
        state.publish(Packed(model, {}), round)
        for step in self._steps:
            step.begin(round)
        return model

    def train(
        self, number: int, optimise: Optimise, config: dict[str, Any], warm: bool
    ) -> Steps[tuple[Packed, Record]]:
        """The next global model, exactly as the clients will have it. Store it, and then publish it.

        `optimise` makes that model of the present one and the mean. `config` goes to the clients.
        """
        yield ReadClock()
        state, policy, members = self._state, self._policy, self._state.roster.members
        began, state.traffic = state.now, Traffic()
        names, quorum = self._choose(), self._training_quorum
        state.engaged = set(names)
        state.fit_to_links(state.model.schema, state.update_codec, names)
        place, fields = self._placement.place, {"config": config}
        request = Request(
            "train", number, names, quorum, place, self._ranked, groups=policy.groups, fields=fields
        )
        gathering = yield from gather(self._steps, request)
        total, failed, outgoing = gathering.total, gathering.request.failed, Packed(state.model, {})
        assert gathering.began is not None
        of_tree: dict[str, Any] = {
            "parent": {},
            "attempts": max(1, gathering.attempts),
            "weights": weight_shares(total),
        }
        if gathering.tree:
            of_tree |= self._placement.learn(gathering.tree, gathering.tree.began - gathering.began, warm)
        if total.weights:
            info = RoundInfo(
                number - state.job.rounds_before,
                tuple(sorted(total.contributors)),
                tuple(sorted(dict.fromkeys([*self.present, *total.contributors]))),
                dict((of_tree | gathering.record)["weights"]),
                total.examples,
            )
            outgoing = state.pack(optimise(state.model, total.weights, info), total)
        record = Record(
            round=number,
            delay=state.now - gathering.began,
            contributors=list(total.contributors),
            examples=total.examples,
            metrics=self._figures(total),
            failed=dict(failed),
            elapsed=state.now - began,
            trial=state.job.trial or None,
            config=config,
            missed=sorted(set(names).intersection(members).difference(total.contributors, failed)),
            clipped=sorted(total.clipped),
            capped=sorted(total.capped),
            **of_tree | gathering.record,
        )
        self.attendance.note(record, names, members)
        return outgoing, record

    def evaluate(self, phase: Phase, round: int, *, last: bool, patient: bool = False) -> Steps[Evaluation]:
        """Draw the next round's clients, and get the global model to them and to those who evaluate it.

        So downloads stay out of the next round's delay. The `last` model goes to everyone.
        """
        state, roster, policy = self._state, self._state.roster, self._policy
        if last or patient:
            self._release()
        if not last:
            yield AwaitQuorum(state, round + 1, policy.needed(self.began))
            self._draw(round + 1 - state.job.rounds_before)
        due = {name for name in roster.ready if phase in roster.members[name].evaluates}
        names = roster.available() if last else sorted(filter(roster.is_available, {*due, *self._choose()}))
        if not (state.config.timed or due or policy.works_first):
            # No strategy hears of the delay, so each client can begin as soon as it has the model.
            self._engage(names)
            return Evaluation()
        wanted = policy.needed(self.began) if due else self._training_quorum
        quorum = 1 if last else max(1, min(wanted, len(names)))
        request = self._request(phase if due else "sync", round, names, quorum, patient=last or patient)
        # The last evaluation is not worth the run. Under masks, one that came back could not give it.
        only = last and state.settings.masked
        gathering = yield from self._gather(replace(request, reserve=self._ranked, optional=last, only=only))
        if not policy.hurries:
            # One that could not take the model in time would hold up the round as well.
            failed = gathering.request.failed.keys() - gathering.total.contributors
            self._ranked = [name for name in self._ranked if name not in failed]
        return self._evaluation(gathering, due)

    def rescore(self, weights: Weights, round: int, names: Collection[str]) -> Steps[Evaluation]:
        """Test another model at the clients `names`. An `evaluate` has to follow, to bring theirs back."""
        state, model = self._state, self._state.model
        state.publish(Packed(layout.settle(weights, model.schema, [model.schema]), {}), round)
        # Under masks a model must be scored by the same clients each time, or not at all.
        quorum = len(names) if state.settings.masked else 1
        request = self._request("test", round, sorted(names), quorum, only=True, optional=True, patient=True)
        gathering = yield from self._gather(request)
        state.publish(Packed(model, {}), round)
        return self._evaluation(gathering, names)

    def compare(self, round: int, digest: str) -> Steps[Update]:
        """The sum of the clients' scores of the global model and of the live version, which has `digest`."""
        state, roster = self._state, self._state.roster
        due = [name for name in roster.available() if "test" in roster.members[name].evaluates]
        if not (names := [name for name in due if state.has_live(name)]):
            return Update()
        quorum = min(len(due), self._policy.needed(self.began))
        request = self._request("test", round, names, quorum, only=True, optional=True, patient=True)
        gathering = yield from self._gather(replace(request, fields={**request.fields, "compare": digest}))
        for step in self._steps:
            yield from step.finish()
        return gathering.total

    def deliver(self) -> Steps[None]:
        """Wait until every client has the global model."""
        self._release()
        yield AwaitDelivery(self._state)
        for step in self._steps:
            yield from step.finish()

    @property
    def _training_quorum(self) -> int:
        return self._policy.needed(self._policy.count(self.began))

    def _draw(self, round: int) -> None:
        policy, self.present = self._policy, self._state.roster.present()
        policy.groups.regroup(round, self.present, self._training_quorum)
        if len(policy.groups.whole(self.present)) < len(self.present):
            self.attendance.overlook([name for name in self.present if not policy.groups.of(name)])
        self._ranked = policy.rank(self.drawn_before + round, self.present)

    def _choose(self) -> list[str]:
        roster = self._state.roster
        ranked = [name for name in self._ranked if name in roster.ready]
        count = max(self._policy.count(len(ranked)), self._training_quorum)
        willing = (name for name in self._policy.groups.whole(ranked) if roster.members[name].aggregates)
        return self._policy.choose(ranked, count, set(islice(willing, 1)))

    def _request(self, phase: Phase, round: int, names: list[str], quorum: int, **options: Any) -> Request:
        place = partial(metrics_tree, self._state.roster.members)
        fields = {"mean_examples": self.mean_examples}
        return Request(phase, round, names, quorum, place, fields=fields, **options)

    def _gather(self, request: Request) -> Steps[Gathering]:
        self._engage(request.names)
        return (yield from gather(self._steps, request))

    def _engage(self, names: Collection[str]) -> None:
        state, before = self._state, self._awake
        state.engaged, self._awake = set(names), set(names)
        # They would otherwise hold their updates until their next heartbeat.
        for name in sorted(before - state.engaged) if state.settings.fraction < 1 else ():
            if name in state.roster.members:
                state.stand_down(name)

    def _release(self) -> None:
        for step in self._steps:
            step.release()

    def _seeder(self, names: list[str], _: list[str]) -> Tree:
        return Tree({choose_seeder(self._state.roster, names, self._state.warn): None})

    def _evaluation(self, gathering: Gathering, due: Collection[str]) -> Evaluation:
        total, phase, roster = gathering.total, gathering.request.phase, self._state.roster
        # The sum may also hold a client that has replaced another, or one that has gone since.
        evaluators = (
            name
            for name in total.contributors
            if name in due or name not in roster.ready or phase in roster.members[name].evaluates
        )
        clients = {name: total.clients.get(name, {}) for name in evaluators if due}
        sizes = {
            name: sum(map(sum, own.matrix)) if isinstance(own, Confusion) else round(own.count, 6)
            for name, own in total.metrics.items()
        }
        return Evaluation(self._figures(total), clients, set(due) - clients.keys(), sizes)

    def _figures(self, total: Update) -> dict[str, Any]:
        for odd in total.odd_metrics:
            if odd.name in total.metrics:
                who, usual = ", ".join(odd.clients), kind_of(total.metrics[odd.name])
                self._state.warn(
                    f"metric {odd.name!r:.80} leaves out {who:.200}: there it is {kind_of(odd.metric)}, "
                    f"but at most clients {usual}"
                )
        return figures(total.metrics)
