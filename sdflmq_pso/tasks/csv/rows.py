"""Rows as numbers: the one form in which a model sees a file, a DataFrame or a sensor's readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sdflmq_pso.tasks.hashing import hashed
from sdflmq_pso.tasks.learners.examples import Array

Input = Mapping[str, Any]  # an entry of `agreed["features"]`

LONG_GAP = 10  # usual steps
# Readings without a time of their own may arrive at once, so for a sensor no pause under a minute is long.
BURST = 1 / (24 * 60)  # days
_STEPS_AT_ONCE = 1 << 20


def bucket(text: str, feature: Input) -> int:
    return int(hashed(text) % feature["buckets"])


def steps_recalled(lags: int) -> int:
    """How many earlier rows tell whether a pause is usual for a series."""
    return 2 * (lags + 2)


@dataclass(frozen=True)
class Rows:
    """Several series end to end, each in order of time.

    `values` has a column for each of the model's inputs. A text is its bucket, and a missing value is NaN.
    `clock` is in days if the times are dates.
    """

    labels: Sequence[str]
    sizes: Array
    clock: Array
    values: Array

    def __len__(self) -> int:
        return len(self.clock)

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    @cached_property
    def filled(self) -> Array:
        """With the series' last known value in place of a missing one."""
        return self._carried(self.values)

    @cached_property
    def known_at(self) -> Array:
        """When the first column last had a value."""
        return self._carried(np.where(np.isnan(self.values[:, :1]), np.nan, self.clock[:, None]))[:, 0]

    def previous(self, values: Array) -> Array:
        """For each row, the value of the row before it in its series."""
        shifted = np.concatenate([values[:1], values[:-1]])
        shifted[self.starts] = np.nan
        return shifted

    def unbroken(self, lags: int, gap: float) -> Array:
        """For each row, how many rows there are since the first column's last long gap.

        No pause up to `gap` is long. No later row has a say, so a stream gets the same result as a file.
        """
        known, rows = ~np.isnan(self.values[:, 0]), np.arange(len(self))
        waited = self.clock - self.previous(self.known_at)
        breaks, suspects = np.isnan(waited), np.flatnonzero(waited > gap)
        steps = np.where(known, waited, self.clock - self.previous(self.clock))
        recalled = np.arange(steps_recalled(lags) + 1)
        most = _STEPS_AT_ONCE // len(recalled)
        for at in (suspects[start : start + most] for start in range(0, len(suspects), most)):
            # A series' first row has no step, and stands in for those before it.
            first = self.starts[np.searchsorted(self.starts, at, "right") - 1]
            breaks[at] = _is_long(waited[at, None], steps[np.maximum(at[:, None] - recalled, first[:, None])])
        return np.asarray(rows - np.maximum.accumulate(np.where(breaks, rows, 0)) + (known | ~breaks))

    def _carried(self, values: Array) -> Array:
        missing = np.isnan(values)
        missing[self.starts] = False
        return carried(values, missing) if missing.any() else values


def carried(values: Array, missing: Array) -> Array:
    """With the value above in place of each one that is `missing`."""
    last = np.maximum.accumulate(np.where(missing, 0, np.arange(len(values))[:, None]), axis=0)
    return np.take_along_axis(values, last, axis=0)


def _is_long(pauses: Array, steps: Array) -> Array:
    """Over ten usual steps, unless a pause half as long comes once a window, as a shop's night does.

    The first of each pause's `steps` is its own.
    """
    rare = (2 * steps[:, 1:] >= pauses).sum(axis=1) < 2
    return np.asarray(rare & (2 * (LONG_GAP * steps < pauses).sum(axis=1) >= (steps >= 0).sum(axis=1)))
