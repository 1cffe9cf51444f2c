"""Two models of what an aggregator's notice means, each with the costs that it implies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from sdflmq_pso.placement.pso.estimates import Estimates, Ints
from sdflmq_pso.swarm.swarm import Floats


@dataclass(frozen=True)
class Aggregators:
    """The aggregators of one round, and their children: grouped by aggregator, latest first."""

    hosts: Ints
    ends: Floats
    own: Floats  # when each host should have ended its own training
    own_variance: Floats
    first: Ints  # where each host's children begin
    host_of: Ints  # for each child, its place in `hosts`
    children: Ints
    ready: Floats
    jitter: float

    @property
    def loads(self) -> Ints:
        return np.diff(self.first, append=self.children.size)

    @property
    def behind(self) -> Ints:
        """For each child, how many updates reach its host no sooner than its own."""
        return np.arange(self.children.size) - self.first[self.host_of] + 1

    def top(self, values: Floats) -> Ints:
        """For each host, which child has the highest value."""
        return np.lexsort((-values, self.host_of))[self.first]


class CostModel(ABC):
    """The costs of receiving and sending, if aggregators work in one given way."""

    streams: bool

    def __init__(self) -> None:
        self.receive = Estimates(spread=0.7, slope=0.85, slope_deviation=0.4)
        self.send = Estimates(spread=0.6, slope=0.85, slope_deviation=0.4)

    @abstractmethod
    def predict(self, seen: Aggregators) -> Floats:
        """When each host's notice was expected, given its children's."""

    @abstractmethod
    def observe(self, seen: Aggregators, new_job: bool) -> bool:
        """Learn from a round. False if it was a stall."""

    def _arrivals(self, seen: Aggregators) -> Floats:
        return seen.ready + np.exp(self.send.mean[seen.children])


class Batched(CostModel):
    """An aggregator starts when its training and its last transfer end, then does equation 6's work."""

    streams = False

    def predict(self, seen: Aggregators) -> Floats:
        start = np.maximum(seen.own, np.maximum.reduceat(self._arrivals(seen), seen.first))
        return start + (seen.loads + 1) * np.exp(self.receive.mean[seen.hosts])

    def observe(self, seen: Aggregators, new_job: bool) -> bool:
        arrivals = self._arrivals(seen)
        last = seen.top(arrivals)
        sender, waited = seen.children[last], arrivals[last] > seen.own
        send, start = np.exp(self.send.mean[sender]), np.maximum(seen.own, arrivals[last])
        start_variance = np.where(waited, send**2 * self.send.spread(sender), seen.own_variance)
        expected = (seen.loads + 1) * np.exp(self.receive.mean[seen.hosts])
        send_blur = expected**2 * self.receive.spread(seen.hosts) / send**2
        sent = np.log(send) + np.clip((seen.ends - start - expected) / send, -1.5, 1.5)

        least = np.maximum((seen.ends - seen.ready[seen.first]) / 4, seen.jitter)
        work = np.maximum(seen.ends - start, least)
        blur = (start_variance + seen.jitter**2) / work**2
        if self.receive.observe(seen.hosts, np.log(work / (seen.loads + 1)), blur, new_job) is None:
            return False
        useful = waited & (send_blur < 2)
        self.send.observe(sender[useful], sent[useful], send_blur[useful], False)
        return True


class Streamed(CostModel):
    """An aggregator ends with the later of its own queue of work and its slowest child's sending.

    So a notice only bounds both costs from above. It is read as the aggregator's cost only when sending
    cannot explain it. Too low a belief earns more children and is soon put right, whereas too high a
    one would never be tested again.
    """

    streams = True

    def predict(self, seen: Aggregators) -> Floats:
        each = np.exp(self.receive.mean[seen.hosts])
        ends = np.maximum(self._arrivals(seen), seen.ready + seen.behind * each[seen.host_of])
        return np.maximum(np.maximum.reduceat(ends, seen.first), seen.own + seen.loads * each)

    def observe(self, seen: Aggregators, new_job: bool) -> bool:
        room = np.maximum(seen.ends[seen.host_of] - seen.ready, seen.jitter)
        send_bound, send_blur = np.log(room), (seen.jitter / room) ** 2
        tightest = seen.top(-room / seen.behind)
        by_queue = room[tightest] / seen.behind[tightest]
        after_training = np.maximum(seen.ends - seen.own, np.sqrt(seen.own_variance) + seen.jitter)
        bound = np.log(np.minimum(by_queue, after_training / seen.loads))
        blur = np.where(
            after_training / seen.loads < by_queue, seen.own_variance / after_training**2, send_blur[tightest]
        )

        # How many deviations each bound stands above its belief.
        over = (bound - self.receive.mean[seen.hosts]) / np.sqrt(self.receive.spread(seen.hosts) + blur)
        send_over = (send_bound - self.send.mean[seen.children]) / np.sqrt(
            self.send.spread(seen.children) + send_blur
        )
        last = seen.top(-send_over)
        margin = np.where(self.receive.measured[seen.hosts], over + 0.5, np.maximum(over + 0.5, 1.5))
        # What neither explains is laid on the aggregator, which unlike a sender can be replaced.
        read = send_over[last] > np.minimum(margin, 3.5)
        if self.receive.observe(seen.hosts[read], bound[read], blur[read], new_job) is None:
            return False
        self.receive.cap(seen.hosts[~read], bound[~read], blur[~read])
        sent = last[~read]
        self.send.cap(seen.children, send_bound, send_blur)
        self.send.observe(seen.children[sent], send_bound[sent], send_blur[sent], False)
        return True


def by_aggregator(who: Ints, times: Floats, above: Ints, train: Estimates, jitter: float) -> Aggregators:
    """Group a round by aggregator, leaving out those whose own notice or a child's is missing."""
    complete = ~np.isnan(times + np.bincount(above, times[1:], who.size))
    children = np.flatnonzero(complete[above]) + 1
    children = children[np.lexsort((-times[children], above[children - 1]))]
    hosts, first, host_of = np.unique(above[children - 1], return_index=True, return_inverse=True)
    ends = np.maximum(times[hosts], jitter)
    own = np.minimum(np.exp(train.mean[who[hosts]]), ends)
    own_variance = own**2 * train.spread(who[hosts])
    return Aggregators(
        who[hosts], ends, own, own_variance, first, host_of, who[children], times[children], jitter
    )
