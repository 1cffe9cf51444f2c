"""Runs a strategy, the very object that a coordinator uses, against a simulated fleet."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.strategy import Strategy
from sdflmq_pso.placement.tree import Shape, Tree
from sdflmq_pso.placement.worlds import WORLDS, Fleet, Machine, World, fastest_first

PAPER_SHAPES = {10: Shape(2, 2), 81: Shape(3, 5), 406: Shape(4, 5), 853: Shape(5, 4)}
SPEEDS = ("uniform", "lognormal", "tiers")
MAX_CLIENTS = 10_000


@dataclass(frozen=True)
class Scenario:
    """A fleet and what befalls it. The seed fixes both, whichever strategy is run."""

    world: World = WORLDS["path"]
    clients: int = 10
    rounds: int = 50
    shape: Shape | None = None
    """The yardstick's shape. By default the paper's for this many clients, or else one that suits them."""
    speeds: str | None = None
    """One of `SPEEDS`. By default the paper's: tiers for ten clients, and otherwise uniform."""
    noise: float = 0.075
    outliers: float = 0.02
    """The share of rounds that take three times as long."""
    slowdown: bool = False
    """Whether the fastest client becomes the slowest half-way."""
    churn: float = 0.0
    """The chance in each round that a client leaves, and the same that a new one joins."""
    memory: bool = False
    """Whether clients have the paper's memory capacities, 10 to 50."""

    def __post_init__(self) -> None:
        limits = {
            "clients": (1, MAX_CLIENTS),
            "rounds": (1, 1_000_000),
            "noise": (0, 1),
            "outliers": (0, 1),
            "churn": (0, 1),
        }
        for label, (low, high) in limits.items():
            if not low <= getattr(self, label) <= high:
                raise InputError(f"{label} must be from {low} to {high}, got {getattr(self, label)!r}")
        if self.speeds not in (None, *SPEEDS):
            raise InputError(f"unknown speeds {self.speeds!r}; choose from {', '.join(SPEEDS)}")

    @property
    def yardstick_shape(self) -> Shape:
        return self.shape or PAPER_SHAPES.get(self.clients) or Shape.suited_to(self.clients)

    def fleet(self, seed: int) -> Fleet:
        """The clients at the start. Their names say nothing of their speeds."""
        rng = np.random.default_rng([seed, 1 << 32])
        places = rng.permutation(self.clients) / self.clients
        return {f"client-{i:04}": self.machine(rng, place) for i, place in enumerate(places.tolist())}

    def machine(self, rng: np.random.Generator, place: float) -> Machine:
        """A new client. With tiers, `place` from 0 to 1 says which it is in."""
        speeds = {
            "uniform": rng.uniform(5, 15),
            "lognormal": rng.lognormal(math.log(10), 0.6),
            "tiers": 3.0 if place < 0.1 else 1.5 if place < 0.3 else 0.5,
        }
        speed = speeds[self.speeds or ("tiers" if self.clients == 10 else "uniform")]
        data, link, memory = rng.lognormal(0, 0.3), rng.lognormal(0, 0.5), rng.uniform(10, 50)
        return Machine(speed, data, link, memory if self.memory else math.inf)


@dataclass(frozen=True)
class Round:
    tree: Tree
    delay: float
    yardstick: float
    """The delay of fastest-first placement in the same round, with the same luck."""
    work: float
    """The processor seconds that the strategy took."""


def simulate(strategy: Strategy, scenario: Scenario, seed: int = 0) -> Iterator[Round]:
    """Play the rounds one by one. Regret is the sum of their delays over the sum of their yardsticks."""
    fleet, rng = scenario.fleet(seed), np.random.default_rng([seed, 2 << 32])
    best, joined = None, scenario.clients
    for number in range(scenario.rounds):
        if scenario.slowdown and number == scenario.rounds // 2:
            by_speed = sorted(fleet.values(), key=lambda machine: machine.speed)
            by_speed[-1].speed, best = 0.9 * by_speed[0].speed, None
        if rng.random() < scenario.churn and len(fleet) > max(1, scenario.clients // 2):
            del fleet[list(fleet)[rng.integers(len(fleet))]]
            best = None
        if rng.random() < scenario.churn and len(fleet) < 2 * scenario.clients:
            fleet[f"client-{joined:04}"] = scenario.machine(rng, rng.random())
            best, joined = None, joined + 1
        best = best or fastest_first(fleet, scenario.yardstick_shape.levels(len(fleet)))
        noise = rng.lognormal(0, scenario.noise, len(fleet)).tolist()
        scale = rng.lognormal(0, scenario.noise) * (3 if rng.random() < scenario.outliers else 1)

        began = time.process_time()
        tree = strategy.ask(fleet)
        work = time.process_time() - began
        delay, notices = scenario.world.play(tree, fleet, noise)
        notices = {name: end * scale for name, end in notices.items()}
        began = time.process_time()
        strategy.tell(tree, delay * scale, notices)
        work += time.process_time() - began
        yield Round(tree, delay * scale, scenario.world.play(best, fleet, noise)[0] * scale, work)
