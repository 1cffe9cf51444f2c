"""Reads one round's transfers: which end of each was the bottleneck, and how fast that end is.

A transfer only bounds its sender's and its receiver's costs from above. It is a reading of the one whose
belief makes that bound the likelier to be tight.
"""

import math
from dataclasses import dataclass, field

from sdflmq_pso.placement.pso.layout import Plan
from sdflmq_pso.placement.pso.pipeline import PipelineCosts

_STARVED = 0.25  # a sender that ends within this share of its last child's arrival was waiting for it
_BEYOND_QUEUE = 1.08  # how much longer than its host's queue a transfer must last to be the sender's doing
_COORDINATOR_DOUBT = 1.0  # the log odds against its link, which is mostly far faster than any client's

Belief = tuple[list[float], list[float]]
"""For each client, the mean and the variance of the logarithm of its next reading."""


@dataclass
class Bounds:
    """Logarithms of seconds, by client. Those in `tight` are readings, and the others upper bounds."""

    value: dict[int, float] = field(default_factory=dict)
    tight: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class _Transfer:
    sender: int
    start: float
    end: float
    starved: bool
    timed: bool
    """Otherwise `end` is only when the host had all of its children's updates."""


class Transfers:
    """`notices` has every client's, and the round's delay as the coordinator's."""

    def __init__(
        self,
        plan: Plan,
        notices: list[float],
        arrivals: dict[int, float],
        costs: PipelineCosts,
        receive: Belief,
        send: Belief,
    ) -> None:
        self.receive, self.send = Bounds(), Bounds()
        self.latencies: list[float] = []
        self.latency_bounds: list[float] = []
        self._receive, self._send, self._latency = receive, send, costs.latency
        self._jitter, self._coordinator = 0.004 * notices[-1], len(notices) - 1
        begins, hosts = notices.copy(), {host for host, _ in plan}
        for host, children in reversed(plan):
            transfers = []
            for child in children:
                start = begins[child] if costs.pipelines[host] else notices[child]
                end = arrivals.get(child, notices[host])
                waited, tail = notices[child] - start, end - notices[child]
                starved = waited > 0 and tail < _STARVED * (end - start)
                if child in hosts and child in arrivals and waited > max(tail / 2, 0):
                    latency = max(tail - costs.hop(child, host) + costs.latency, 0.0)
                    (self.latencies if starved else self.latency_bounds).append(latency)
                transfers.append(_Transfer(child, start, end, starved, child in arrivals))
            self._blame(host, transfers)
            if costs.pipelines[host]:
                first_chunks = max(one.start + costs.hop(one.sender, host) for one in transfers)
                begins[host] = min(max(first_chunks, costs.train[host]), notices[host])

    def _blame(self, host: int, transfers: list[_Transfer]) -> None:
        for one in transfers:
            self.send.value[one.sender] = math.log(self._net(one.end - one.start))

        def tightness(one: _Transfer) -> float:
            return (
                math.inf if one.starved else _hazard(self.send.value[one.sender], self._send, one.sender, 6)
            )

        # So many whole updates crossed the host's downlink within each of these spans.
        by_start = sorted(transfers, key=lambda one: -one.start)
        by_end = sorted(transfers, key=lambda one: one.end)
        spans = [
            (self._net(by_end[-1].end - one.start) / i, by_end[-1].end) for i, one in enumerate(by_start, 1)
        ]
        spans += [(self._net(one.end - by_start[-1].start) / i, one.end) for i, one in enumerate(by_end, 1)]
        each, until = min(spans)
        self.receive.value[host] = math.log(each)
        rival = max((one for one in transfers if one.end == until), key=tightness)
        # What neither explains is laid on the aggregator, which unlike a sender can be replaced.
        doubt = _COORDINATOR_DOUBT if host == self._coordinator else 0
        if _hazard(math.log(each), self._receive, host, 2.5) - doubt > tightness(rival):
            self.receive.tight.add(host)
        else:
            each = min(each, math.exp(self._receive[0][host]))
            if not rival.starved:
                self.send.tight.add(rival.sender)
        queue = _BEYOND_QUEUE * each * len(transfers)
        self.send.tight.update(
            one.sender
            for one in transfers
            if one.timed and not one.starved and self._net(one.end - one.start) > queue
        )

    def _net(self, seconds: float) -> float:
        return max(seconds - self._latency, seconds / 2, self._jitter)


def _hazard(bound: float, belief: Belief, who: int, most: float) -> float:
    """The logarithm of how likely a cost is to be at `bound`, given that it is no higher.

    The bound is taken to stand at `most` so many deviations above the belief.
    """
    deviation = math.sqrt(belief[1][who])
    score = min(max((bound - belief[0][who]) / deviation, -6), most)
    return -(score**2) / 2 - math.log(deviation * math.erfc(-score / math.sqrt(2)))
