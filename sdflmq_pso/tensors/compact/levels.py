"""Single values as whole numbers of one step. At a coarse step, all but the largest become 0."""

from dataclasses import dataclass

import numpy as np

from sdflmq_pso.tensors.weights import Array

_MOST_STEPS = 32767
# A value is rounded up from this share of a step. Favouring 0 saves more bits than it adds error.
_THRESHOLD = 0.6
# The top bits of a positive float32 sort it into one of 32 bins an octave.
_BIN_SHIFT, _BINS_AN_OCTAVE = 18, 32


@dataclass(frozen=True)
class Levels:
    step: float
    levels: Array

    def values(self) -> Array:
        return self.levels.astype(np.float32) * np.float32(self.step)


@dataclass(frozen=True)
class Goal:
    """Spend `bits`, or more if the squared error would be above `most`, or fewer once it is below `least`."""

    bits: float
    most: float
    least: float

    def choose(self, bits: Array, errors: Array) -> int:
        """Among estimates in the order of rising bits."""
        affordable = max(0, int(np.count_nonzero(bits <= self.bits)) - 1)
        needed, enough = (int(np.count_nonzero(errors > bound)) for bound in (self.most, self.least))
        return min(max(min(affordable, enough), needed), len(bits) - 1)


@dataclass(frozen=True)
class Rounding:
    """A way to round an array, with estimates of its cost. With an infinite `step`, nothing is sent."""

    step: float
    bits: float
    error: float

    def apply(self, values: Array) -> Levels | None:
        if self.step == np.inf:
            return None
        steps = np.abs(values)
        steps *= np.float32(1 / self.step)
        steps += np.float32(1 - _THRESHOLD)
        np.minimum(np.floor(steps, out=steps), _MOST_STEPS, out=steps)
        np.copysign(steps, values, out=steps)
        # The step that fits these levels best is the one that the receiver multiplies by.
        energy = float(np.vdot(steps, steps))
        return Levels(float(np.vdot(steps, values)) / energy, steps.astype(np.int16)) if energy else None


def plan_rounding(values: Array, goal: Goal) -> Rounding:
    """From a histogram of the sizes of these float32 values, with each bin's lower edge as a threshold."""
    histogram = np.bincount(np.abs(values).reshape(-1).view(np.int32) >> _BIN_SHIFT)[::-1]
    counts = histogram[: 14 * _BINS_AN_OCTAVE]
    bins = (len(histogram) - 1 - np.arange(len(counts), dtype=np.int32)) << _BIN_SHIFT
    edges, sizes = (at.view(np.float32).astype(float) for at in (bins, bins + (1 << _BIN_SHIFT - 1)))
    steps = edges / _THRESHOLD
    if not steps[-1]:
        return Rounding(np.inf, 0, 0)
    sent, total, energy = (np.cumsum(counts * sizes**power) for power in range(3))
    whole = float(np.vdot(values, values))
    # What is below the threshold is left out. The rest is off by its spread, or by the rounding.
    left_out = energy[-1] - energy + max(0, whole - energy[-1] * 1.03)
    errors = left_out + np.minimum(energy - total**2 / sent, sent * steps**2 / 11)
    mean_level = np.maximum(total / sent / steps - 0.1, 1)
    bits = values.size * _entropy(sent / values.size) + sent * (1.1 + mean_level * _entropy(1 / mean_level))
    steps, bits = np.append(np.inf, steps), np.maximum.accumulate(np.append(0, bits))
    errors = np.append(whole, errors)
    chosen = goal.choose(bits, np.minimum.accumulate(errors))
    return Rounding(steps[chosen], bits[chosen], errors[chosen])


def _entropy(chance: Array) -> Array:
    """The bits of an event that has this chance."""
    chance = np.clip(chance, 1e-12, 1 - 1e-12)
    bits: Array = -chance * np.log2(chance) - (1 - chance) * np.log2(1 - chance)
    return bits
