"""From believed costs to a tree: how long a tree would take, and the tree that a particle stands for.

Clients are numbers here, and the loops are plain Python, which beats NumPy on the small fleets that get
most evaluations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heapify, heapreplace

import numpy as np

from sdflmq_pso.swarm.swarm import Floats

Plan = list[tuple[int, list[int]]]
"""Each aggregator with its children, parents first."""

# The latest of several noisy times is later than the latest of their means. A norm of this power allows
# for about 4% of noise, and makes a tree with fewer close calls score better.
_POWER = 40

# A particle has the same genes whatever the fleet, so the best one outlives joins and leaves.
_TOP, _DEPTH = 12, 6
_RANK = slice(0, _TOP)  # moves each of the cheapest clients by so many places in the queue for slots
_APPETITE = slice(_TOP, 2 * _TOP)  # makes each of the first slots take so many children more
_GROWTH = slice(2 * _TOP, 2 * _TOP + _DEPTH)  # each level's slots over those of the level above, as a log
_LIFT = slice(2 * _TOP + _DEPTH, 2 * _TOP + 2 * _DEPTH)  # late trainers for each upper slot
_TRAIN, _SEND, _TILT = range(2 * _TOP + 2 * _DEPTH, 2 * _TOP + 2 * _DEPTH + 3)
LOW = np.array([-3.0] * _TOP + [-2.0] * _TOP + [-1.5] * _DEPTH + [-3.0] * _DEPTH + [-0.5, -1.0, -1.0])
HIGH = np.array([3.0] * _TOP + [2.0] * _TOP + [3.0] * _DEPTH + [6.0] * _DEPTH + [0.5, 1.0, 1.0])


def latest_of(ends: list[float]) -> float:
    latest = max(ends)
    return float(latest * sum([(end / latest) ** _POWER for end in ends]) ** (1 / _POWER))


def plain_genes(depth: int = 1, width: int = 1) -> Floats:
    """The particle that gives the slots of this shape to the cheapest clients, in order."""
    genes = np.zeros(LOW.size)
    genes[_GROWTH] = np.where(np.arange(_DEPTH) < depth - 1, np.log(width), -1.0)
    return genes


@dataclass(frozen=True)
class Costs:
    """Seconds for each client to train, to receive one update, and to send one."""

    train: list[float]
    receive: list[float]
    send: list[float]
    streams: bool
    """Whether an aggregator folds updates as they come, or waits for the last and then does equation 6."""

    def delay(self, plan: Plan) -> float:
        """The round's predicted delay."""
        train, receive, send = self.train, self.receive, self.send
        ready = train.copy()
        for host, children in reversed(plan):
            each, ends = receive[host], []
            if self.streams:
                queue = 0.0
                for child in sorted(children, key=ready.__getitem__, reverse=True):
                    queue += each
                    ends.append(ready[child] + (queue if queue > send[child] else send[child]))
                ends.append(train[host] + queue)
                work = 0.0
            else:
                ends = [ready[child] + send[child] for child in children]
                ends.append(train[host])
                work = each * len(ends)
            ready[host] = latest_of(ends) + work
        return ready[plan[0][0]] + send[plan[0][0]]


class Builder:
    """Turns particles into plans. Only `eligible` get slots, and `levels` fixes the shape if it is given."""

    def __init__(self, costs: Costs, eligible: Sequence[int], levels: Sequence[int] | None) -> None:
        self.costs, self._levels = costs, levels
        self._eligible = np.array(eligible)
        self._columns = np.array([costs.train, costs.receive, costs.send])[:, self._eligible]
        self._arrival = [train + send for train, send in zip(costs.train, costs.send, strict=True)]
        self._latest_first = sorted(range(len(costs.train)), key=self._arrival.__getitem__, reverse=True)

    def build(self, genes: Floats) -> Plan:
        levels = self._levels or self._free_levels(genes[_GROWTH])
        holders = self._rank(genes)[: sum(levels)]
        taken = set(holders)
        trainers = [client for client in self._latest_first if client not in taken]
        appetite = dict(zip(holders, genes[_APPETITE].tolist(), strict=False))
        lifts, tilt = genes[_LIFT].tolist(), 1 + float(genes[_TILT])
        receive, send = self.costs.receive, self.costs.send
        plan: Plan = []
        # A slot's tail is the time from its holder's notice to the end of the round.
        hosts, tails, start = holders[:1], {holders[0]: 0.0}, 1
        for depth, size in enumerate(levels[1:]):
            below = holders[start : start + size]
            guests = sorted(below, key=receive.__getitem__, reverse=True)
            if self._levels:
                loads = [size // len(hosts) + (i < size % len(hosts)) for i in range(len(hosts))]
            else:
                lifted = max(0, min(round(lifts[depth] * len(hosts)), len(trainers) - levels[-1]))
                guests, trainers = guests + trainers[:lifted], trainers[lifted:]
                loads = self._share(hosts, [tails[host] for host in hosts], len(guests), appetite)
            self._seat(hosts, loads, guests, tails, plan)
            for guest in below:
                tails[guest] += 0.0 if self.costs.streams else send[guest]
            hosts, start = below, start + size

        # The lowest hosts with most time to spare get the latest trainers, and so fewer of them.
        usual = len(trainers) / len(hosts)
        hosts = sorted(hosts, key=lambda host: tails[host] + usual * receive[host])
        tilt -= self.costs.streams
        bases = [tails[h] + tilt * self._arrival[trainers[int(i * usual)]] for i, h in enumerate(hosts)]
        self._seat(hosts, self._share(hosts, bases, len(trainers), appetite), trainers, tails, plan)
        return plan

    def _rank(self, genes: Floats) -> list[int]:
        train, receive, send = self._columns
        order = np.argsort(
            receive + 0.4 * (genes[_TRAIN] * train + (1 + genes[_SEND]) * send / 2), kind="stable"
        )
        top = order[:_TOP]
        order[:_TOP] = top[np.argsort(np.arange(top.size) + genes[_RANK][: top.size])]
        ranked: list[int] = self._eligible[order].tolist()
        return ranked

    def _free_levels(self, growth: Floats) -> list[int]:
        sizes, used = [1], 1
        for factor in np.exp(growth).tolist():
            size = min(
                round(sizes[-1] * factor), (len(self._arrival) - used) // 2, self._eligible.size - used
            )
            if size < sizes[-1]:
                break
            sizes.append(size)
            used += size
        return sizes

    def _share(
        self, hosts: list[int], bases: list[float], guests: int, appetite: dict[int, float]
    ) -> list[int]:
        """How many guests each host takes: one, and then each goes where it would be done soonest."""
        if len(hosts) == 1:
            return [guests]
        each = [self.costs.receive[host] for host in hosts]
        second = 2 if self.costs.streams else 3
        heap = [(bases[i] + (second - appetite.get(h, 0.0)) * each[i], i) for i, h in enumerate(hosts)]
        heapify(heap)
        loads = [1] * len(hosts)
        for _ in range(guests - len(hosts)):
            end, i = heap[0]
            loads[i] += 1
            heapreplace(heap, (end + each[i], i))
        return loads

    def _seat(
        self, hosts: list[int], loads: list[int], guests: list[int], tails: dict[int, float], plan: Plan
    ) -> None:
        """Give the first guests the seats with the shortest tails, and add the hosts to `plan`."""
        seats: list[tuple[float, int]] = []
        for host, load in zip(hosts, loads, strict=True):
            each, tail = self.costs.receive[host], tails[host]
            if self.costs.streams:
                seats += [(tail + behind * each, host) for behind in range(1, load + 1)]
            else:
                seats += [(tail + (load + 1) * each, host)] * load
        seats.sort()
        children: dict[int, list[int]] = {host: [] for host in hosts}
        for guest, (tail, host) in zip(guests, seats, strict=True):
            children[host].append(guest)
            tails[guest] = tail
        plan += children.items()
