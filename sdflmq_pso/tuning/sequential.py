"""The searches that train one config after another in full: the paper's swarm, a grid and random draws.

Each is a generator that yields a candidate and is sent its cost. It follows from its seed and the costs
alone, so playing the finished trials through it restores it.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sdflmq_pso.console import plural
from sdflmq_pso.errors import InputError
from sdflmq_pso.swarm import Swarm
from sdflmq_pso.tuning.search import ALL_TRIED, Proposal, Search, Told, key_of

# Table I gives the range of c1 and c2. It leaves out the inertia.
MAX_ACCELERATION, INERTIA = 4.0, 0.7
MAX_GRID = 100_000
RANDOM_TRIALS = 50
# This many known configs in a row are taken to mean that no other is left.
_MAX_REPEATS = 10_000


# It yields the fields of a proposal that describe a config, and returns why it has ended.
Candidates = Generator[dict[str, Any], float, str]


@dataclass
class SequentialSearch(Search):
    def __post_init__(self) -> None:
        self._costs: dict[bytes, float] = {}
        self._source = self._candidates()
        self._next = self._advance(None)

    def restore(
        self, history: Iterable[Told], paused: Collection[int], asked: Proposal | None = None
    ) -> None:
        for told in history:
            proposal = self.ask()
            if not proposal or proposal.config != told.proposal.config:
                raise InputError(
                    f"these settings would not have tried trial {told.proposal.number}, so cannot resume it"
                )
            self.tell(proposal, told.curve, told.seconds, pruned=True)

    @abstractmethod
    def _candidates(self) -> Candidates: ...

    def _propose(self) -> Proposal | str:
        if isinstance(self._next, str):
            return self._next
        if not self._may_begin or (self._seconds_left <= 0 and self.finished):
            return self._limit_reached()
        return Proposal(len(self.trials) + 1, rounds=self.limits.rounds, **self._next)

    def _review(self) -> None:
        told = self.history[-1]
        self._costs[key_of(told.proposal.config)] = told.cost
        self._next = self._advance(told.cost)

    def _advance(self, cost: float | None) -> dict[str, Any] | str:
        """A config that was tried gets its known cost, and is not proposed again."""
        try:
            for _ in range(_MAX_REPEATS):
                candidate = next(self._source) if cost is None else self._source.send(cost)
                cost = self._costs.get(key_of(candidate["config"]))
                if cost is None:
                    return candidate
        except StopIteration as end:
            return str(end.value)
        return "it finds no config that it has not tried"

    def _config(self, position: Any) -> dict[str, Any]:
        return {name: d.at(float(x)) for (name, d), x in zip(self.space.items(), position, strict=True)}

    def _bounds(self) -> Any:
        return np.array([dimension.bounds for dimension in self.space.values()]).T


class GridSearch(SequentialSearch):
    def __post_init__(self) -> None:
        if self.most_trials > MAX_GRID:
            raise InputError(f"the grid has {self.most_trials:,} configs, and the limit is {MAX_GRID:,}")
        super().__post_init__()

    @cached_property
    def most_trials(self) -> int:
        size = math.prod(len(dimension.grid()) for dimension in self.space.values())
        return min(size, self.limits.trials or size)

    def _candidates(self) -> Candidates:
        for values in itertools.product(*(dimension.grid() for dimension in self.space.values())):
            yield {"config": dict(zip(self.space, values, strict=True))}
        return ALL_TRIED


class RandomSearch(SequentialSearch):
    @property
    def most_trials(self) -> int:
        limits = self.limits
        return limits.trials or limits.budget or (MAX_GRID if limits.seconds else RANDOM_TRIALS)

    def _candidates(self) -> Candidates:
        rng, (low, high) = np.random.default_rng(self.seed), self._bounds()
        while True:
            yield {"config": self._config(rng.uniform(low, high))}


@dataclass
class PaperSwarm(SequentialSearch):
    """`stall` is the iterations without a better best that end the flight, or 0 for never.

    `velocity` is the share of a range that a particle may cross in one move. The defaults are Table I's.
    """

    particles: int = 5
    iterations: int = 10
    stall: int = 1
    velocity: float = 0.1

    @property
    def most_trials(self) -> int:
        most = self.particles * self.iterations
        return min(most, self.limits.trials or most)

    def _candidates(self) -> Candidates:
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
                where = {"particle": particle, "iteration": iteration, "position": shown}
                cost = yield {"config": self._config(position)} | where
                swarm.cognitive, swarm.social = rng.uniform(0, MAX_ACCELERATION, 2)
                swarm.tell(cost)
            # Until something has worked there is no best that could stall.
            stalled = stalled + 1 if swarm.best_cost == before < math.inf else 0
            if stalled == self.stall > 0:
                return f"its best has not improved in {plural(stalled, 'iteration')}"
        return f"the swarm has made its {plural(self.iterations, 'iteration')}"
