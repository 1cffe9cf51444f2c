"""How long a pipelined tree would take, and the tree that a particle stands for.

Clients are numbers here, and the coordinator is one more host, with the last number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heapreplace

import numpy as np

from sdflmq_pso.placement.pso.layout import Plan, latest_of
from sdflmq_pso.swarm.swarm import Floats

CHUNKS = 64  # about how many an update is cut into
_UPKEEP = 0.03  # what a round is taken to lose if everyone aggregates: each slot costs memory and may fail

_TOP = 8
_RANK = slice(0, _TOP)  # moves each of the best receivers by so many places in the queue for slots
# The best receiver takes clients ** FAN_IN children, and each other as many as it can in the same time.
# There are most_roots ** ROOTS roots, and exp(SPARE) times as many aggregators as that takes.
FAN_IN, ROOTS, _SPARE, _TRAIN, _SEND = range(_TOP, _TOP + 5)
LOW = np.array([-3.0] * _TOP + [0.0, 0.0, -0.7, 0.0, 0.0])
HIGH = np.array([3.0] * _TOP + [1.0, 1.0, 1.0, 1.0, 1.0])


@dataclass(frozen=True)
class PipelineCosts:
    """Seconds for each client to train, to receive one update, and to send one."""

    train: list[float]
    receive: list[float]
    send: list[float]
    pipelines: list[bool]
    latency: float

    def hop(self, child: int, host: int) -> float:
        """How long a chunk takes from `child` to `host`."""
        return self.latency + (self.send[child] + self.receive[host]) / CHUNKS

    def delay(self, plan: Plan) -> float:
        """The round's predicted delay. The coordinator comes first in `plan`."""
        begins, whole, send = self.train.copy(), self.train.copy(), self.send
        for host, children in reversed(plan):
            each, queue, ends = self.receive[host], 0.0, [whole[host]]
            starts = begins if self.pipelines[host] else whole
            for child in sorted(children, key=starts.__getitem__, reverse=True):
                # The host's downlink carries this update and all that begin later.
                queue += each
                start, hop = starts[child], self.hop(child, host)
                ends.append(max(start + queue, start + send[child], whole[child]) + hop)
                if start + hop > begins[host]:
                    begins[host] = start + hop
            whole[host] = latest_of(ends)
            if not self.pipelines[host]:
                begins[host] = whole[host]
        return whole[-1] * (1 + _UPKEEP * (len(plan) - 1) / len(whole))


class PipelineBuilder:
    """Turns particles into plans. Only `eligible` get slots, and `levels` fixes the shape if it is given."""

    def __init__(
        self, costs: PipelineCosts, eligible: Sequence[int], levels: Sequence[int] | None, most_roots: int
    ) -> None:
        self.costs, self._levels, self._most_roots = costs, levels, most_roots
        self._clients = self._coordinator = len(costs.train) - 1
        self._eligible = np.array(eligible)
        self._columns = np.array([costs.train, costs.receive, costs.send])[:, self._eligible]
        self._latest_first = sorted(range(self._clients), key=lambda i: -costs.train[i] - costs.send[i])

    def build(self, genes: Floats) -> Plan:
        ranked, roots = self._rank(genes), round(self._most_roots ** float(genes[ROOTS]))
        children = self._layers(ranked, self._levels) if self._levels else self._slots(ranked, roots, genes)
        trainers = [client for client in self._latest_first if client not in children]
        # A slot's tail is the time from its holder's last chunk to the end of the round.
        tails = {self._coordinator: 0.0}
        for host, below in children.items():
            tails.update((child, tails[host] + self.costs.hop(child, host)) for child in below)
        if self._levels:
            hosts = list(children)[-self._levels[-1] :]
            for host in hosts:
                children[host].append(trainers.pop())
        else:
            hosts = list(children)[len(children[self._coordinator]) == roots :]
        receive = self.costs.receive
        seats = [(tails[host] + (len(children[host]) + 1) * receive[host], host) for host in hosts]
        heapify(seats)
        for trainer in trainers:
            end, host = seats[0]
            children[host].append(trainer)
            if host == self._coordinator and len(children[host]) == roots:
                heappop(seats)
            else:
                heapreplace(seats, (end + receive[host], host))
        return [(host, below) for host, below in children.items() if below]

    def _rank(self, genes: Floats) -> list[int]:
        train, receive, send = self._columns
        order = np.argsort(receive + (genes[_TRAIN] * train + genes[_SEND] * send) / 2, kind="stable")
        top = order[:_TOP]
        order[:_TOP] = top[np.argsort(np.arange(top.size) + genes[_RANK][: top.size])]
        ranked: list[int] = self._eligible[order].tolist()
        return ranked

    def _layers(self, ranked: list[int], levels: Sequence[int]) -> dict[int, list[int]]:
        """The slots of a given shape, each with the slots below it."""
        above, start = [self._coordinator], 0
        children: dict[int, list[int]] = {self._coordinator: []}
        for size in levels:
            level = ranked[start : start + size]
            for i, holder in enumerate(level):
                children[above[i % len(above)]].append(holder)
                children[holder] = []
            above, start = level, start + size
        return children

    def _slots(self, ranked: list[int], roots: int, genes: Floats) -> dict[int, list[int]]:
        """The shallowest slots in which no aggregator receives for longer than the particle allows."""
        receive, hosts, room = self.costs.receive, [self._coordinator], [roots]
        allowed, unseated = receive[ranked[0]] * self._clients ** float(genes[FAN_IN]), self._clients - roots
        needed = 0
        for holder in ranked:
            needed += unseated > 0
            room.append(max(1, round(allowed / receive[holder])))
            unseated -= room[-1]
        hosts += ranked[: math.ceil(needed * math.exp(genes[_SPARE]))]
        children: dict[int, list[int]] = {}
        seated = 1
        for host, seats in zip(hosts, room, strict=False):
            children[host] = hosts[seated : seated + seats]
            seated += seats
        return children
