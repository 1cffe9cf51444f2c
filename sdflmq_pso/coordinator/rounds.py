"""The exchanges with the clients that a training loop is made of. Each is a generator of activities."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from sdflmq_pso.aggregation.metric_pool import kind_of
from sdflmq_pso.aggregation.registry import AGGREGATIONS, DEFAULT_AGGREGATION
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activities import AwaitClients, Delivery, ReadClock
from sdflmq_pso.coordinator.activities import Steps as Steps
from sdflmq_pso.coordinator.attempt import Attempt
from sdflmq_pso.coordinator.attendance import Attendance, weight_shares
from sdflmq_pso.coordinator.gathering import Gathering
from sdflmq_pso.coordinator.hold_phase import Request
from sdflmq_pso.coordinator.policy import RoundPolicy
from sdflmq_pso.coordinator.round_phase import RoundPhase
from sdflmq_pso.coordinator.small_trees import choose_seeder, metrics_tree
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.traffic import Traffic
from sdflmq_pso.metrics import figures
from sdflmq_pso.placement import Strategy, Tree
from sdflmq_pso.protocol.messages import SEAL, Job, Phase
from sdflmq_pso.store.records import Record
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.codecs import exact
from sdflmq_pso.tensors.lossy import Packed
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights


@dataclass(frozen=True)
class Trained:
    """A round's next global model, exactly as the clients will have it. Store it, then `publish` it."""

    model: Weights
    record: Record
    outgoing: Packed
    made_from: int | None


@dataclass(frozen=True)
class Evaluation:
    """The pooled figures, and each evaluating client's own. `traffic` has the round's byte counts."""

    figures: dict[str, Any]
    clients: dict[str, dict[str, Any]]
    traffic: dict[str, Any]


class Rounds:
    def __init__(
        self, state: CoordinatorState, strategy: Strategy, policy: RoundPolicy, gathering: Gathering
    ) -> None:
        # Those who have loaded the global model. The next round is theirs.
        self.synced: list[str] = []
        self._state, self._strategy, self._policy = state, strategy, policy
        self._jobs = 0
        self._unpublished: Trained | None = None
        self._gathering, self._warn, self._attendance = gathering, state.warn, Attendance(state.warn)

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
        self._gathering.dismiss()
        own = self._gathering.job_fields
        needs = [*fields.get("needs", ()), *own.get("needs", ()), *([SEAL] if session.seal else ())]
        if session.aggregation != DEFAULT_AGGREGATION:
            needs.append(session.aggregation)
        fields |= own | {"aggregation": session.aggregation, "needs": tuple(needs)}
        job = Job(run=session.run, epoch=session.epoch, number=self._jobs, codec=session.codec, **fields)
        yield AwaitClients(
            self._state, job, minimum=minimum, timeout=timeout, schema=schema, expected=self.synced
        )

    def start(self, round: int, weights: Weights | None) -> Steps[Weights]:
        """Publish the job's first model: `weights`, or else a client's own."""
        state, roster = self._state, self._state.roster
        assert roster.schema
        state.fit_to_links(roster.schema, exact(state.session.codec))
        if not weights:
            phase = RoundPhase(state, "seed", round, roster.available(), quorum=1, place=self._seeder)
            yield phase
            weights = phase.total.weights
        assert weights
        # A checkpoint does not say which tensors are buffers or tied, but the clients do.
        model = layout.settle(weights, roster.schema, roster.ready.values())
        roster.schema = model.schema
        yield from self._gathering.begin(round, model)
        state.publish(Packed(model, {}), round)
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
        yield ReadClock()
        state, job, model = self._state, self._state.roster.job, self._state.model
        assert job
        assert model
        began, members, state.traffic = state.now, state.roster.members, Traffic()
        state.fit_to_links(model.schema, state.session.codec)
        drawn = self._policy.rank(number - job.rounds_before, self.synced)
        willing = [name for name in drawn if name in members and members[name].aggregates][:1]
        names = list(dict.fromkeys(willing + drawn))[: self._policy.count(len(drawn))]
        quorum = self._policy.needed(len(names))
        request = Request("train", number, names, quorum, self._place, drawn, config)
        gathered = yield from self._gathering.gather(request)
        total, phase = gathered.total, gathered.phase
        outgoing = Packed(model, {})
        of_tree = self._learn(phase, gathered.ahead, warm) if phase else {"parent": {}, "attempts": 1}
        if total.weights:
            outgoing = state.pack(optimise(model, AGGREGATIONS[job.aggregation].decode(total, model)))
        record = Record(
            round=number,
            delay=gathered.delay,
            contributors=list(total.contributors),
            examples=total.examples,
            metrics=self._figures(total),
            failed=gathered.failed,
            elapsed=state.now - began,
            trial=job.trial or None,
            missed=sorted(set(names).intersection(members).difference(total.contributors, gathered.failed)),
            clipped=sorted(total.clipped),
            capped=sorted(total.capped),
            **{"weights": weight_shares(total), **of_tree, **gathered.fields},
        )
        self._attendance.note(record, names, members)
        return Trained(outgoing.weights, record, outgoing, phase.attempt.id.sequence if phase else None)

    def may_train(self, round: int) -> bool:
        return self._gathering.may_train(round)

    def publish(self, trained: Trained) -> None:
        """It goes out with the roles of the `evaluate` that has to follow."""
        self._unpublished = trained

    def evaluate(self, name: Phase, round: int, *, last: bool, patient: bool = False) -> Steps[Evaluation]:
        """This also keeps the download of a model out of the next round's delay.

        A `patient` one, like the `last`, waits for the slow clients too.
        """
        state = self._state
        if last or patient:
            self._gathering.dismiss()
        if trained := self._unpublished:
            self._unpublished = None
            yield ReadClock()
            state.publish(trained.outgoing, trained.record.round, trained.made_from)
        names = state.roster.available()
        # Otherwise the first client back from an outage would have the next round to itself.
        quorum = 1 if last else self._policy.needed(len(self.synced or names))
        place = partial(metrics_tree, state.roster.members)
        request = Request(name, round, names, quorum, place, patient=last or patient)
        if name == "sync":
            total = Update(contributors=tuple((yield from self._gathering.sync(request))))
        else:
            total = (yield from self._gathering.gather(request)).total
        self.synced = self._gathering.next_clients(total.contributors)
        clients = {client: total.clients.get(client, {}) for client in total.contributors if name != "sync"}
        if last and name != "sync":
            self._attendance.conclude(set(self.synced) - clients.keys())
        if trained and state.broadcast:
            state.site_bytes = state.traffic.sites(state.broadcast.site_bytes())
        traffic = {"bytes": state.traffic.clients(), "site_bytes": state.site_bytes}
        return Evaluation(self._figures(total), clients, traffic)

    def deliver(self) -> Steps[None]:
        """Wait until every client has the global model."""
        self._gathering.dismiss()
        yield Delivery(self._state)
        yield from self._gathering.finish()

    def _learn(self, phase: RoundPhase, ahead: float, warm: bool) -> dict[str, Any]:
        """Tell the strategy of a round's tree. Returns what the record says of it."""
        attempt, job, model = phase.attempt, self._state.roster.job, self._state.model
        assert job
        assert model
        notices, arrivals = (
            {n: at - phase.began for n, at in times.items()} for times in (attempt.notices, attempt.arrivals)
        )
        self._measure(attempt)
        self._strategy.tell(
            attempt.tree,
            phase.delay if warm else math.inf,
            notices if warm else {},
            failed=tuple(phase.failed),
            size=model.schema.size,
            job=job.trial,
            arrivals=arrivals if warm else {},
            downloads=self._downloads(attempt.tree.order),
            late=sorted(phase.late),
        )
        return {
            "parent": attempt.tree.parent,
            "attempts": phase.attempts,
            "sites": attempt.sites,
            "notices": {name: ahead + at for name, at in notices.items()},
            "arrivals": {name: ahead + at for name, at in arrivals.items()},
        }

    def _place(self, names: list[str], trainers_only: list[str]) -> Tree:
        sites = {name: self._state.roster.members[name].site for name in names}
        return self._strategy.ask(names, trainers_only, sites=sites, downloads=self._downloads(names))

    def _downloads(self, names: Iterable[str]) -> dict[str, float]:
        members = self._state.roster.members
        known = ((name, members[name].download) for name in names if name in members)
        return {name: seconds for name, seconds in known if seconds is not None}

    def _seeder(self, names: list[str], _: list[str]) -> Tree:
        return Tree({choose_seeder(self._state.roster, names, self._warn): None})

    def _measure(self, attempt: Attempt) -> None:
        """Note the bytes and the seconds of each upload."""
        state = self._state
        # A parent without `streaming` does not say, but all updates are of about one size.
        usual = max(attempt.bytes.values())
        for name, parent in attempt.tree.parent.items():
            size = attempt.bytes.get(name, usual)
            state.traffic.count(name, "up", size)
            if parent:
                state.traffic.count(parent, "down", size)
            elif site := attempt.sites.get(name):
                state.traffic.count_site(site, size)
            if member := state.roster.members.get(name):
                end = attempt.arrivals.get(name) or attempt.notices.get(parent or "", state.now)
                member.upload = max(0, end - attempt.notices.get(name, end))

    def _figures(self, total: Update) -> dict[str, Any]:
        for odd in total.odd_metrics:
            if odd.name in total.metrics:
                who, usual = ", ".join(odd.clients), kind_of(total.metrics[odd.name])
                self._warn(
                    f"metric {odd.name!r:.80} leaves out {who:.200}: there it is {kind_of(odd.metric)}, "
                    f"but at most clients {usual}"
                )
        return figures(total.metrics)
