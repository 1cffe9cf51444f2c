"""How long a tree would take, given what each client costs.

Clients are numbers here, and the coordinator is one more host, with the last number. The loops are plain
Python, which beats NumPy on the small fleets that get most evaluations.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sdflmq_pso.placement.tree import Tree

Plan = list[tuple[int, list[int]]]
"""Each host with its children: the coordinator first, and parents before their children."""

_CHUNKS = 64  # about how many an update is cut into
_UPKEEP = 0.03  # what a round is taken to lose if everyone aggregates: each slot costs memory and may fail
_CAUTION = 0.04  # of two trees that seem as fast, the one whose weakest aggregator is stronger wins
# The latest of several noisy times is later than the latest of their means. A norm of this power allows
# for about 4% of noise, and makes a tree with fewer close calls score better.
_POWER = 40


def plan_of(tree: Tree, names: Sequence[str]) -> Plan:
    number = {name: i for i, name in enumerate(names)}
    hosts = [(number[host], [number[child] for child in tree.children[host]]) for host in tree.aggregators]
    return [(len(names), [number[root] for root in tree.roots]), *hosts]


def tree_of(plan: Plan, names: Sequence[str]) -> Tree:
    hosts = [*names, None]
    return Tree.forest({names[child]: hosts[host] for host, children in plan for child in children})


@dataclass(frozen=True)
class Costs:
    """Seconds for each client to train, to receive one update, and to send one."""

    train: list[float]
    receive: list[float]
    send: list[float]
    latency: float
    batched: bool
    """True if aggregators start only after their last child (equation 6). Otherwise they pipeline."""

    def hop(self, child: int, host: int) -> float:
        """How long `child`'s last chunk takes to reach `host`. Without pipelining that is all of it."""
        if self.batched:
            return self.send[child]
        return self.latency + (self.send[child] + self.receive[host]) / _CHUNKS

    def delay(self, plan: Plan) -> float:
        """The round's predicted delay."""
        # When each client has the first chunk of its sum, and when the last.
        first, last, send = self.train.copy(), self.train.copy(), self.send
        for host, children in reversed(plan):
            each, queue, ends = self.receive[host], 0.0, [last[host]]
            if self.batched and host != plan[0][0]:
                ends += [last[child] + send[child] for child in children]
                first[host] = last[host] = _latest(ends) + each * len(ends)
                continue
            for child in sorted(children, key=first.__getitem__, reverse=True):
                # The host's downlink carries this update and all that begin later.
                queue += each
                start, hop = first[child], 0.0 if self.batched else self.hop(child, host)
                ends.append(max(start + queue, start + send[child], last[child]) + hop)
                if start + hop > first[host]:
                    first[host] = start + hop
            last[host] = _latest(ends)
        weakest = max([self.receive[host] for host, _ in plan[1:]], default=0.0)
        return last[-1] * (1 + _UPKEEP * (len(plan) - 1) / len(last)) + _CAUTION * weakest


def _latest(ends: list[float]) -> float:
    latest = max(ends) or 1.0
    return float(latest * sum([(end / latest) ** _POWER for end in ends]) ** (1 / _POWER))
