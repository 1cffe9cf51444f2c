"""A Gaussian process over configs and rounds, which predicts where a learning curve will end.

Many parameters, such as a learning rate, mostly change how fast a model learns. So a sample has an *age*: its
time plus a fitted linear function of its config. The early rounds of a quick config then foretell the late
rounds of a slow one. Where quick configs overfit, the process predicts that slower ones will end better.

A value is the sum of four parts: a curve over age that all configs share, a field over config and age that
neighbouring configs share, a drift that is the trial's own, and noise from round to round.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdflmq_pso.swarm.swarm import Floats
from sdflmq_pso.tuning.cube import Cube

# The length scales of the shared curve in age, and of the drift in time.
_BEND, _MEMORY = 1.3, 0.8
# The median and the spread of each log-normal prior: the field's length scale on an axis and in age, and the
# variances of the field, the drift and the noise. The speeds have a normal prior around 0.
_AXIS_PRIOR, _PRIORS, _SPEED_SPREAD = (0.65, 0.5), [(1.3, 0.6), (0.5, 0.8), (0.06, 1.0), (0.08, 1.2)], 0.7
_FIT_STEPS = 10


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


class Kernel(NamedTuple):
    """The logarithms of the scales in the order of their priors, and a speed for each of `Cube.features`."""

    logs: Floats
    speeds: Floats


class Surrogate:
    """Without a `kernel`, the most probable one is fitted."""

    def __init__(self, cube: Cube, samples: Samples, kernel: Kernel | None = None) -> None:
        self._cube, self._samples = cube, samples
        self._squares = cube.squares(samples.points, samples.points)
        self._features = cube.features(samples.points)[samples.owners]
        lags = np.abs(samples.times[:, None] - samples.times)
        self._own = (samples.owners[:, None] == samples.owners) * np.exp(-lags / _MEMORY)
        self.kernel = kernel or self._fit()

    def predict(self, points: Floats, owners: NDArray[np.intp] | None = None) -> tuple[Floats, Floats]:
        """The mean and deviation of each config's value in the last round. `owners` marks sampled ones."""
        samples, (*_, field, drift, noise) = self._samples, np.exp(self.kernel.logs)
        squares = self._cube.squares(points, samples.points)
        _, shared, near = self._parts(self.kernel, squares, self._cube.features(points) @ self.kernel.speeds)
        cross = 1 + shared + near
        if owners is not None:
            cross += drift * (owners[:, None] == samples.owners) * np.exp(samples.times / _MEMORY)
        weights = cross @ self._inverse
        variance = 2 + field + drift + noise - (weights * cross).sum(1)
        return weights @ samples.values, np.sqrt(np.maximum(variance, 1e-9))

    @cached_property
    def _inverse(self) -> Floats:
        return self._invert(self.kernel)[0]

    def _ages(self, kernel: Kernel) -> Floats:
        return self._samples.times + self._features @ kernel.speeds

    def _parts(
        self, kernel: Kernel, squares: Floats, ages: Floats, rows: NDArray[np.intp] | slice = np.s_[:]
    ) -> tuple[Floats, Floats, Floats]:
        """From these ages to the samples: the gaps, and the covariance of the shared curve and the field."""
        *lengths, reach, field, _, _ = np.exp(kernel.logs)
        gaps = ages[:, None] - self._ages(kernel)
        apart = np.tensordot(np.power(lengths, -2), squares, 1)[rows][:, self._samples.owners]
        return gaps, np.exp(-((gaps / _BEND) ** 2) / 2), field * np.exp(-(apart + (gaps / reach) ** 2) / 2)

    def _invert(self, kernel: Kernel) -> tuple[Floats, Floats, Floats, Floats]:
        """The inverse of the samples' covariance, and its `_parts`."""
        drift, noise = np.exp(kernel.logs[-2:])
        gaps, shared, near = self._parts(kernel, self._squares, self._ages(kernel), self._samples.owners)
        whole = 1 + shared + near + drift * self._own + np.diag(noise / self._samples.counts + 1e-6)
        return np.linalg.inv(whole).astype(float), gaps, shared, near

    def _gradient(self, kernel: Kernel) -> Floats:
        """Of the log marginal likelihood, by each number of the kernel (Rasmussen and Williams, eq. 5.9)."""
        samples, (*lengths, reach, _, drift, noise) = self._samples, np.exp(kernel.logs)
        inverse, gaps, shared, near = self._invert(kernel)
        solved = inverse @ samples.values
        pull = (np.outer(solved, solved) - inverse) / 2
        member = np.eye(len(samples.points))[samples.owners]
        return np.array(
            [
                *np.tensordot(self._squares, member.T @ (pull * near) @ member, 2) / np.square(lengths),
                np.vdot(pull * near, gaps**2) / reach**2,
                np.vdot(pull, near),
                drift * np.vdot(pull, self._own),
                noise * (pull.diagonal() / samples.counts).sum(),
                *-2 * (pull * gaps * (shared / _BEND**2 + near / reach**2)).sum(1) @ self._features,
            ]
        )

    def _fit(self) -> Kernel:
        """By Rprop, which follows only the gradient's signs, so rounding hardly ever changes its result."""
        axes, speeds = len(self._squares), self._features.shape[1]
        on_axis = _AXIS_PRIOR[0] * (axes / 5) ** 0.5, _AXIS_PRIOR[1]
        medians, spread = np.transpose([*[on_axis] * axes, *_PRIORS, *[(1, _SPEED_SPREAD)] * speeds])
        prior, scales = np.log(medians), axes + len(_PRIORS)
        now, steps, before = prior, 0.4 * spread, 0 * prior
        for _ in range(_FIT_STEPS):
            signs = np.sign(self._gradient(Kernel(now[:scales], now[scales:])) - (now - prior) / spread**2)
            steps = steps * np.where(signs * before < 0, 0.5, 1)
            now, before = now + signs * steps, signs
        return Kernel(now[:scales], now[scales:])
