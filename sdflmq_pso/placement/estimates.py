"""One cost of every client, learned from noisy readings. All values are natural logarithms of seconds."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdflmq_pso.placement.packing import coarse, pack, unpack
from sdflmq_pso.swarm.swarm import Floats

Ints = NDArray[np.intp]

_DRIFT = 0.025**2  # a client's own change from one reading to the next
_SURPRISE = 3.0  # standard deviations
_ROUND_NOISE = 0.08  # what all of a round's readings may share


class Estimates:
    """Each client's own readings, pulled towards a line that is fitted through the whole fleet's.

    The line predicts this cost from a `hint`, another cost of the same client. Its slope is learned, so a
    hint counts only as far as it has proved right. `spread` is the deviation among clients to expect
    before any is measured.
    """

    def __init__(self, spread: float, slope: float = 0.0, slope_deviation: float = 0.5) -> None:
        self._spread, self._prior_slope, self._slope_precision = spread, slope, slope_deviation**-2
        # For each client: the mean of its readings, their precision, and 1 after a surprisingly slow one.
        self._own: Floats = np.zeros((3, 0))
        self._stalled = False
        self.noise = 0.12**2
        self.slope = slope
        self.mean: Floats = np.zeros(0)
        self.variance: Floats = np.zeros(0)

    @property
    def measured(self) -> NDArray[np.bool_]:
        return np.asarray(self._own[1] > 0)

    def select(self, old: Ints) -> None:
        """Renumber the clients: the new i is the old `old[i]`, or a newcomer where that is -1."""
        self._own = np.c_[self._own, np.zeros(3)][:, old]

    def shift(self, amount: float | Floats) -> None:
        """Move the readings so far, because the work or the clients are known to have changed."""
        self._own[0] += amount
        self.mean = self.mean + amount

    def doubt(self, variance: float | Floats) -> None:
        """Trust the readings so far less."""
        self._own[1] /= 1 + self._own[1] * variance

    def refresh(self, hint: Floats, hint_variance: Floats, default: float) -> None:
        """Work out `mean` and `variance`. `default` is the typical cost while there is no reading."""
        self._own = coarse(self._own)
        value, precision, _ = self._own
        hint = hint - hint.mean()
        slope = self._prior_slope
        scatter = self._unexplained(slope, hint)
        for _ in range(2):
            loose = scatter + slope**2 * hint_variance
            weight = precision / (1 + precision * loose)
            total, moment = weight.sum() + 1e-3, weight @ hint
            centre, level = moment / total, (weight @ value + 1e-3 * default) / total
            offset = hint - centre
            firmness = weight @ offset**2 + self._slope_precision
            slope = ((weight * offset) @ value + self._slope_precision * self._prior_slope) / firmness
            line = level + slope * offset
            # A few clients that happen to be alike must not end the search for a fast one: the
            # expected spread counts as six clients.
            sure = weight * loose
            scatter = (sure**2 @ (value - line) ** 2 + 6 * self._unexplained(slope, hint)) / (sure.sum() + 6)
        loose = scatter + slope**2 * hint_variance
        pull = 1 / (1 + precision * loose)
        self.slope = float(slope)
        self.mean = value + pull * (line - value)
        self.variance = pull * loose + pull**2 * (min(1 / total, 4.0) + offset**2 / firmness)

    def observe(
        self, who: Ints, values: Floats, blur: Floats, weight: Floats, new_job: bool
    ) -> Floats | None:
        """Take one reading each of `who`, with `blur` added to its variance and `weight` as its credit.

        Returns how far each client was found to have jumped, or None if the whole round was a stall.
        """
        jumps = np.zeros(self.mean.size)
        if not who.size:
            return jumps
        variance = self.noise + blur
        credible = weight > 0.5
        common = self._common(who[credible], values[credible], variance[credible], new_job)
        if common > 0 and not new_job and not self._stalled:
            self._stalled = True
            return None
        self._stalled = False
        # Stalls only ever slow a round, so a common gain is real. A lasting loss is put down to the
        # whole fleet only if most of it was seen: otherwise the others deserve a try.
        if new_job or common < 0 or 2 * who.size > self.mean.size:
            self.shift(common)

        value, precision, warned = self._own[:, who]
        error = values - self.mean[who]
        expected = self.variance[who] + variance
        surprise = (error**2 > _SURPRISE**2 * expected) & (precision > 0) & credible
        held = surprise & (error > 0) & (warned == 0)
        jumped = surprise & ~held
        familiar = credible & (self.variance[who] < self.noise) & (blur < self.noise)
        if count := int(familiar.sum()):
            ratio = np.minimum(error**2 / expected, 6)[familiar].mean()
            self.noise = min(max(self.noise * (1 + (ratio - 1) * count / (count + 15)), 0.04**2), 0.5**2)

        precision = np.where(jumped, 0, precision / (1 + precision * _DRIFT))
        gain = np.where(held, 0, weight / variance)
        value += (values - value) * gain / np.maximum(precision + gain, 1e-12)
        self._own[:, who] = value, precision + gain, held
        jumps[who] = np.where(jumped, error, 0)
        return jumps

    def save(self) -> list[Any]:
        return [pack(self._own), float(self.noise), self._stalled]

    def load(self, saved: list[Any], clients: int) -> None:
        own, self.noise, self._stalled = saved
        self._own = unpack(own, 3, clients)

    def _unexplained(self, slope: float, hint: Floats) -> float:
        return max(self._spread**2 - slope**2 * float(hint @ hint) / hint.size, 0.25**2)

    def _common(self, who: Ints, values: Floats, variance: Floats, new_job: bool) -> float:
        """How far the readings stand from the beliefs all together, or 0 if that may be chance."""
        if who.size < (1 if new_job else 3) or not self.measured.any():
            return 0.0
        error, weight = values - self.mean[who], 1 / (self.variance[who] + variance)
        order = error.argsort()
        share = weight[order].cumsum() / weight.sum()
        low, middle, high = error[order][share.searchsorted([0.2, 0.5, 0.8])].tolist()
        chance = math.hypot(1.25 / math.sqrt(weight.sum()), _ROUND_NOISE)
        agreed = min(low / middle, high / middle) > 0.4 if abs(middle) > _SURPRISE * chance else False
        return float(middle) if new_job or agreed else 0.0
