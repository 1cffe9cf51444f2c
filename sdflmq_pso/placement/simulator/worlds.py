"""Simulated fleets: how long a tree takes when every client's true speed is known."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from sdflmq_pso.placement.tree import Tree

MODEL = 5.0  # the paper's mdatasize
_SWAPPING = 4.0  # how much slower an aggregator is when its updates do not fit in its memory


@dataclass
class Machine:
    speed: float
    """The paper's pspeed."""
    data: float = 1.0
    """Its training work, against the usual."""
    link: float = 1.0
    """Its bandwidth, in models a second."""
    memory: float = np.inf
    """The paper's memcap."""
    up: float = np.inf
    """With `down`, its Mbit/s in the world of links."""
    down: float = np.inf
    site: str | None = None

    def work(self, children: int) -> float:
        """Equation 6."""
        held = MODEL * (1 + children)
        return held / self.speed * (_SWAPPING if held > self.memory else 1.0)


Fleet = dict[str, Machine]


@dataclass(frozen=True)
class Timings:
    """What the coordinator sees of a round: see `Outcome`."""

    delay: float
    notices: dict[str, float]
    arrivals: dict[str, float]


class World(ABC):
    @abstractmethod
    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> tuple[float, dict[str, float]]:
        """The delay and the notices of a round. `noise` has a factor for each of `tree.order`."""

    def timings(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> Timings:
        """What `play` gives, and the arrivals in a world that has them."""
        return Timings(*self.play(tree, fleet, noise), {})

    def downloads(self, fleet: Fleet) -> dict[str, float]:
        """Seconds for the global model to reach each client, in a world where that takes time."""
        return {}

    def bound(self, fleet: Fleet) -> float | None:
        """A delay that no tree can beat, in a world where fastest-first placement is no yardstick."""
        return None

    def slow_the_fastest(self, fleet: Fleet) -> None:
        by_speed = sorted(fleet.values(), key=lambda machine: machine.speed)
        by_speed[-1].speed = 0.9 * by_speed[0].speed


class Levels(World):
    """The paper's model: the slowest aggregator of each level, summed (equation 7). No notices."""

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> tuple[float, dict[str, float]]:
        delay, level = 0.0, list(tree.roots)
        while level:
            delay += max(fleet[name].work(len(tree.children[name])) for name in level)
            level = [kid for name in level for kid in tree.children[name] if tree.children[kid]]
        return delay, {}


class Path(World):
    """An aggregator starts when its last child ends. Training and sending take no time."""

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> tuple[float, dict[str, float]]:
        ends = dict.fromkeys(tree.order, 0.0)
        for name, factor in zip(reversed(tree.order), noise, strict=True):
            if (kids := tree.children[name]) or tree.parent[name] is None:
                start = max([ends[kid] for kid in kids], default=0.0)
                ends[name] = start + fleet[name].work(len(kids)) * factor
        return max(ends[root] for root in tree.roots), ends


class Edge(World):
    """As `Path`, but every client trains first, and an update crosses the slower of the two ends' links."""

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> tuple[float, dict[str, float]]:
        ends: dict[str, float] = {}
        for name, factor in zip(reversed(tree.order), noise, strict=True):
            machine, kids = fleet[name], tree.children[name]
            end = 30 * machine.data / machine.speed * factor
            if kids:
                arrival = max([ends[kid] + 1 / min(machine.link, fleet[kid].link) for kid in kids])
                end = max(end, arrival) + machine.work(len(kids)) * factor
            ends[name] = end
        return max(ends[root] + 1 / fleet[root].link for root in tree.roots), ends


@dataclass(frozen=True)
class Stream(World):
    """Clients that do not pipeline: one processor trains, encodes, and folds updates as they come.

    The fields are the work to train, to send an update and to receive one.
    """

    train: float = 15.0
    send: float = 4.0
    receive: float = MODEL

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> tuple[float, dict[str, float]]:
        ends: dict[str, float] = {}
        sent: dict[str, float] = {}
        for name, factor in zip(reversed(tree.order), noise, strict=True):
            pace = factor / fleet[name].speed
            end = self.train * pace
            for kid in sorted(tree.children[name], key=ends.__getitem__):
                end = max(end, ends[kid]) + self.receive * pace
            ends[name] = max([end, *(sent[kid] for kid in tree.children[name])])
            sent[name] = ends[name] + self.send * pace
        return max(sent[root] for root in tree.roots), ends


def fastest_first(fleet: Fleet, levels: Sequence[int]) -> Tree:
    """The yardstick of regret: slots go to the fastest clients from the root down, and trainers evenly."""
    return Tree.layered(sorted(fleet, key=lambda name: -fleet[name].speed), levels)


def exact_optimum(fleet: Fleet, levels: Sequence[int]) -> float:
    """The least value of equation 7, where the slots of a level have equal loads and memory is no limit.

    A level costs what its slowest holder does, so the levels take the fastest clients in unbroken blocks,
    and only the order of the blocks is open.
    """
    speeds = sorted((machine.speed for machine in fleet.values()), reverse=True)
    below = [*levels[1:], len(fleet) - sum(levels)]
    blocks = [(size, MODEL * (1 + under / size)) for size, under in zip(levels, below, strict=True)]
    totals = []
    for order in permutations(blocks):
        slowest = np.cumsum([size for size, _ in order]) - 1
        totals.append(sum(work / speeds[i] for (_, work), i in zip(order, slowest, strict=True)))
    return float(min(totals))
