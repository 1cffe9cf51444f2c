"""The three searches. Each is a generator that yields a candidate and is sent its cost, lower being better.

A search follows from its seed and the costs alone, so playing the finished trials through it restores it.
"""

import itertools
import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import orjson

from sdflmq_pso.errors import InputError
from sdflmq_pso.swarm import Swarm
from sdflmq_pso.tuning.space import Space

SearchName = Literal["pso", "grid", "random"]

# Table I gives the range of c1 and c2. It leaves out the inertia.
MAX_ACCELERATION, INERTIA = 4.0, 0.7
MAX_GRID = 100_000
# Random search takes this many known configs in a row to mean that it has tried them all.
_MAX_REPEATS = 10_000


@dataclass(frozen=True)
class Candidate:
    config: dict[str, Any]
    particle: int | None = None
    iteration: int | None = None
    position: dict[str, float] | None = None


Proposals = Generator[Candidate, float, None]


@dataclass(frozen=True)
class Search:
    """`stall` is the iterations without a better best that end a swarm's flight, or 0 for never.

    `velocity` is the share of a range that a particle may cross in one move. The defaults are Table I's.
    """

    space: Space
    name: SearchName = "pso"
    particles: int = 5
    iterations: int = 10
    stall: int = 1
    velocity: float = 0.1
    trials: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.name == "grid" and self.budget > MAX_GRID:
            raise InputError(f"the grid has {self.budget:,} configs, and the limit is {MAX_GRID:,}")

    @property
    def budget(self) -> int:
        """The most trials that this search can take."""
        if self.name == "random":
            return self.trials or self.particles * self.iterations
        if self.name == "grid":
            most = math.prod(len(dimension.grid()) for dimension in self.space.values())
        else:
            most = self.particles * self.iterations
        return min(most, self.trials or most)

    def proposals(self) -> Proposals:
        """A config that was tried gets its known cost, and is not proposed again."""
        source = {"pso": self._fly, "grid": self._sweep, "random": self._draw}[self.name]()
        costs: dict[bytes, float] = {}
        candidate, repeats, budget = advance(source), 0, self.budget
        while candidate and len(costs) < budget and repeats < _MAX_REPEATS:
            key = orjson.dumps(candidate.config)
            repeats = repeats + 1 if key in costs else 0
            if not repeats:
                costs[key] = yield candidate
            candidate = advance(source, costs[key])

    def _config(self, position: Any) -> dict[str, Any]:
        return {name: d.at(float(x)) for (name, d), x in zip(self.space.items(), position, strict=True)}

    def _bounds(self) -> Any:
        return np.array([dimension.bounds for dimension in self.space.values()]).T

    def _sweep(self) -> Proposals:
        for values in itertools.product(*(dimension.grid() for dimension in self.space.values())):
            yield Candidate(dict(zip(self.space, values, strict=True)))

    def _draw(self) -> Proposals:
        rng, (low, high) = np.random.default_rng(self.seed), self._bounds()
        while True:
            yield Candidate(self._config(rng.uniform(low, high)))

    def _fly(self) -> Proposals:
        """Algorithm 1. `Swarm` has equations 1 to 6, with the position where they misprint the velocity."""
        limits = [d.span * (self.velocity if d.ordered else 1) for d in self.space.values()]
        low, high = self._bounds()
        swarm = Swarm(
            low, high, self.particles, inertia=INERTIA, max_velocity=limits, moving_start=True, seed=self.seed
        )
        rng, stalled = np.random.default_rng([self.seed, 0, 1]), 0
        for iteration in range(1, self.iterations + 1):
            before = swarm.best_cost
            for particle in range(1, self.particles + 1):
                position = swarm.ask()
                pairs = zip(self.space.items(), position.tolist(), strict=True)
                shown = {name: dimension.unrounded(x) for (name, dimension), x in pairs}
                cost = yield Candidate(self._config(position), particle, iteration, shown)
                swarm.cognitive, swarm.social = rng.uniform(0, MAX_ACCELERATION, 2)
                swarm.tell(cost)
            # Until something has worked there is no best that could stall.
            stalled = stalled + 1 if swarm.best_cost == before < math.inf else 0
            if stalled == self.stall > 0:
                return


def advance(proposals: Proposals, cost: float | None = None) -> Candidate | None:
    """The first candidate, or the one after that of `cost`. None when the search is over."""
    try:
        return next(proposals) if cost is None else proposals.send(cost)
    except StopIteration:
        return None
