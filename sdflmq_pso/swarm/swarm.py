"""A global-best particle swarm that minimises a cost, one particle at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sdflmq_pso.errors import InputError

Floats = NDArray[np.float64]


class Swarm:
    """Searches the box from `low` to `high`: `ask` for a position, then `tell` its cost.

    Each particle moves just before its turn, so it sees the best of all earlier turns. Positions are
    continuous: round them to evaluate. The first particles begin at the rows of `start`, and the others
    anywhere. `max_velocity` is one limit or one for each dimension, by default the box's size. Velocities
    begin at zero, or with `moving_start` anywhere within their limits.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        particles: int = 10,
        *,
        inertia: float = 0.7,
        cognitive: float = 1.4,
        social: float = 1.4,
        max_velocity: ArrayLike | None = None,
        start: ArrayLike | None = None,
        moving_start: bool = False,
        seed: int = 0,
    ) -> None:
        self.low, self.high = np.array(low, float, ndmin=1), np.array(high, float, ndmin=1)
        span = self.high - self.low
        self.max_velocity = span if max_velocity is None else np.array(max_velocity, float)
        self.inertia, self.cognitive, self.social = inertia, cognitive, social
        self.particles, self.seed = particles, seed
        self.turns = 0

        place, speed = self._draw(0)
        self.positions: Floats = self.low + place * span
        if start is not None:
            rows = np.array(start, float, ndmin=2)[:particles]
            self.positions[: len(rows)] = np.clip(rows, self.low, self.high)
        self.velocities: Floats = (2 * speed - 1) * self.max_velocity if moving_start else 0 * speed
        self.best_positions: Floats = self.positions.copy()
        self.best_costs: Floats = np.full(particles, math.inf)
        self._pulls = self._draw(0)

    @property
    def generation(self) -> int:
        """How many times every particle has had its turn."""
        return self.turns // self.particles

    @property
    def best_position(self) -> Floats:
        """Where the lowest cost was seen."""
        return np.array(self.best_positions[self.best_costs.argmin()])

    @property
    def best_cost(self) -> float:
        """The lowest cost so far. Infinite until a finite one is told."""
        return float(self.best_costs.min())

    def ask(self) -> Floats:
        """The position whose cost is wanted. It stays the same until `tell`."""
        return np.array(self.positions[self.turns % self.particles])

    def tell(self, cost: float) -> None:
        """Give the asked position's cost. NaN or an infinity means that it could not be evaluated."""
        i = self.turns % self.particles
        if math.isfinite(cost) and cost < self.best_costs[i]:
            self.best_costs[i], self.best_positions[i] = cost, self.positions[i]
        self.turns += 1
        if self.turns % self.particles == 0:
            self._pulls = self._draw(self.generation)
        if self.generation:
            self._move(self.turns % self.particles)

    def state(self) -> dict[str, Any]:
        """JSON from which `restore` carries on exactly, in a swarm built with the same arguments."""
        return {
            "seed": self.seed,
            "turns": self.turns,
            "positions": self.positions.tolist(),
            "velocities": self.velocities.tolist(),
            "best_positions": self.best_positions.tolist(),
            "best_costs": [cost if cost < math.inf else None for cost in self.best_costs.tolist()],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `state` gave."""
        arrays = [np.array(state[key], float) for key in ("positions", "velocities", "best_positions")]
        if any(array.shape != self.positions.shape for array in arrays):
            raise InputError(
                f"the saved swarm has (particles, dimensions) {arrays[0].shape}, not {self.positions.shape}"
            )
        self.positions, self.velocities, self.best_positions = arrays
        self.best_costs = np.array([math.inf if cost is None else cost for cost in state["best_costs"]])
        self.seed, self.turns = int(state["seed"]), int(state["turns"])
        self._pulls = self._draw(self.generation)

    def land(self, position: Floats, velocity: Floats) -> tuple[Floats, Floats]:
        """The position and velocity after a step. A particle stops at a wall; a subclass may differ."""
        free = position + velocity
        held = np.minimum(np.maximum(free, self.low), self.high)
        return held, velocity * (held == free)

    def _draw(self, generation: int) -> Floats:
        return np.random.default_rng([self.seed, generation]).random((2, self.particles, self.low.size))

    def _move(self, i: int) -> None:
        here, (own, shared) = self.positions[i], self._pulls[:, i]
        leader = self.best_costs.argmin()
        if self.best_costs[leader] == math.inf:
            # Nothing has worked yet, so there is nothing to fly towards: try somewhere new.
            self.positions[i], _ = self.land(self.low + own * (self.high - self.low), 0 * own)
            return
        velocity = self.inertia * self.velocities[i] + self.social * shared * (
            self.best_positions[leader] - here
        )
        if self.best_costs[i] < math.inf:
            velocity += self.cognitive * own * (self.best_positions[i] - here)
        velocity = np.minimum(np.maximum(velocity, -self.max_velocity), self.max_velocity)
        self.positions[i], self.velocities[i] = self.land(here, velocity)
