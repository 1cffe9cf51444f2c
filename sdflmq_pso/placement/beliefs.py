"""What each client costs, read from the arrival times of notices.

A client has three costs: to train, to receive one child's part, and to send its own. A trainer's notice
gives the first. An aggregator's mixes all three, in a way that depends on whether it folds parts as they
come or waits for the last. Both accounts are kept, and the one that has predicted better is used.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflmq_pso.placement.estimates import Estimates, Ints
from sdflmq_pso.placement.layout import Costs
from sdflmq_pso.placement.strategy import Outcome
from sdflmq_pso.swarm.swarm import Floats

_NEVER = 1e-9  # seconds: stands for no time at all under a logarithm


@dataclass(frozen=True)
class _Gathering:
    """The aggregators of one round, and their children: grouped by aggregator, latest first."""

    hosts: Ints
    ends: Floats
    first: Ints  # where each host's children begin
    host_of: Ints  # for each child, its place in `hosts`
    children: Ints
    ready: Floats
    jitter: float

    @property
    def loads(self) -> Ints:
        return np.diff(self.first, append=self.children.size)

    def top(self, values: Floats) -> Ints:
        """For each host, which child has the highest value."""
        return np.lexsort((-values, self.host_of))[self.first]


class _Account:
    """The costs of receiving and sending, if aggregators work in one given way."""

    def __init__(self, streams: bool) -> None:
        self.streams = streams
        self.receive = Estimates(spread=0.7, slope=0.6)
        self.send = Estimates(spread=0.4, slope=1.0, slope_deviation=0.2)

    def observe(
        self, seen: _Gathering, train: Estimates, root: int, last_leg: float | None, new_job: bool
    ) -> tuple[Floats, bool]:
        """Learn from a round. Returns the beliefs' error for each host, and whether the round counted."""
        own = np.minimum(np.exp(train.mean[seen.hosts]), seen.ends)
        read = self._read_streamed if self.streams else self._read_batched
        predicted, received, (senders, *sent) = read(
            seen, own, own**2 * (train.variance[seen.hosts] + train.noise)
        )
        latest = seen.ready[seen.first] - seen.jitter
        error = np.log((predicted - latest) / np.maximum(seen.ends - latest, seen.jitter))
        if self.receive.observe(seen.hosts, *received, new_job) is None:
            return error, False
        if last_leg is not None:
            senders = np.append(senders, root)
            reading = math.log(max(last_leg, seen.jitter / 50)), 0.02, 1.0
            sent = [np.append(column, entry) for column, entry in zip(sent, reading, strict=True)]
        useful = sent[2] > 0.05
        self.send.observe(senders[useful], sent[0][useful], sent[1][useful], sent[2][useful], new_job)
        return error, True

    def _read_batched(self, seen: _Gathering, own: Floats, own_variance: Floats) -> Any:
        """The aggregator starts when its training and its last transfer end, then does equation 6's work."""
        sends = np.exp(self.send.mean[seen.children])
        last = seen.top(seen.ready + sends)
        sender, send, arrival = seen.children[last], sends[last], seen.ready[last] + sends[last]
        start = np.maximum(own, arrival)
        start_variance = np.where(
            own > arrival, own_variance, send**2 * (self.send.variance[sender] + self.send.noise)
        )
        expected = (seen.loads + 1) * np.exp(self.receive.mean[seen.hosts])
        work = np.maximum(
            seen.ends - start, np.maximum(0.25 * (seen.ends - seen.ready[seen.first]), seen.jitter)
        )
        blur = (start_variance + seen.jitter**2) / work**2
        received = np.log(work / (seen.loads + 1)), blur, np.ones(work.size)
        send_blur = expected**2 * (self.receive.variance[seen.hosts] + self.receive.noise) / send**2
        step = np.clip((seen.ends - start - expected) / send, -1.5, 1.5)
        return (
            start + expected,
            received,
            (sender, np.log(send) + step, send_blur, (own < arrival) & (send_blur < 2)),
        )

    def _read_streamed(self, seen: _Gathering, own: Floats, own_variance: Floats) -> Any:
        """The aggregator ends with the later of its own queue of work and its slowest child's sending.

        So its notice bounds both costs from above, and the reading is credited to whichever bound is
        likelier to be the tight one.
        """
        behind = np.arange(seen.children.size) - seen.first[seen.host_of] + 1
        room = np.maximum(seen.ends[seen.host_of] - seen.ready, seen.jitter)
        tightest = seen.top(-room / behind)
        by_queue = room[tightest] / behind[tightest]
        by_training = np.maximum(seen.ends - own, np.sqrt(own_variance) + seen.jitter) / seen.loads
        bound = np.log(np.minimum(by_queue, by_training))
        blur = np.where(
            by_training < by_queue,
            own_variance / (by_training * seen.loads) ** 2,
            (seen.jitter / room[tightest]) ** 2,
        )
        sends = np.exp(self.send.mean[seen.children])
        last = seen.top(seen.ready + sends)
        sender, send_bound = seen.children[last], np.log(room[last])
        send_blur = (seen.jitter / room[last]) ** 2
        receiving, _ = _tightness(self.receive, seen.hosts, bound, blur)
        sending, excess = _tightness(self.send, sender, send_bound, send_blur)
        # What neither explains is laid on the aggregator, which unlike a sender can be replaced.
        credit = np.where(excess > 2.5, 1, receiving / (receiving + sending))
        # A belief above its bound is wrong, whichever bound was tight.
        receive_credit = np.where(self.receive.mean[seen.hosts] > bound, 1, credit)
        send_credit = np.where(excess < 0, 1, 1 - credit)

        each = np.exp(self.receive.mean[seen.hosts])
        ends = seen.ready + np.maximum(sends, behind * each[seen.host_of])
        predicted = np.maximum(np.maximum.reduceat(ends, seen.first), own + seen.loads * each)
        return predicted, (bound, blur, receive_credit), (sender, send_bound, send_blur, send_credit)


def _tightness(estimates: Estimates, who: Ints, bound: Floats, blur: Floats) -> tuple[Floats, Floats]:
    """The density of a cost at `bound`, given that it is no higher, and the bound's standard score."""
    deviation = np.sqrt(estimates.variance[who] + estimates.noise + blur)
    score = (bound - estimates.mean[who]) / deviation
    near = np.clip(score, -1.5, 8)
    below = 1 / (1 + np.exp(-1.702 * near))  # the normal distribution function, within 0.01
    return np.exp(-(near**2) / 2) / (below * deviation), score


class Beliefs:
    """The costs of every client that has been seen, present or not."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.index: dict[str, int] = {}
        self.train = Estimates(spread=0.5)
        self._accounts = _Account(streams=True), _Account(streams=False)
        self._lead = 1.0  # how much better streaming has predicted; it is what our own clients do
        self._delay = 0.0
        self._workloads: list[list[float]] = [[], []]  # the size and job that training and transfers refer to

    @property
    def informed(self) -> bool:
        return self._delay > 0

    @property
    def trains(self) -> bool:
        """Whether training takes a part of the round that matters."""
        return self.informed and math.exp(self.train.mean.mean()) > 0.01 * self._delay

    @property
    def account(self) -> _Account:
        return self._accounts[self._lead < 0]

    def admit(self, names: Sequence[str]) -> Ints:
        """The numbers of `names`, among which newcomers get the fleet's typical costs."""
        if new := [name for name in names if name not in self.index]:
            self._renumber(self.names + new)
        return np.array([self.index[name] for name in names], np.intp)

    def forget(self, names: set[str]) -> None:
        self._renumber([name for name in self.names if name not in names])

    def costs(self, who: Ints, optimism: float = 0.0) -> Costs:
        """The costs of `who`, with receiving taken `optimism` standard deviations below its mean."""
        account = self.account
        receive = account.receive.mean - optimism * np.sqrt(account.receive.variance)
        columns = (np.exp(logs[who]).tolist() for logs in (self.train.mean, receive, account.send.mean))
        return Costs(next(columns), next(columns), next(columns), account.streams)

    def observe(self, outcome: Outcome) -> bool:
        """Learn from a clean round's notices. False if the round was a stall, and so left out."""
        tree = outcome.tree
        who = self.admit(tree.order)
        times = np.array([outcome.notices.get(name, math.nan) for name in tree.order])
        place = {name: i for i, name in enumerate(tree.order)}
        above = np.array([place.get(tree.parent[name] or "", 0) for name in tree.order], np.intp)[1:]
        leaf = np.bincount(above, minlength=who.size) == 0
        workload = [outcome.size, outcome.job]
        new_training, new_transfers = (bool(known) and known != workload for known in self._workloads)
        if new_transfers:
            for account in self._accounts:
                for estimates in (account.receive, account.send):
                    estimates.shift(math.log(outcome.size / self._workloads[1][0]))
        if not self.informed or new_training:
            self._delay = outcome.delay
        self._workloads = [workload, workload]

        counted = self._observe_training(who, times, leaf, new_training)
        self._refresh()
        if not counted:
            return False
        times = np.where(leaf & np.isnan(times), np.exp(self.train.mean[who]), times)
        last_leg = None if math.isnan(times[0]) else outcome.delay - times[0]
        times[0] = outcome.delay if last_leg is None else times[0]
        seen = _gather(who, times, above, 0.004 * outcome.delay)
        if seen.hosts.size:
            counted = self._observe_transfers(seen, int(who[0]), last_leg, new_transfers)
        if counted:
            self._delay = outcome.delay
        self._refresh()
        return counted

    def save(self) -> dict[str, Any]:
        return {
            "names": list(self.names),
            "estimates": [estimates.save() for estimates in self._estimates()],
            "lead": self._lead,
            "delay": self._delay,
            "workloads": self._workloads,
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.names = list(saved["names"])
        self.index = {name: i for i, name in enumerate(self.names)}
        self._lead, self._delay, self._workloads = saved["lead"], saved["delay"], saved["workloads"]
        for estimates, part in zip(self._estimates(), saved["estimates"], strict=True):
            estimates.load(part, len(self.names))
        self._refresh()

    def _observe_training(self, who: Ints, times: Floats, leaf: Any, new_job: bool) -> bool:
        timed = leaf & ~np.isnan(times)
        values = np.log(np.maximum(times[timed], _NEVER))
        jumps = self.train.observe(who[timed], values, np.zeros(values.size), np.ones(values.size), new_job)
        if jumps is None:
            return not self.trains
        if self.trains and jumps.any():
            # A machine whose training changed pace has probably changed in its other work too.
            for account in self._accounts:
                moved = account.receive.slope * jumps
                for estimates in (account.receive, account.send):
                    estimates.shift(moved)
                    estimates.doubt(moved**2 / 4)
        return True

    def _observe_transfers(self, seen: _Gathering, root: int, last_leg: float | None, new_job: bool) -> bool:
        spread = sum(a.receive.variance[seen.hosts] + a.receive.noise for a in self._accounts)
        (streamed, first), (batched, second) = (
            account.observe(seen, self.train, root, last_leg, new_job) for account in self._accounts
        )
        if first and second and not new_job:
            gain = np.log1p(batched**2 / spread) - np.log1p(streamed**2 / spread)
            self._lead = min(max(self._lead + float(gain.sum()), -20.0), 20.0)
        return second if self._lead < 0 else first

    def _estimates(self) -> list[Estimates]:
        return [self.train, *(e for account in self._accounts for e in (account.receive, account.send))]

    def _renumber(self, names: list[str]) -> None:
        old = np.array([self.index.get(name, -1) for name in names], np.intp)
        self.names, self.index = names, {name: i for i, name in enumerate(names)}
        for estimates in self._estimates():
            estimates.select(old)
        self._refresh()

    def _refresh(self) -> None:
        if not self.names:
            return
        nothing = np.zeros(len(self.names))
        self.train.refresh(nothing, nothing, math.log(_NEVER) if not self.train.measured.any() else 0.0)
        hint = (self.train.mean, self.train.variance) if self.trains else (nothing, nothing)
        typical = math.log((self._delay or 1.0) / 10)
        for account in self._accounts:
            account.receive.refresh(*hint, typical)
            account.send.refresh(account.receive.mean, account.receive.variance, typical - 2)


def _gather(who: Ints, times: Floats, above: Ints, jitter: float) -> _Gathering:
    """Group a round by aggregator, leaving out those whose own notice or a child's is missing."""
    complete = ~np.isnan(times + np.bincount(above, times[1:], who.size))
    children = np.flatnonzero(complete[above]) + 1
    children = children[np.lexsort((-times[children], above[children - 1]))]
    hosts, first, host_of = np.unique(above[children - 1], return_index=True, return_inverse=True)
    ends = np.maximum(times[hosts], jitter)
    return _Gathering(who[hosts], ends, first, host_of, who[children], times[children], jitter)
