"""What the trials so far say about any config: where its curve will end, and how long its rounds take."""

import math
from collections.abc import Collection, Sequence
from itertools import chain, pairwise
from statistics import NormalDist

import numpy as np

from sdflmq_pso.swarm.swarm import Floats
from sdflmq_pso.tuning.cube import Cube
from sdflmq_pso.tuning.search import Curve, Told
from sdflmq_pso.tuning.surrogate import Kernel, Samples, Surrogate

# A Gaussian process costs the cube of its samples, and fitting its kernel ten times that.
_MAX_SAMPLES, _MAX_FITTED = 280, 140


def rungs_of(rounds: int) -> list[int]:
    """The rounds at which a trial may pause, and its last: 3, 7 and 15 of 15."""
    return sorted({max(rounds // part, 1) for part in (4, 2, 1)})


def _blocks(curve: Curve, rounds: int) -> list[tuple[float, int, float]]:
    """The time, length and mean cost of ever longer stretches. The last round decides, so it is its own."""
    blocks, scale = [], math.log(max(rounds, 2))
    for start, end in pairwise(
        sorted({0, rounds // 8, rounds // 6, rounds // 3, *rungs_of(rounds), rounds - 1})
    ):
        numbered = enumerate(curve[start:end], start + 1)
        if own := {round: cost for round, cost in numbered if cost is not None and math.isfinite(cost)}:
            time = sum(math.log(round / rounds) for round in own) / len(own) / scale
            blocks.append((time, len(own), sum(cost / len(own) for cost in own.values())))
    failed = curve[-1] is not None and math.isnan(curve[-1])
    return [*blocks, (0.0, 1, math.inf)] if failed else blocks


def _normal_scores(costs: Floats) -> Floats:
    """Costs by their rank, as a standard normal sample, so that scale and outliers do not matter."""
    ordered, quantile = np.sort(costs), NormalDist().inv_cdf
    shares = (np.searchsorted(ordered, costs) + np.searchsorted(ordered, costs, "right")) / (2 * len(costs))
    return np.array([quantile(share) for share in shares.tolist()])


def _sample(
    cube: Cube, trials: Collection[Told], rounds: int, most: int, needed: Collection[int] = ()
) -> tuple[list[int], Samples]:
    """The `needed` trials, and others up to `most` blocks: in turn the best, the latest and the earliest."""
    configs = {told.proposal.number: told.proposal.config for told in trials}
    blocks = {told.proposal.number: _blocks(told.curve, rounds) for told in trials}
    best = sorted(blocks, key=lambda number: blocks[number][-1][-1])
    in_turn = chain.from_iterable(zip(best, reversed(blocks), blocks, strict=True))
    chosen = []
    for number in dict.fromkeys(chain(sorted(needed), in_turn)):
        if most > 0 or number in needed:
            chosen.append(number)
            most -= len(blocks[number])
    owners, times, counts, costs = np.array([(at, *b) for at, n in enumerate(chosen) for b in blocks[n]]).T
    points = cube.points([configs[number] for number in chosen])
    return chosen, Samples(points, owners.astype(np.intp), times, counts, _normal_scores(costs))


def fit_kernel(cube: Cube, trials: Collection[Told], rounds: int) -> Kernel:
    return Surrogate(cube, _sample(cube, trials, rounds, _MAX_FITTED)[1]).kernel


class Forecast:
    """Predicts last costs as normal scores. `means` and `trial_gains` are by trial, and have all `needed`."""

    def __init__(
        self, cube: Cube, trials: Collection[Told], rounds: int, kernel: Kernel, needed: Collection[int] = ()
    ) -> None:
        numbers, samples = _sample(cube, trials, rounds, _MAX_SAMPLES, needed)
        self._cube, self._surrogate = cube, Surrogate(cube, samples, kernel)
        means, deviations = self._surrogate.predict(samples.points, np.arange(len(numbers)))
        ends = samples.values[samples.times == 0]
        self._best = min(ends) if len(ends) and min(ends) < max(samples.values) else min(means)
        self.means = dict(zip(numbers, means.tolist(), strict=True))
        self.trial_gains = dict(zip(numbers, self._gains(means, deviations).tolist(), strict=True))

    def gains(self, points: Floats) -> Floats:
        """By how much each untried config can be expected to beat the best so far."""
        return self._gains(*self._surrogate.predict(points))

    def importance(self, rng: np.random.Generator, draws: int = 256) -> Floats:
        """Each axis's share of the change in the last cost when it alone is drawn again: its total effect."""
        points, others = (self._cube.points(self._cube.latin(draws, rng)) for _ in range(2))
        base = self._surrogate.predict(points)[0]
        moved = (np.where(axis, others, points) for axis in np.eye(points.shape[1], dtype=bool))
        effects = np.array([np.mean((self._surrogate.predict(own)[0] - base) ** 2) for own in moved])
        return np.array(effects / max(effects.sum(), 1e-12))

    def _gains(self, means: Floats, deviations: Floats) -> Floats:
        """The expected improvement, with a logistic distribution in place of the normal one."""
        scale = deviations / 1.75
        return np.array(scale * np.logaddexp(0, (self._best - means) / scale))


def seconds_a_round(cube: Cube, steps: Sequence[Told], points: Floats) -> Floats:
    """Predicted for `points` by a ridge regression of their logarithm on the axes and their squares.

    A step's time includes the start of its job, which weighs most on short steps, so long ones count more.
    """
    rounds = np.array([len(told.curve) - told.proposal.trained for told in steps])
    logs = np.log([told.seconds for told in steps] / rounds)
    mean = np.average(logs, weights=rounds)
    along = 2 * cube.features(np.vstack([cube.points([told.proposal.config for told in steps]), points]))
    known, wanted = np.split(np.column_stack([np.ones(len(along)), along, along**2 / 2]), [len(steps)])
    weighted = known.T * rounds
    slopes = np.linalg.solve(weighted @ known + 0.1 * np.eye(len(weighted)), weighted @ (logs - mean))
    return np.array(np.exp(mean + wanted @ slopes))
