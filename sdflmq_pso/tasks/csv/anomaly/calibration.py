"""One series' normal operation, and how far readings are from it.

Each field is foretold from its own last values. A sign of a fault is scored against its limit, which is the
most that it reached in normal operation times a margin.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sdflmq_pso.tasks.csv.models import rounded
from sdflmq_pso.tasks.csv.rows import LONG_GAP, carried
from sdflmq_pso.tasks.learners.examples import Array

LAGS = 3  # more would follow a lasting fault, and hide it
WINDOW = 10  # readings whose errors are summed
RECALLED = LAGS + WINDOW - 1  # earlier readings that a score depends on

# The signs of a fault. Three are of one reading. The others are a window's sum of errors, and of their sizes.
_SIGNS = _ERROR, _CHANGE, _LEVEL, _SHIFT, _NOISE = range(5)

_FEWEST = 20  # normal values that a field needs to be watched
_ENOUGH = 350  # normal values; with fewer, margins widen and the federation has a say in them
_PRIOR = 30.0  # 1 over the variance by which a series' coefficients differ from the federation's
_FARTHEST = 1e4  # spreads


@dataclass(frozen=True)
class Stretch:
    """A series' readings in order. A field that a reading lacks has its last value, and is not `fresh`."""

    clock: Array
    values: Array
    fresh: Array
    alarms: Array

    @classmethod
    def of(cls, clock: Array, values: Array, alarms: Array | None = None) -> Self:
        raised = np.zeros(len(clock), bool) if alarms is None else alarms.copy()
        stretch = cls(np.empty(len(clock)), np.empty(values.shape), np.empty(values.shape, bool), raised)
        stretch.write(0, clock, values)
        return stretch

    def __len__(self) -> int:
        return len(self.clock)

    def __getitem__(self, rows: slice) -> "Stretch":
        return Stretch(self.clock[rows], self.values[rows], self.fresh[rows], self.alarms[rows])

    def with_room(self, count: int) -> "Stretch":
        parts = self.clock, self.values, self.fresh, self.alarms
        return Stretch(
            *(np.concatenate([own, np.zeros((count, *own.shape[1:]), own.dtype)]) for own in parts)
        )

    def write(self, start: int, clock: Array, values: Array) -> None:
        rows = slice(start, start + len(clock))
        self.clock[rows], self.values[rows], self.fresh[rows] = clock, values, values == values
        if not self.fresh[rows].all():
            since = slice(max(start - 1, 0), rows.stop)
            self.values[since] = carried(self.values[since], np.isnan(self.values[since]))


@dataclass(frozen=True)
class Autoregression:
    """What each field is expected to be next. A level is a value less its centre, in spreads."""

    centres: Array
    spreads: Array
    coefficients: Array  # by field and lag
    offsets: Array

    def levels(self, values: Array) -> Array:
        levels = (values - self.centres) / self.spreads
        levels[np.isnan(levels)] = 0
        return np.asarray(np.minimum(np.maximum(levels, -_FARTHEST), _FARTHEST))

    def following(self, levels: Array) -> Array:
        """The level after each run of `LAGS` levels."""
        expected = self.offsets
        for lag in range(LAGS):
            expected = expected + self.coefficients[:, lag] * levels[LAGS - 1 - lag : len(levels) - lag]
        return expected

    def signs(self, levels: Array, counted: Array) -> Array:
        """The signs of a fault, by reading and field, from the readings that are `counted`."""
        signs = np.zeros((len(_SIGNS), *levels.T.shape)).transpose(0, 2, 1)
        signs[_ERROR, LAGS:] = levels[LAGS:] - self.following(levels[:-1])
        signs[_CHANGE, 1:], signs[_LEVEL] = levels[1:] - levels[:-1], levels
        signs[:_SHIFT] *= counted
        signs[_SHIFT], signs[_NOISE] = _summed(signs[_ERROR]), _summed(np.abs(signs[_ERROR]))
        return signs


@dataclass(frozen=True)
class Calibration:
    model: Autoregression
    limits: Array  # by sign and field; infinite for a field with too few normal values
    highest: Array  # of each field's normal levels, with a margin
    lowest: Array
    pause: float  # after a longer one, the readings before it foretell nothing

    @property
    def watched(self) -> Array:
        return np.asarray(self.limits[0] < np.inf)

    def scores(self, stretch: Stretch, start: int, leapt: Array | float = 0.0) -> tuple[Array, Array]:
        """From reading `start` on, each field's score, which is abnormal over 1. And how far it has leapt.

        An autoregression follows a smooth field to a new level within a few readings. So a field that has
        leapt, and has not leapt back, is abnormal for as long as it is beyond its normal range.
        """
        first = max(start - RECALLED, 0)
        stretch, start = stretch[first:], start - first
        levels = self.model.levels(stretch.values)
        signs = self.model.signs(levels, _foreseeable(stretch, self.pause))[:, start:] / self.limits[:, None]
        sizes, levels = np.abs(signs), levels[start:]
        leaps = leapt + (signs[_CHANGE] * (sizes[_CHANGE] > 1)).cumsum(axis=0)
        beyond = np.minimum(np.abs(leaps), levels / np.where(leaps > 0, self.highest, self.lowest))
        return np.maximum(sizes.max(axis=0), beyond), leaps[-1]

    def forecasts(self, stretch: Stretch, start: int, field: int) -> Array:
        """From reading `start` on, the field's next value."""
        model = self.model
        levels = model.following(model.levels(stretch.values[start + 1 - LAGS :]))[:, field]
        values = rounded(model.centres[field] + model.spreads[field] * levels, model.spreads[field])
        return values if self.watched[field] else values * np.nan


def calibrate(stretch: Stretch, prior: Array, least_pause: float) -> Calibration:
    """A fault begins before its alarm, so the readings around an alarm are not taken as normal either."""
    pause = max(LONG_GAP * float(np.median(np.diff(stretch.clock))), least_pause)
    # With each field's values next to each other, NumPy sums them several times faster.
    values, normal = np.asfortranarray(stretch.values), np.array(_foreseeable(stretch, pause), order="F")
    normal[_near(stretch.alarms, before=WINDOW, after=LAGS)] = False
    normal[:LAGS] = False
    normal[LAGS:] &= ~np.isnan(values[:-LAGS])
    counts = np.maximum(normal.sum(axis=0), 1)
    centres = np.where(normal, values, 0).sum(axis=0) / counts
    spreads = np.sqrt(np.where(normal, np.square(values - centres), 0).sum(axis=0) / counts)
    steps = _least_steps(values, normal, centres)
    model = Autoregression(centres, np.maximum(spreads, steps), prior, np.zeros(len(prior)))
    levels, least = model.levels(values), steps / model.spreads
    model = Autoregression(centres, model.spreads, *_fitted(levels, normal, prior))
    signs = np.abs(model.signs(levels, normal))
    most = np.maximum(signs.max(axis=1), least)
    # Being off by the sensor's resolution is no fault. Nor is a sum that chance has not yet happened to give.
    by_chance = 3 * np.sqrt(WINDOW * np.square(signs[_ERROR]).sum(axis=0) / counts)
    most[_SHIFT:] = np.maximum(most[_SHIFT:], np.maximum(WINDOW * least, by_chance))
    levels *= normal
    limits = np.where(counts >= _FEWEST, most * _margins(levels, counts, prior), np.inf)
    highest, lowest = np.maximum(levels.max(axis=0), least), np.minimum(levels.min(axis=0), -least)
    return Calibration(model, limits, 1.1 * highest, 1.1 * lowest, pause)


def _margins(levels: Array, counts: Array, prior: Array) -> Array:
    """By sign and field. The less a field's past shows of what it may do, the wider they are.

    `levels` are 0 where they are not normal.
    """
    scarce = _ENOUGH / counts
    # A field wanders, as a temperature does, if its variance survives a window's mean. Over a few readings
    # that may not show, but the federation's coefficients then add up to about 1.
    own = np.square(_summed(levels) / WINDOW).sum(axis=0) / counts
    wanders = np.clip(np.maximum(own, prior.sum(axis=1) * np.minimum(scarce, 1)), 0, 1)
    # A field has shown its range if each third of its past covers that, as a cycle does and a drift does not.
    thirds = np.min([np.ptp(third, axis=0) for third in np.array_split(levels, 3)], axis=0)
    shown = np.maximum(thirds / np.maximum(np.ptp(levels, axis=0), 1e-9), 0.1)
    margins = np.full((len(_SIGNS), len(counts)), 2.0)
    margins[_LEVEL], margins[_SHIFT:] = 1.3 / shown**3, 1.3 * (1 + 1.5 * wanders**2)
    margins[_LEVEL:] *= np.sqrt(np.maximum(scarce, 1))
    return margins


def _summed(values: Array) -> Array:
    """Over the window that ends at each row."""
    totals = values.cumsum(axis=0)
    totals[WINDOW:] -= totals[:-WINDOW]
    return totals


def _least_steps(values: Array, normal: Array, centres: Array) -> Array:
    """Each field's resolution. For one that has never moved, that is taken as a hundredth of its value."""
    changes = np.abs(np.diff(values, axis=0))
    least = changes.min(axis=0, where=normal[1:] & (changes > 0), initial=np.inf)
    return np.where(least < np.inf, least, np.maximum(np.abs(centres) / 100, 1e-9))


def _fitted(levels: Array, normal: Array, prior: Array) -> tuple[Array, Array]:
    """Each field's coefficients and offset: ridge regression towards `prior`."""
    weights = normal[LAGS:].T[:, None]
    counts = np.maximum(weights.sum(axis=2), 1)
    runs = np.stack([levels[LAGS - lag : len(levels) - lag].T for lag in range(LAGS + 1)], axis=1) * weights
    means = runs.sum(axis=2) / counts
    products = runs @ runs.transpose(0, 2, 1) - counts[..., None] * means[:, :, None] * means[:, None]
    past, following, tiny = products[:, 1:, 1:], products[:, 1:, :1], 1e-9 * np.eye(LAGS)
    left = products[:, 0, 0] - (following * np.linalg.solve(past + tiny, following)).sum(axis=(1, 2))
    pull = (_PRIOR * np.maximum(left / counts[:, 0], 1e-9))[:, None, None]
    found = np.linalg.solve(past + pull * np.eye(LAGS), following + pull * prior[..., None])[..., 0]
    return found, means[:, 0] - (found * means[:, 1:]).sum(axis=1)


def _foreseeable(stretch: Stretch, pause: float) -> Array:
    paused = stretch.clock[1:] - stretch.clock[:-1] > pause
    if not paused.any():
        return stretch.fresh
    return np.asarray(stretch.fresh & ~_near(np.append(False, paused), before=0, after=LAGS - 1)[:, None])


def _near(marked: Array, before: int, after: int) -> Array:
    """The rows that are marked, or at most so many rows after or before a marked one."""
    return np.asarray(np.convolve(marked, np.ones(before + after + 1))[before : before + len(marked)] > 0)
