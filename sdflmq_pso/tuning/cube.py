"""A space with each axis scaled from 0 to 1, where a swarm moves and a surrogate measures distances."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from sdflmq_pso.swarm.swarm import Floats
from sdflmq_pso.tuning.space import Choices, Dimension, Range, Space

# Two unordered choices are as far apart as half of an ordered axis.
_APART = 0.5


class Cube:
    def __init__(self, space: Space) -> None:
        self._axes = {name: _in_order(dimension) for name, dimension in space.items()}
        self._low, high = np.array([axis.bounds for axis in self._axes.values()]).T
        self._span = np.where(high > self._low, high - self._low, 1)
        self.ordered = np.array([axis.ordered for axis in self._axes.values()])
        # The number of configs, which is infinite if an axis is a range of real numbers.
        self.size = math.prod(axis.size for axis in self._axes.values())

    def config(self, point: Floats) -> dict[str, Any]:
        places = (self._low + point.clip(0, 1) * self._span).tolist()
        return {name: axis.at(x) for (name, axis), x in zip(self._axes.items(), places, strict=True)}

    def points(self, configs: Sequence[Mapping[str, Any]]) -> Floats:
        places = [[axis.place(config[name]) for name, axis in self._axes.items()] for config in configs]
        return np.array((places - self._low) / self._span)

    def configs(self) -> list[dict[str, Any]]:
        """All of them. Only for a space with a finite `size`."""
        values = [map(axis.nth, range(int(axis.size))) for axis in self._axes.values()]
        return [dict(zip(self._axes, row, strict=True)) for row in product(*values)]

    def squares(self, these: Floats, those: Floats) -> Floats:
        """The squared distances between two lists of points, by (axis, this, that)."""
        squares = (these.T[:, :, None] - those.T[:, None, :]) ** 2
        squares[~self.ordered] = (squares[~self.ordered] > 1e-18) * _APART**2
        return squares

    def features(self, points: Floats) -> Floats:
        """For linear models: each ordered axis around 0, and a column for each choice of an unordered one."""
        places = np.rint(self._low + points * self._span)
        unordered = [(at, axis) for at, axis in enumerate(self._axes.values()) if not axis.ordered]
        columns = [(places[:, [at]] == np.arange(axis.size)) * _APART for at, axis in unordered]
        return np.hstack([points[:, self.ordered] - 0.5, *columns])

    def latin(self, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
        """A Latin hypercube: each axis is cut into `count` strips, with one point in each."""
        strips = rng.random((count, len(self._axes))).argsort(0)
        return list(map(self.config, (strips + rng.random(strips.shape)) / count))


def _in_order(dimension: Dimension) -> Dimension:
    if isinstance(dimension, Range) or not dimension.ordered:
        return dimension
    return Choices(tuple(sorted(dimension.values)))
