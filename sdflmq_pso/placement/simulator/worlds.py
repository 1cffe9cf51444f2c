"""Simulated fleets: how long a tree takes when every client's true speed is known."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdflmq_pso.placement.tree import Tree

MODEL = 5.0  # the paper's mdatasize
_SWAPPING = 4.0  # how much slower an aggregator is when its updates do not fit in its memory


@dataclass
class Device:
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


Fleet = dict[str, Device]


class Timings(NamedTuple):
    """What the coordinator sees of a round: see `Outcome`."""

    delay: float
    notices: dict[str, float]
    arrivals: dict[str, float]


class World(ABC):
    @abstractmethod
    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> Timings:
        """Run one round. `noise` has a factor for each of `tree.order`."""

    def downloads(self, fleet: Fleet) -> dict[str, float]:
        """Seconds for the global model to reach each client, in a world where that takes time."""
        return {}

    def bound(self, fleet: Fleet) -> float | None:
        """A delay that no tree can beat, in a world where fastest-first placement is no yardstick."""
        return None

    def slow_the_fastest(self, fleet: Fleet) -> None:
        by_speed = sorted(fleet.values(), key=lambda device: device.speed)
        by_speed[-1].speed = 0.9 * by_speed[0].speed


class Levels(World):
    """The paper's model: the slowest aggregator of each level, summed (equation 7)."""

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> Timings:
        now, notices = 0.0, dict.fromkeys(tree.order, 0.0)
        arrivals: dict[str, float] = {}
        for level in reversed(tree.levels):
            arrivals |= {kid: now for name in level for kid in tree.children[name]}
            notices |= {name: now + fleet[name].work(len(tree.children[name])) for name in level}
            now = max(notices[name] for name in level)
        return Timings(now, notices, arrivals | {root: notices[root] for root in tree.roots})


@dataclass(frozen=True)
class Path(World):
    """An aggregator starts when it has trained and has its last child's update."""

    training: float = 0.0
    """The work to train on a usual amount of data."""
    transfer: float = 0.0
    """Seconds for a model on a usual link. An update crosses the slower of the two ends' links."""

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> Timings:
        ends: dict[str, float] = {}
        arrivals: dict[str, float] = {}
        for name, factor in zip(reversed(tree.order), noise, strict=True):
            device, kids, above = fleet[name], tree.children[name], tree.parent[name]
            end = self.training * device.data / device.speed * factor
            if kids or above is None:
                end = max([end, *(arrivals[kid] for kid in kids)]) + device.work(len(kids)) * factor
            ends[name], arrivals[name] = (
                end,
                end + self.transfer / min(device.link, fleet[above or name].link),
            )
        return Timings(max(arrivals.values()), ends, arrivals)

    def downloads(self, fleet: Fleet) -> dict[str, float]:
        return {name: self.transfer / device.link for name, device in fleet.items()}


def fastest_first(fleet: Fleet, levels: Sequence[int]) -> Tree:
    """The yardstick of regret: slots go to the fastest clients from the root down, and trainers evenly."""
    return Tree.layered(sorted(fleet, key=lambda name: -fleet[name].speed), levels)
