"""Reads one round's transfers: which end of each was the bottleneck, and how fast that end is.

A transfer only bounds its sender's and its receiver's costs from above. It is a reading of the one whose
belief makes that bound the likelier to be tight.
"""

import math
from typing import NamedTuple

from sdflmq_pso.placement.pso.costs import Costs, Plan
from sdflmq_pso.placement.pso.estimates import Readings

_STARVED = 0.25  # a sender that ends within this share of its last child's arrival was waiting for it
_BEYOND_QUEUE = 1.08  # how much longer than its host's queue a transfer must last to be the sender's doing
_COORDINATOR_DOUBT = 1.0  # the log odds against its link, which is mostly far faster than any client's


class _Transfer(NamedTuple):
    sender: int
    start: float
    end: float
    starved: bool
    timed: bool
    """False if the arrival is missing. `end` is then the host's notice."""


class Transfers:
    """`notices` ends with the round's delay, as the coordinator's. Each of `spreads` goes with a cost.

    A spread is the variance of the logarithm of a client's next reading.
    """

    def __init__(
        self, notices: list[float], arrivals: dict[int, float], costs: Costs, spreads: list[list[float]]
    ) -> None:
        self.receive, self.send = Readings(), Readings()
        self.latencies: list[float] = []
        self.latency_bounds: list[float] = []
        self._notices, self._arrivals, self._costs = notices, arrivals, costs
        self._train_spread, self._receive_spread, self._send_spread = spreads
        self._jitter, self._coordinator = 0.004 * notices[-1], len(notices) - 1

    def read(self, plan: Plan) -> None:
        notices, costs = self._notices, self._costs
        begins, hosts = notices.copy(), {host for host, _ in plan}
        for host, children in reversed(plan):
            # A lost notice spoils the readings of its sender and of its sender's host.
            if math.isnan(sum(notices[i] for i in (host, *children))):
                continue
            if costs.batched and host != self._coordinator:
                self._read_batch(host, children)
                continue
            transfers = []
            for child in children:
                start, end = begins[child], self._arrivals.get(child, notices[host])
                waited, tail = notices[child] - start, end - notices[child]
                starved = waited > 0 and tail < _STARVED * (end - start)
                if child in hosts and child in self._arrivals and waited > max(tail / 2, 0):
                    latency = max(tail - costs.hop(child, host) + costs.latency, 0.0)
                    (self.latencies if starved else self.latency_bounds).append(latency)
                transfers.append(_Transfer(child, start, end, starved, child in self._arrivals))
            self._blame(host, transfers)
            first_chunks = max(one.start + costs.hop(one.sender, host) for one in transfers)
            begins[host] = min(max(first_chunks, costs.train[host]), notices[host])

    def _read_batch(self, host: int, children: list[int]) -> None:
        """The host's work lies between its notice and the last arrival, or the end of its own training."""
        notices, train = self._notices, self._costs.train[host]
        for child in self._arrivals.keys() & children:
            self.send.exact[child] = math.log(self._net(self._arrivals[child] - notices[child]))
        earliest = max(self._arrivals.get(child, notices[child]) for child in children)
        likely = max(self._arrivals.get(c, notices[c] + self._costs.send[c]) for c in children)
        work = max(notices[host] - max(likely, train), (notices[host] - earliest) / 4, self._jitter / 10)
        self.receive.exact[host] = math.log(work / (len(children) + 1))
        deviation = math.sqrt(self._train_spread[host])
        unsure = min(train * math.exp(deviation), notices[host]) - max(earliest, train / math.exp(deviation))
        self.receive.blur[host] = ((max(unsure, 0) + likely - earliest) / 2 / work) ** 2

    def _blame(self, host: int, transfers: list[_Transfer]) -> None:
        costs, sent = self._costs, {one.sender: self._net(one.end - one.start) for one in transfers}

        def tightness(one: _Transfer) -> float:
            if one.starved:
                return math.inf
            return _hazard(sent[one.sender] / costs.send[one.sender], self._send_spread[one.sender], 6)

        # So many whole updates crossed the host's downlink within each of these spans.
        by_start = sorted(transfers, key=lambda one: -one.start)
        by_end = sorted(transfers, key=lambda one: one.end)
        spans = [
            (self._net(by_end[-1].end - one.start) / i, by_end[-1].end) for i, one in enumerate(by_start, 1)
        ]
        spans += [(self._net(one.end - by_start[-1].start) / i, one.end) for i, one in enumerate(by_end, 1)]
        each, until = min(spans)
        rival = max((one for one in transfers if one.end == until), key=tightness)
        # What neither explains is laid on the aggregator, which unlike a sender can be replaced.
        doubt = _COORDINATOR_DOUBT if host == self._coordinator else 0
        full = _hazard(each / costs.receive[host], self._receive_spread[host], 2.5) - doubt > tightness(rival)
        (self.receive.exact if full else self.receive.at_most)[host] = math.log(each)
        queue = _BEYOND_QUEUE * len(transfers) * (each if full else min(each, costs.receive[host]))
        for one in transfers:
            own_pace = (one is rival and not full) or (one.timed and sent[one.sender] > queue)
            readings = self.send.exact if own_pace and not one.starved else self.send.at_most
            readings[one.sender] = math.log(sent[one.sender])

    def _net(self, seconds: float) -> float:
        return max(seconds - self._costs.latency, seconds / 2, self._jitter)


def _hazard(ratio: float, variance: float, most: float) -> float:
    """The log of how likely a cost is to be at a bound, given that it is no higher.

    The bound is `ratio` times the belief, but is taken to stand at `most` so many deviations above it.
    """
    deviation = math.sqrt(variance)
    score = min(max(math.log(ratio) / deviation, -6), most)
    return -(score**2) / 2 - math.log(deviation * math.erfc(-score / math.sqrt(2)))
