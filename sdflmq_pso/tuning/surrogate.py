"""A Gaussian process over configs and rounds, which foresees where a learning curve will end.

A value is the sum of four parts: a trend in the logarithm of the round, a Matérn 5/2 field over config and
round that neighbouring configs share, a drift that is the trial's own, and noise from round to round.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sdflmq_pso.swarm.swarm import Floats
from sdflmq_pso.tuning.cube import Cube

# The medians of the log-normal priors: the length scale of each axis, and then those of the field and of the
# drift in time, and the variances of the field, the drift and the noise.
_AXIS_PRIOR, _PRIOR = 1.0, (2.0, 1.5, 1.0, 0.08, 0.04)
_AXIS_SPREAD, _SPREAD = 0.6, (0.5, 0.5, 0.7, 1.0, 1.5)
_FIT_STEPS = 12


@dataclass(frozen=True)
class Samples:
    """`values[i]` is a mean over `counts[i]` rounds of the config `points[owners[i]]`.

    `times` is the logarithm of the round, scaled so that the first round is -1 and the last is 0.
    """

    points: Floats
    owners: NDArray[np.intp]
    times: Floats
    counts: Floats
    values: Floats


def _matern(squares: Floats) -> tuple[Floats, Floats]:
    """The correlation at these squared distances, and its derivative by them."""
    distance = np.sqrt(5 * squares)
    decay = np.exp(-distance)
    return (1 + distance + squares * (5 / 3)) * decay, (1 + distance) * decay * (-5 / 6)


class Surrogate:
    """`scales` are the kernel's, in the order of the priors. Without them, the most probable are fitted."""

    def __init__(self, cube: Cube, samples: Samples, scales: Floats | None = None) -> None:
        self._cube, self._samples = cube, samples
        owners, times = samples.owners, samples.times
        self._squares = cube.squares(samples.points, samples.points)
        self._lags = np.abs(times[:, None] - times)
        self._same = owners[:, None] == owners
        self._trend = 1 + 2 * np.outer(times, times)
        self.scales = self._fit() if scales is None else scales

    def predict(self, points: Floats, owners: NDArray[np.intp] | None = None) -> tuple[Floats, Floats]:
        """The mean and deviation of each config's value in the last round. `owners` marks sampled ones."""
        samples, (*lengths, reach, memory, field, drift, noise) = self._samples, self.scales
        apart = np.tensordot(np.power(lengths, -2), self._cube.squares(points, samples.points), 1)
        cross = 1 + field * _matern(apart)[0][:, samples.owners] * _matern((samples.times / reach) ** 2)[0]
        if owners is not None:
            cross += drift * (owners[:, None] == samples.owners) * np.exp(samples.times / memory)
        weights = cross @ self._inverse
        variance = 1 + field + drift + noise - (weights * cross).sum(1)
        return weights @ samples.values, np.sqrt(np.maximum(variance, 1e-9))

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self._covariance(self.scales)[0]).astype(float)

    def _covariance(self, scales: Floats) -> tuple[Floats, ...]:
        """The whole, and then the parts that its gradient is made of."""
        *lengths, reach, memory, field, drift, noise = scales
        owners = self._samples.owners
        near, slope = _matern(np.tensordot(np.power(lengths, -2), self._squares, 1))
        near = near[owners][:, owners]
        lasting, fading = _matern((self._lags / reach) ** 2)
        own = drift * self._same * np.exp(-self._lags / memory)
        whole = self._trend + field * near * lasting + own + np.diag(noise / self._samples.counts + 1e-6)
        return whole, near, slope, lasting, fading, own

    def _gradient(self, scales: Floats) -> Floats:
        """Of the log marginal likelihood, by each scale's logarithm (Rasmussen and Williams, eq. 5.9)."""
        *lengths, reach, memory, field, _, noise = scales
        samples = self._samples
        whole, near, slope, lasting, fading, own = self._covariance(scales)
        inverse = np.linalg.inv(whole)
        solved = inverse @ samples.values
        pull = (np.outer(solved, solved) - inverse) / 2
        member = np.eye(len(samples.points))[samples.owners]
        by_pair = field * slope * (member.T @ (pull * lasting) @ member)
        return np.array(
            [
                *(-2 * np.tensordot(self._squares, by_pair, 2) / np.square(lengths)),
                -2 * field * np.vdot(pull * near, fading * self._lags**2) / reach**2,
                np.vdot(pull, own * self._lags) / memory,
                field * np.vdot(pull * near, lasting),
                np.vdot(pull, own),
                noise * (pull.diagonal() / samples.counts).sum(),
            ]
        )

    def _fit(self) -> Floats:
        """By Rprop, which follows only the gradient's signs, so rounding hardly ever changes its result."""
        axes = len(self._squares)
        prior = np.log([_AXIS_PRIOR * (axes / 5) ** 0.5] * axes + list(_PRIOR))
        spread = np.array([_AXIS_SPREAD] * axes + list(_SPREAD))
        logs, steps, before = prior, 0.4 * spread, 0 * prior
        for _ in range(_FIT_STEPS):
            signs = np.sign(self._gradient(np.exp(logs)) - (logs - prior) / spread**2)
            steps = steps * np.where(signs * before < 0, 0.5, 1)
            logs, before = logs + signs * steps, signs
        return np.array(np.exp(logs))
