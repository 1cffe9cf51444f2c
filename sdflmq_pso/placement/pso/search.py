"""The swarm's search for a fast tree, and the tree that a particle stands for."""

import math
from collections.abc import Callable, Collection, Sequence
from heapq import heappop, heappush

import numpy as np

from sdflmq_pso.placement.context import Context
from sdflmq_pso.placement.pso.costs import Costs, Plan
from sdflmq_pso.swarm.swarm import Floats, Swarm

_WORTH_A_SEARCH = 0.2  # seconds; a whole search takes about a tenth of this, while every client waits

# A particle has the same genes whatever the fleet, so the best one outlives joins and leaves.
_TOP = 8
_RANK = slice(0, _TOP)  # moves each of the best receivers by so many places in the queue for slots
# The best receiver takes clients ** FAN_IN children, and each other as many as it can in the same time.
# There are context.roots ** ROOTS roots, and exp(SPARE) times as many aggregators as that takes.
# TRAIN and SEND weigh those costs in the queue for slots.
_FAN_IN, _ROOTS, _SPARE, _TRAIN, _SEND = range(_TOP, _TOP + 5)
_LOW = np.array([-3.0] * _TOP + [0.0, 0.0, -0.7, 0.0, 0.0])
_HIGH = np.array([3.0] * _TOP + [1.0, 1.0, 1.0, 1.0, 1.0])
PLAIN_GENES = np.zeros(_LOW.size)

_Children = dict[int, list[int]]


class Search:
    """Only `holders` get slots, and `levels` fixes the shape if it is given."""

    def __init__(
        self, context: Context, costs: Costs, holders: Collection[str], levels: Sequence[int] | None
    ) -> None:
        self.context, self.costs, self.levels = context, costs, levels
        self._clients = self._coordinator = len(context.names)
        self._eligible = np.flatnonzero([name in holders for name in context.names])
        self._columns = np.array([costs.train, costs.receive, costs.send])[:, self._eligible]
        self._latest_first = sorted(range(self._clients), key=lambda i: -costs.train[i] - costs.send[i])

    def run(self, cost: Callable[[Plan], float], genes: Floats, delay: float) -> tuple[Plan, Floats]:
        """The best plan that a swarm finds from `genes` and from regular shapes, with that plan's genes.

        It does like work for any fleet, and less when a round's `delay` is brief: small searches add up.
        """
        clients, rng = self._clients, self.context.rng
        evaluations = max(round(min(delay / _WORTH_A_SEARCH, 1) * min(9000 // clients, 120)), 15)
        particles = max(5, round(math.sqrt(1.5 * evaluations)))
        # Most changes to a good tree harm it, so each particle differs from `genes` in a few places.
        redrawn = rng.random((particles, genes.size)) < rng.uniform(0.05, 0.5, (particles, 1))
        start = genes + redrawn * rng.normal(0, 0.25, redrawn.shape) * (_HIGH - _LOW)
        start[0] = genes
        if self.levels:
            start[1] = PLAIN_GENES
        else:
            # Fan-ins are whole numbers, which a swarm in a continuous box seldom lands on by itself.
            widths = sorted({1, 2, 3, *(round(clients ** (k / 5)) for k in range(2, 6))})
            regular = np.zeros((len(widths) + 1, genes.size))
            regular[:, _FAN_IN] = np.log([*widths, 2]) / math.log(clients)
            regular[:, _ROOTS] = [*[1] * len(widths), rng.random()]
            if self.context.roots == clients:
                regular[1:, _ROOTS] = rng.random(len(widths))
            start = np.r_[regular, start[: max(2, particles - len(regular))]]
        swarm = Swarm(_LOW, _HIGH, len(start), inertia=0.6, start=start, seed=int(rng.integers(2**32)))
        for _ in range(evaluations):
            swarm.tell(cost(self.build(swarm.ask())))
        return self.build(swarm.best_position), swarm.best_position

    def build(self, genes: Floats) -> Plan:
        ranked, roots = self._rank(genes), round(self.context.roots ** float(genes[_ROOTS]))
        if self.levels:
            children = self._layers(ranked, self.levels)
            hosts = list(children)[-self.levels[-1] :]
        else:
            children = self._slots(ranked, roots, genes)
            hosts = list(children)[len(children[self._coordinator]) == roots :]
        self._deal(children, hosts, roots)
        return [(host, below) for host, below in children.items() if below]

    def _rank(self, genes: Floats) -> list[int]:
        train, receive, send = self._columns
        order = np.argsort(receive + (genes[_TRAIN] * train + genes[_SEND] * send) / 2, kind="stable")
        top = order[:_TOP]
        order[:_TOP] = top[np.argsort(np.arange(top.size) + genes[_RANK][: top.size])]
        ranked: list[int] = self._eligible[order].tolist()
        return ranked

    def _layers(self, ranked: list[int], levels: Sequence[int]) -> _Children:
        """The slots of a given shape. The best holders of a level get the worst of the next."""
        above, start = [self._coordinator], 0
        children: _Children = {self._coordinator: []}
        for size in levels:
            level = ranked[start : start + size]
            for i, holder in enumerate(level):
                children[above[(size - 1 - i) * len(above) // size]].append(holder)
                children[holder] = []
            above, start = level, start + size
        return children

    def _slots(self, ranked: list[int], roots: int, genes: Floats) -> _Children:
        """The shallowest slots in which no aggregator receives for longer than the particle allows."""
        receive, hosts, room = self.costs.receive, [self._coordinator], [roots]
        allowed, unplaced = receive[ranked[0]] * self._clients ** float(genes[_FAN_IN]), self._clients - roots
        needed = 0
        for holder in ranked:
            needed += unplaced > 0
            room.append(max(1, round(allowed / receive[holder])))
            unplaced -= room[-1]
        hosts += ranked[: math.ceil(needed * math.exp(genes[_SPARE]))]
        children: _Children = {}
        placed = 1
        for host, places in zip(hosts, room, strict=False):
            children[host] = hosts[placed : placed + places]
            placed += places
        return children

    def _deal(self, children: _Children, hosts: list[int], roots: int) -> None:
        """Give each trainer, the latest first, to the one of `hosts` through which it is done soonest."""
        costs, receive = self.costs, self.costs.receive
        trainers = [client for client in self._latest_first if client not in children]
        # A slot's tail is the time from its holder's last chunk to the end of the round.
        tails = {self._coordinator: 0.0}
        for host, below in children.items():
            tail = tails[host] + costs.batched * (len(below) + 1) * receive[host]
            tails.update((child, tail + costs.hop(child, host)) for child in below)
        if self.levels:
            for host in hosts:
                children[host].append(trainers.pop())
        idle = [(tails[h] + (len(children[h]) + 1 + costs.batched) * receive[h], h) for h in hosts]
        idle.sort(reverse=True)
        busy: list[tuple[float, int]] = []
        for trainer in trainers:
            # A batch cannot start before its latest trainer is in, which is the first that it gets.
            wait = costs.batched * (costs.train[trainer] + costs.send[trainer])
            if idle and (not busy or idle[-1][0] + wait < busy[0][0]):
                end, host = idle.pop()
                end += wait
            else:
                end, host = heappop(busy)
            children[host].append(trainer)
            if host != self._coordinator or len(children[host]) < roots:
                heappush(busy, (end + receive[host], host))
