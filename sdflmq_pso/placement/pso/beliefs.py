"""What each client costs, read from whichever of a round's timings there are.

A client's download time is the first guess at how fast it receives and sends. Transfers correct that guess,
for the client and for the fleet: a download may be slow only because a broker or a site's link is shared.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sdflmq_pso.placement.context import Outcome
from sdflmq_pso.placement.pso.costs import Costs, Plan, plan_of
from sdflmq_pso.placement.pso.estimates import Estimates, Ints, Readings
from sdflmq_pso.placement.pso.transfers import Transfers
from sdflmq_pso.swarm.swarm import Floats

_NO_TIME = 1e-9  # seconds, so that a logarithm exists
_ALIKE = 0.25  # downloads whose logarithms deviate by less do not tell clients apart
_SAME_RATE = 0.2  # as a difference of logarithms
_REMEMBERED = 2000  # absent clients
_COORDINATOR = np.zeros(1, np.intp)


class Beliefs:
    """The costs of the clients seen lately, and the coordinator's cost of receiving one update."""

    def __init__(self) -> None:
        self.index: dict[str, int] = {}
        self.train = Estimates(spread=0.5)
        self.download = Estimates(spread=1.5)
        self.receive = Estimates(spread=0.4, slope=1.0, slope_deviation=0.3)
        self.send = Estimates(spread=0.7, slope=1.0, slope_deviation=0.3)
        self.coordinator = Estimates(spread=1.5)
        self.coordinator.select(np.array([-1]))
        self.batched: bool | None = None  # see `Costs`; None until a client has aggregated
        self.delay = 0.0  # of the last round
        self._latency = 0.0
        self._workload: list[float] = []

    @property
    def trains(self) -> bool:
        """Whether training takes a part of the round that matters."""
        return math.exp(self.train.mean.mean()) > 0.05 * self.delay

    def same_job(self, outcome: Outcome) -> bool:
        return self._workload == [outcome.size, outcome.job]

    def may_share_a_bottleneck(self, outcome: Outcome) -> bool:
        """Whether the round waited for its aggregators, although their own links do not explain it."""
        hosts = [self.index[name] for name in outcome.tree.aggregators if name in outcome.downloads]
        waited = max(outcome.notices.get(root, 0) for root in outcome.tree.roots) >= 0.8 * outcome.delay
        if self.batched or not hosts or not waited:
            return False
        outrun = np.median(self.download.mean[hosts] - self.receive.mean[hosts])
        return bool(outrun > _ALIKE or np.median(self.send.mean - self.download.mean) > 2 * _ALIKE)

    def admit(self, names: Sequence[str], downloads: Mapping[str, float]) -> Ints:
        """The numbers of `names`, among which newcomers are judged by their `downloads`."""
        if new := [name for name in names if name not in self.index]:
            known = list(self.index)
            if len(known) + len(new) > len(names) + _REMEMBERED:
                present = set(names)
                gone = set([name for name in known if name not in present][: -_REMEMBERED // 2])
                known = [name for name in known if name not in gone]
            old = np.array([self.index.get(name, -1) for name in known + new], np.intp)
            self.index = {name: i for i, name in enumerate(known + new)}
            for estimates in self._of_clients():
                estimates.select(old)
            self._refresh()
            self._read(self.download, {name: downloads.get(name, 0) for name in new}, False)
            self._refresh()
        return np.array([self.index[name] for name in names], np.intp)

    def costs(self, names: Sequence[str], optimism: float = 0.0) -> Costs:
        """The costs of `names`, with receiving taken `optimism` standard deviations below its mean."""
        who = [self.index[name] for name in names]
        receive = np.maximum(self.receive.mean - optimism * np.sqrt(self.receive.variance), self._floors())
        return Costs(
            [*np.exp(self.train.mean[who]).tolist(), 0.0],
            np.exp(np.r_[receive[who], self.coordinator.mean]).tolist(),
            [*np.exp(self.send.mean[who]).tolist(), 0.0],
            self._latency,
            bool(self.batched),
        )

    def observe(self, outcome: Outcome) -> None:
        """Learn from a clean round."""
        tree, notices = outcome.tree, outcome.notices
        new_job = bool(self._workload) and not self.same_job(outcome)
        if new_job:
            for estimates in (self.download, self.receive, self.send, self.coordinator):
                estimates.shift(math.log(outcome.size / self._workload[0]))
        self.delay, self._workload = outcome.delay, [outcome.size, outcome.job]
        who = self.admit(tree.order, outcome.downloads)
        # How long after its last child's arrival each aggregator's notice came.
        lags = {
            host: notices[host] - max(outcome.arrivals[child] for child in tree.children[host])
            for host in tree.aggregators
            if host in notices and all(child in outcome.arrivals for child in tree.children[host])
        }
        at_once = max(0.003 * outcome.delay, 0.005)
        if tree.aggregators and self.batched is not False:
            # One round in which aggregators were done with their last arrival proves that they pipeline.
            batched = statistics.median_low(lags.values() or [math.inf]) > at_once
            if self.batched and not batched:
                for misread in (self.receive, self.send):
                    misread.select(np.full(len(self.index), -1))
            self.batched = batched
        # An aggregator that pipelines lags only while it is still training.
        training = [name for name, lag in lags.items() if lag > 5 * at_once and not self.batched]
        training += [name for name in notices if not tree.children[name]]
        self._read(self.train, {name: max(notices[name], _NO_TIME) for name in training}, new_job)
        self._read(self.download, outcome.downloads, new_job)
        self._refresh()
        self._read_transfers(outcome, who, new_job)
        self._refresh()

    def save(self) -> dict[str, Any]:
        return {
            "names": list(self.index),
            "estimates": [estimates.save() for estimates in self._of_clients()],
            "coordinator": self.coordinator.save(),
            "fleet": [self.batched, self._latency, self.delay, self._workload],
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.index = {name: i for i, name in enumerate(saved["names"])}
        for estimates, part in zip(self._of_clients(), saved["estimates"], strict=True):
            estimates.load(part, len(self.index))
        self.coordinator.load(saved["coordinator"], 1)
        self.batched, self._latency, self.delay, self._workload = saved["fleet"]
        if self.index:
            self._refresh()

    def _floors(self) -> Floats:
        """The least that receiving may cost each client, until a round as an aggregator shows otherwise.

        The quickest downloads go at the sender's pace, so those clients may be far faster than they seem.
        A plainly slower download was held up by its own client, which will take in an update no faster.
        """
        download = self.download
        quickest = download.mean.min(where=download.measured, initial=math.inf)
        held_up = download.measured & (download.mean > quickest + _ALIKE) & self.receive.untested
        return np.where(held_up & (not self.batched), download.mean, -math.inf)

    def _read(self, estimates: Estimates, seconds: Mapping[str, float], new_job: bool) -> None:
        """Take plain readings. A client whose own time jumps has probably changed in its transfers too."""
        names = [name for name, value in seconds.items() if value > 0]
        who = np.array([self.index[name] for name in names], np.intp)
        jumps = estimates.observe(who, np.log([seconds[name] for name in names]), np.zeros(who.size), new_job)
        if estimates is self.download or self.trains:
            self.receive.doubt(jumps**2)
            self.send.doubt(jumps**2)

    def _read_transfers(self, outcome: Outcome, who: Ints, new_job: bool) -> None:
        tree, names, coordinator = outcome.tree, outcome.tree.order, who.size
        costs, plan = self.costs(names), plan_of(tree, names)
        notices = [
            outcome.notices.get(
                name, costs.train[i] if self.batched and not tree.children[name] else math.nan
            )
            for i, name in enumerate(names)
        ]
        arrivals = {i: outcome.arrivals[name] for i, name in enumerate(names) if name in outcome.arrivals}
        spreads = [estimates.spread(who).tolist() for estimates in (self.train, self.receive, self.send)]
        spreads[1] += self.coordinator.spread(_COORDINATOR).tolist()
        seen = Transfers([*notices, outcome.delay], arrivals, costs, spreads)
        seen.read(plan)
        if seen.latencies:
            gain = 0.4 if self._latency and not new_job else 1
            self._latency += gain * (statistics.median_low(seen.latencies) - self._latency)
        elif seen.latency_bounds:
            self._latency = min(self._latency or math.inf, *seen.latency_bounds)
        self.coordinator.take(_COORDINATOR, seen.receive.pop(coordinator), new_job)
        # A host that receives just as fast as it downloads is at its link's rate, whatever else binds.
        links = np.where(self.download.measured, self.download.mean, math.inf)[who]
        for host, bound in list(seen.receive.at_most.items()):
            if abs(bound - links[host]) < _SAME_RATE:
                seen.receive.exact[host] = seen.receive.at_most.pop(host)
        from_delay = self.batched and not seen.receive.exact
        self.receive.take(
            who, _from_delay(outcome.delay, costs, plan) if from_delay else seen.receive, new_job
        )
        self.send.take(who, seen.send, new_job)

    def _of_clients(self) -> tuple[Estimates, ...]:
        return self.train, self.download, self.receive, self.send

    def _refresh(self) -> None:
        nothing = np.zeros(len(self.index))
        self.train.refresh(nothing, nothing, math.log(_NO_TIME))
        self.download.refresh(nothing, nothing, math.log(self.delay / 4))
        hint, variance = self.download.mean, self.download.variance * self.download.measured.any()
        usual = float(hint.mean())
        if self.trains and hint.std() < _ALIKE:
            hint, variance = hint + 0.7 * self.train.mean, variance + 0.5 * self.train.variance
        if self.batched:
            # Adding up a batch is the processor's work, which training tells more of than a download.
            processor = (self.train.mean, self.train.variance) if self.trains else (nothing, nothing)
            self.receive.refresh(*processor, math.log(self.delay / 10))
            self.send.refresh(hint, variance, math.log(_NO_TIME))
        else:
            self.receive.refresh(hint, variance, usual, anchor=1.5)
            self.send.refresh(hint, variance, usual, anchor=4)
        self.coordinator.refresh(nothing[:1], nothing[:1], usual - 2.5, anchor=1)


def _from_delay(delay: float, costs: Costs, plan: Plan) -> Readings:
    """The delay alone is a vague reading of every aggregator: each may have caused its surprise."""
    surprise, hosts = math.log(delay / costs.delay(plan)), [host for host, _ in plan[1:]]
    exact = {host: math.log(costs.receive[host]) + surprise for host in hosts}
    return Readings(exact, blur=dict.fromkeys(hosts, 0.5 * (len(hosts) - 1)))
