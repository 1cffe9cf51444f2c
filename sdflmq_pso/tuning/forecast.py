"""What the trials so far say about any config: where its curve will end, and how long its rounds take."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sdflmq_pso.swarm.swarm import Floats
from sdflmq_pso.tuning.cube import Cube
from sdflmq_pso.tuning.search import Curve, Told
from sdflmq_pso.tuning.surrogate import Kernel, Samples, Surrogate

# A Gaussian process costs the cube of its samples, and fitting its kernel ten times that.
_MAX_SAMPLES, _MAX_FITTED = 280, 140


class Block(NamedTuple):
    """A stretch of a curve. `time` is as in `Samples`."""

    time: float
    rounds: int
    cost: float


class Seen(NamedTuple):
    """A trial as the surrogate takes it."""

    number: int
    point: Floats
    blocks: list[Block]

    @classmethod
    def of(cls, told: Told, cube: Cube, rounds: int) -> "Seen":
        return cls(told.proposal.number, cube.point(told.proposal.config), _blocks(told.curve, rounds))


def rungs_of(rounds: int) -> list[int]:
    """The rounds at which a trial may pause, and its last: 3, 7 and 15 of 15."""
    return sorted({max(rounds // part, 1) for part in (4, 2, 1)})


def _blocks(curve: Curve, rounds: int) -> list[Block]:
    """Means over ever longer stretches, which even out noise. The last round decides, so it is a block."""
    blocks, scale = [], math.log(max(rounds, 2))
    for start, end in pairwise(
        sorted({0, rounds // 8, rounds // 6, rounds // 3, *rungs_of(rounds), rounds - 1})
    ):
        numbered = enumerate(curve[start:end], start + 1)
        if own := {round: cost for round, cost in numbered if cost is not None and math.isfinite(cost)}:
            time = sum(math.log(round / rounds) for round in own) / len(own) / scale
            blocks.append(Block(time, len(own), sum(cost / len(own) for cost in own.values())))
    failed = curve[-1] is not None and math.isnan(curve[-1])
    return [*blocks, Block(0.0, 1, math.inf)] if failed else blocks


def _normal_scores(costs: Floats) -> Floats:
    """Costs by their rank, as a standard normal sample, so that scale and outliers do not matter."""
    ordered, quantile = np.sort(costs), NormalDist().inv_cdf
    shares = (np.searchsorted(ordered, costs) + np.searchsorted(ordered, costs, "right")) / (2 * len(costs))
    return np.array([quantile(share) for share in shares.tolist()])


def _samples(trials: Sequence[Seen]) -> Samples:
    owners, times, counts, costs = np.array([(at, *b) for at, own in enumerate(trials) for b in own.blocks]).T
    points = np.array([own.point for own in trials])
    return Samples(points, owners.astype(np.intp), times, counts, _normal_scores(costs))


def _chosen(trials: Collection[Seen], most: int, needed: Collection[int] = ()) -> list[Seen]:
    """The `needed` trials, and others up to `most` samples: in turn the best, the latest and the earliest."""
    if sum(len(own.blocks) for own in trials) <= most:
        return list(trials)
    best = sorted(trials, key=lambda own: own.blocks[-1].cost)
    in_turn = chain.from_iterable(zip(best, reversed(list(trials)), trials, strict=True))
    chosen: dict[int, Seen] = {}
    for own in chain((own for own in trials if own.number in needed), in_turn):
        if own.number not in chosen and (most > 0 or own.number in needed):
            chosen[own.number] = own
            most -= len(own.blocks)
    return list(chosen.values())


def fit_kernel(cube: Cube, trials: Collection[Seen]) -> Kernel:
    return Surrogate(cube, _samples(_chosen(trials, _MAX_FITTED))).kernel


class Forecast:
    """Predicts last costs, as normal scores. `means` and `deviations` are by trial, and have the `needed`."""

    def __init__(
        self, cube: Cube, trials: Collection[Seen], kernel: Kernel, needed: Collection[int] = ()
    ) -> None:
        chosen = _chosen(trials, _MAX_SAMPLES, needed)
        samples, numbers = _samples(chosen), [own.number for own in chosen]
        self._cube, self._surrogate = cube, Surrogate(cube, samples, kernel)
        means, deviations = self._surrogate.predict(samples.points, np.arange(len(chosen)))
        self.means = dict(zip(numbers, means.tolist(), strict=True))
        self.deviations = dict(zip(numbers, deviations.tolist(), strict=True))
        ends = samples.values[samples.times == 0]
        self._best = min(ends) if len(ends) and min(ends) < max(samples.values) else min(means)

    def gains(self, points: Floats) -> Floats:
        """By how much each untried config can be expected to beat the best so far."""
        return self._gains(*self._surrogate.predict(points))

    def trial_gains(self, numbers: Sequence[int]) -> Floats:
        return self._gains(*(np.array([own[n] for n in numbers]) for own in (self.means, self.deviations)))

    def importance(self, rng: np.random.Generator, draws: int = 256) -> Floats:
        """Each axis's share of the change in the last cost when it alone is drawn again: its total effect."""
        points, others = self._cube.latin(draws, rng), self._cube.latin(draws, rng)
        base = self._surrogate.predict(points)[0]
        moved = (np.where(axis, others, points) for axis in np.eye(points.shape[1], dtype=bool))
        effects = np.array([np.mean((self._surrogate.predict(own)[0] - base) ** 2) for own in moved])
        return np.array(effects / max(effects.sum(), 1e-12))

    def _gains(self, means: Floats, deviations: Floats) -> Floats:
        """The expected improvement, with a logistic distribution in place of the normal one."""
        scale = deviations / 1.75
        return np.array(scale * np.logaddexp(0, (self._best - means) / scale))


class RoundTimes:
    """The seconds that a round takes: a ridge regression of their logarithm on the axes and their squares.

    A step's time includes the start of its job, which weighs most on short steps, so long ones count more.
    """

    def __init__(self, cube: Cube, steps: Iterable[tuple[Floats, int, float]]) -> None:
        self._cube = cube
        points, rounds, seconds = map(np.array, zip(*steps, strict=True))
        logs = np.log(seconds / rounds)
        self._mean = float(np.average(logs, weights=rounds))
        features = self._features(points)
        weighted = features.T * rounds
        self._slopes = np.linalg.solve(
            weighted @ features + 0.1 * np.eye(len(weighted)), weighted @ (logs - self._mean)
        )

    def seconds(self, points: Floats) -> Floats:
        return np.array(np.exp(self._mean + self._features(points) @ self._slopes))

    def _features(self, points: Floats) -> Floats:
        along = 2 * self._cube.features(points)
        return np.column_stack([np.ones(len(points)), along, along**2 / 2])
