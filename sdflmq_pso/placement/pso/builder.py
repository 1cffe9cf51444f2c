"""The tree that a particle stands for. Its genes are the same in any fleet, so they outlive joins."""

import math
from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from sdflmq_pso.placement.pso.costs import Costs, Plan
from sdflmq_pso.swarm.swarm import Floats

_TOP = 8
_RANK = slice(0, _TOP)  # moves each of the best receivers by so many places in the queue for slots
# The best receiver takes clients ** FAN_IN children, and each other as many as it can in the same time.
# There are most_roots ** ROOTS roots, and exp(SPARE) times as many aggregators as that takes.
# TRAIN and SEND weigh those costs in the queue for slots.
FAN_IN, ROOTS, _SPARE, _TRAIN, _SEND = range(_TOP, _TOP + 5)
LOW = np.array([-3.0] * _TOP + [0.0, 0.0, -0.7, 0.0, 0.0])
HIGH = np.array([3.0] * _TOP + [1.0, 1.0, 1.0, 1.0, 1.0])

_Children = dict[int, list[int]]


class Builder:
    """Turns particles into plans. Only `eligible` get slots, and `levels` fixes the shape if it is given."""

    def __init__(
        self, costs: Costs, eligible: Sequence[int], levels: Sequence[int] | None, most_roots: int
    ) -> None:
        self.costs, self._levels, self._most_roots = costs, levels, most_roots
        self._clients = self._coordinator = len(costs.train) - 1
        self.eligible = np.array(eligible)
        self._columns = np.array([costs.train, costs.receive, costs.send])[:, self.eligible]
        self._latest_first = sorted(range(self._clients), key=lambda i: -costs.train[i] - costs.send[i])

    def build(self, genes: Floats) -> Plan:
        ranked, roots = self._rank(genes), round(self._most_roots ** float(genes[ROOTS]))
        children = self._layers(ranked, self._levels) if self._levels else self._slots(ranked, roots, genes)
        if self._levels:
            hosts = list(children)[-self._levels[-1] :]
        else:
            hosts = list(children)[len(children[self._coordinator]) == roots :]
        self._deal(children, hosts, roots)
        return [(host, below) for host, below in children.items() if below]

    def _rank(self, genes: Floats) -> list[int]:
        train, receive, send = self._columns
        order = np.argsort(receive + (genes[_TRAIN] * train + genes[_SEND] * send) / 2, kind="stable")
        top = order[:_TOP]
        order[:_TOP] = top[np.argsort(np.arange(top.size) + genes[_RANK][: top.size])]
        ranked: list[int] = self.eligible[order].tolist()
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
        allowed, unplaced = receive[ranked[0]] * self._clients ** float(genes[FAN_IN]), self._clients - roots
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
        if self._levels:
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
