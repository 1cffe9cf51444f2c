"""What each client costs in a pipelined tree, read from its downloads, notices and arrivals.

A client's download time is the first guess at how fast it receives and sends. Transfers correct that guess,
for the client and for the fleet: a download may be slow only because a broker or a site's link is shared.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sdflmq_pso.placement.pso.estimates import Estimates, Ints
from sdflmq_pso.placement.pso.layout import Plan
from sdflmq_pso.placement.pso.pipeline import PipelineCosts
from sdflmq_pso.placement.pso.transfers import Belief, Bounds, Transfers
from sdflmq_pso.placement.strategy import Outcome
from sdflmq_pso.placement.tree import Tree

_NO_TIME = 1e-9  # seconds, so that a logarithm exists
_ALIKE = 0.25  # downloads whose logarithms deviate by less do not tell clients apart
_SAME_RATE = 0.2  # as a difference of logarithms
_FADING = 0.002  # the variance that a reading gains in a round without another, so that it is tested again
_REMEMBERED = 2000  # absent clients
_COORDINATOR = np.zeros(1, np.intp)


class LinkBeliefs:
    """The costs of the clients seen lately, and the coordinator's cost of receiving one update."""

    def __init__(self) -> None:
        self.index: dict[str, int] = {}
        self.train = Estimates(spread=0.5)
        self.download = Estimates(spread=1.5)
        self.receive = Estimates(spread=0.4, slope=1.0, slope_deviation=0.3)
        self.send = Estimates(spread=0.7, slope=1.0, slope_deviation=0.3)
        self.coordinator = Estimates(spread=1.5)
        self.coordinator.select(np.array([-1]))
        self._pipelines: dict[str, bool] = {}  # of those that have aggregated
        self._latency = 0.0
        self._delay = 0.0
        self._workload: list[float] = []

    @property
    def informed(self) -> bool:
        return self._delay > 0

    @property
    def trains(self) -> bool:
        """Whether training takes a part of the round that matters."""
        return math.exp(self.train.mean.mean()) > 0.05 * self._delay

    def same_job(self, outcome: Outcome) -> bool:
        return self._workload == [outcome.size, outcome.job]

    def may_share_a_bottleneck(self, outcome: Outcome) -> bool:
        """Whether the round waited for its aggregators, although their own links do not explain it."""
        tree = outcome.tree
        hosts = [self.index[name] for name in tree.aggregators if name in outcome.downloads]
        if not hosts or max(outcome.notices.get(root, 0) for root in tree.roots) < 0.8 * outcome.delay:
            return False
        outrun = np.median(self.download.mean[hosts] - self.receive.mean[hosts])
        return bool(outrun > _ALIKE or np.median(self.send.mean - self.download.mean) > 2 * _ALIKE)

    def admit(self, names: Sequence[str], downloads: Mapping[str, float]) -> Ints:
        """The numbers of `names`, among which newcomers are judged by their `downloads`."""
        new = [name for name in names if name not in self.index]
        if new:
            known = list(self.index)
            if len(known) + len(new) > len(names) + _REMEMBERED:
                present = set(names)
                gone = set([name for name in known if name not in present][: -_REMEMBERED // 2])
                known = [name for name in known if name not in gone]
                self._pipelines = {name: does for name, does in self._pipelines.items() if name not in gone}
            old = np.array([self.index.get(name, -1) for name in known + new], np.intp)
            self.index = {name: i for i, name in enumerate(known + new)}
            for estimates in self._of_clients():
                estimates.select(old)
            self._refresh()
            self._read(self.download, {name: downloads.get(name, 0) for name in new}, False)
            self._refresh()
        return np.array([self.index[name] for name in names], np.intp)

    def costs(self, names: Sequence[str], optimism: float = 0.0) -> PipelineCosts:
        """The costs of `names`, with receiving taken `optimism` standard deviations below its mean."""
        who = [self.index[name] for name in names]
        receive = self.receive.mean - optimism * np.sqrt(self.receive.variance)
        usually = 2 * sum(self._pipelines.values()) >= len(self._pipelines)
        return PipelineCosts(
            [*np.exp(self.train.mean[who]).tolist(), 0.0],
            np.exp(np.r_[receive[who], self.coordinator.mean]).tolist(),
            [*np.exp(self.send.mean[who]).tolist(), 0.0],
            [*(self._pipelines.get(name, usually) for name in names), True],
            self._latency,
        )

    def observe(self, outcome: Outcome) -> None:
        """Learn from a clean round."""
        tree, names = outcome.tree, outcome.tree.order
        new_job = self.informed and not self.same_job(outcome)
        if new_job:
            for estimates in (self.download, self.receive, self.send, self.coordinator):
                estimates.shift(math.log(outcome.size / self._workload[0]))
        self._delay, self._workload = outcome.delay, [outcome.size, outcome.job]
        who = self.admit(names, outcome.downloads)
        trainers = {name: max(t, _NO_TIME) for name, t in outcome.notices.items() if not tree.children[name]}
        self._read(self.train, trainers, new_job)
        self._read(self.download, outcome.downloads, new_job)
        self._refresh()
        for host in tree.aggregators:
            self._pipelines[host] = any(child in outcome.arrivals for child in tree.children[host])

        costs, plan = self.costs(names), plan_of(tree, names)
        notices = [*(outcome.notices.get(name, math.nan) for name in names), outcome.delay]
        arrivals = {i: outcome.arrivals[name] for i, name in enumerate(names) if name in outcome.arrivals}
        # A lost notice spoils the readings of its sender and of its sender's host.
        plan = [
            (host, below) for host, below in plan if not math.isnan(sum(notices[i] for i in (host, *below)))
        ]
        receive = _belief((self.receive, who), (self.coordinator, _COORDINATOR))
        seen = Transfers(plan, notices, arrivals, costs, receive, _belief((self.send, who)))
        if seen.latencies:
            gain = 0.4 if self._latency and not new_job else 1
            self._latency += gain * (statistics.median_low(seen.latencies) - self._latency)
        elif seen.latency_bounds:
            self._latency = min(self._latency or math.inf, *seen.latency_bounds)
        hub = len(names)
        # A host that receives just as fast as it downloads is at its link's rate, whatever else binds.
        links = np.where(self.download.measured, self.download.mean, math.inf)[who]
        seen.receive.tight.update(
            host
            for host, bound in seen.receive.value.items()
            if host < hub and abs(bound - links[host]) < _SAME_RATE
        )
        if hub in seen.receive.value:
            at_hub = Bounds({0: seen.receive.value.pop(hub)}, {0} if hub in seen.receive.tight else set())
            _take(self.coordinator, _COORDINATOR, at_hub, new_job)
        _take(self.receive, who, seen.receive, new_job)
        _take(self.send, who, seen.send, new_job)
        self._refresh()

    def save(self) -> dict[str, Any]:
        return {
            "names": list(self.index),
            "estimates": [estimates.save() for estimates in self._of_clients()],
            "coordinator": self.coordinator.save(),
            "pipelines": dict(self._pipelines),
            "round": [self._latency, self._delay, self._workload],
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.index = {name: i for i, name in enumerate(saved["names"])}
        for estimates, part in zip(self._of_clients(), saved["estimates"], strict=True):
            estimates.load(part, len(self.index))
        self.coordinator.load(saved["coordinator"], 1)
        self._pipelines = dict(saved["pipelines"])
        self._latency, self._delay, self._workload = saved["round"]
        self._refresh()

    def _read(self, estimates: Estimates, seconds: Mapping[str, float], new_job: bool) -> None:
        """Take plain readings. A client whose own time jumps has probably changed in its transfers too."""
        names = [name for name, value in seconds.items() if value > 0]
        who = np.array([self.index[name] for name in names], np.intp)
        jumps = estimates.observe(who, np.log([seconds[name] for name in names]), np.zeros(who.size), new_job)
        if jumps is not None and (estimates is self.download or self.trains):
            self.receive.doubt(jumps**2)
            self.send.doubt(jumps**2)

    def _of_clients(self) -> tuple[Estimates, ...]:
        return self.train, self.download, self.receive, self.send

    def _refresh(self) -> None:
        nothing = np.zeros(len(self.index))
        self.train.refresh(nothing, nothing, math.log(_NO_TIME))
        self.download.refresh(nothing, nothing, math.log(self._delay / 4))
        hint, variance = self.download.mean, self.download.variance * self.download.measured.any()
        usual = float(hint.mean())
        if self.trains and hint.std() < _ALIKE:
            hint, variance = hint + 0.7 * self.train.mean, variance + 0.5 * self.train.variance
        self.receive.refresh(hint, variance, usual, anchor=1.5)
        self.send.refresh(hint, variance, usual, anchor=4)
        self.coordinator.refresh(nothing[:1], nothing[:1], usual - 2.5, anchor=1)


def plan_of(tree: Tree, names: Sequence[str]) -> Plan:
    number = {name: i for i, name in enumerate(names)}
    hosts = [(number[host], [number[child] for child in tree.children[host]]) for host in tree.aggregators]
    return [(len(names), [number[root] for root in tree.roots]), *hosts]


def _belief(*parts: tuple[Estimates, Ints]) -> Belief:
    means = np.concatenate([estimates.mean[who] for estimates, who in parts])
    return means.tolist(), np.concatenate([estimates.spread(who) for estimates, who in parts]).tolist()


def _take(estimates: Estimates, who: Ints, bounds: Bounds, new_job: bool) -> None:
    clients, values = who[list(bounds.value)], np.array(list(bounds.value.values()))
    tight, exact = np.array([i in bounds.tight for i in bounds.value], bool), np.zeros(values.size)
    fading = np.full(estimates.mean.size, _FADING)
    fading[clients[tight]] = 0
    estimates.doubt(fading)
    estimates.observe(clients[tight], values[tight], exact[tight], new_job)
    estimates.cap(clients[~tight], values[~tight], exact[~tight])
