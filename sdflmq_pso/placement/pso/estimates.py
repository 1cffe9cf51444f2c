"""One cost of every client, learned from noisy readings. All values are natural logarithms of seconds."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdflmq_pso.placement.pso.packing import coarse, pack, unpack
from sdflmq_pso.swarm.swarm import Floats

Ints = NDArray[np.intp]

_DRIFT = 0.025**2  # a client's own change from one reading to the next
_NO_CEILING = 99.0
_SURPRISE = 3.0  # standard deviations
_ROUND_NOISE = 0.08  # what all of a round's readings may share
# Untested readings lose trust, so that they are tested again. A round adds this variance over a whole fleet.
_FADING = 0.02


@dataclass
class Readings:
    """What a round showed of one cost, by each client's place in that round."""

    exact: dict[int, float] = field(default_factory=dict)
    at_most: dict[int, float] = field(default_factory=dict)
    blur: dict[int, float] = field(default_factory=dict)
    """Further variance of some of the `exact`."""

    def pop(self, who: int) -> "Readings":
        """Move one client's readings out, where it has the place 0."""
        return Readings(*({0: part.pop(who)} if who in part else {} for part in (self.exact, self.at_most)))


class Estimates:
    """Each client's own readings, pulled towards a line that is fitted through the whole fleet's.

    The line predicts this cost from a `hint`, another cost of the same client. Its slope is learned, so a
    hint counts only as far as it has proved right. `spread` is the deviation among clients to expect
    before any is measured.
    """

    def __init__(self, spread: float, slope: float = 0.0, slope_deviation: float = 0.5) -> None:
        self._spread, self._prior_slope, self._slope_precision = spread, slope, slope_deviation**-2
        # For each client: the mean of its readings, their precision, 1 after a surprisingly slow one, and
        # a ceiling that the cost is known to be under.
        self._own: Floats = np.zeros((4, 0))
        self._stalled = False
        self.noise = 0.12**2
        self.mean: Floats = np.zeros(0)
        self.variance: Floats = np.zeros(0)

    @property
    def measured(self) -> NDArray[np.bool_]:
        return np.asarray(self._own[1] > 0)

    @property
    def untested(self) -> NDArray[np.bool_]:
        """True where there is neither a reading nor a ceiling."""
        return np.asarray(~self.measured & (self._own[3] > _NO_CEILING / 2))

    def spread(self, who: Ints) -> Floats:
        """The variance of the next reading of each of `who`."""
        return self.variance[who] + self.noise

    def select(self, old: Ints) -> None:
        """Renumber the clients: the new i is the old `old[i]`, or a newcomer where that is -1."""
        self._own = np.c_[self._own, [0, 0, 0, _NO_CEILING]][:, old]

    def shift(self, amount: float | Floats) -> None:
        """Move the readings so far, because the work or the clients are known to have changed."""
        self._own[[0, 3]] += amount
        self.mean = self.mean + amount

    def doubt(self, variance: float | Floats) -> None:
        """Trust the readings so far less."""
        self._own[1] /= 1 + self._own[1] * variance

    def refresh(self, hint: Floats, hint_variance: Floats, default: float, anchor: float = 0.0) -> None:
        """Work out `mean` and `variance`. `default` is the typical cost while there is no reading.

        With an `anchor`, it goes on counting as a reading of that precision for a typical client.
        """
        self._own = coarse(self._own)
        own, own_precision, _, ceiling = self._own
        value, precision = own, own_precision
        capped = (ceiling < _NO_CEILING / 2) & (own_precision == 0)
        if own_precision.any() and not anchor:
            default = float(own @ own_precision / own_precision.sum())
        elif capped.any() and not anchor:
            default = float(ceiling[capped].mean())
        hint, pull_to_default = hint - hint.mean(), anchor or 1e-3
        slope = self._prior_slope
        scatter = self._unexplained(slope, hint)
        for _ in range(3):
            loose = scatter + slope**2 * hint_variance
            weight = precision / (1 + precision * loose)
            total = weight.sum() + pull_to_default
            centre = weight @ hint / total
            level, offset = (weight @ value + pull_to_default * default) / total, hint - centre
            firmness = weight @ offset**2 + anchor * centre**2 + self._slope_precision
            moment = (weight * offset) @ value - anchor * centre * default
            slope = (moment + self._slope_precision * self._prior_slope) / firmness
            line = level + slope * offset
            # A few clients that happen to be alike must not end the search for a fast one: the
            # expected spread counts as six clients.
            sure = weight * loose
            scatter = (sure**2 @ (value - line) ** 2 + 6 * self._unexplained(slope, hint)) / (sure.sum() + 6)
            if capped.any():
                implied, firm = _as_reading(ceiling, line, loose)
                value, precision = np.where(capped, implied, own), np.where(capped, firm, own_precision)
        loose = scatter + slope**2 * hint_variance
        pull = 1 / (1 + precision * loose)
        self.mean = value + pull * (line - value)
        self.variance = pull * loose + pull**2 * (min(1 / total, 1.0) + offset**2 / firmness)

    def take(self, who: Ints, readings: Readings, new_job: bool) -> None:
        """Take in a round's readings of the clients `who`."""
        read, capped = who[list(readings.exact)], who[list(readings.at_most)]
        fading = np.full(self.mean.size, _FADING / max(self.mean.size, 10))
        fading[read] = 0
        self.doubt(fading)
        blur = np.array([readings.blur.get(i, 0.0) for i in readings.exact])
        self.observe(read, np.array([*readings.exact.values()]), blur, new_job)
        value, precision, _, ceiling = self._own[:, capped]
        bounds, deviation = np.array([*readings.at_most.values()]), math.sqrt(self.noise)
        self._own[0, capped] = value - 0.3 * np.clip(value - bounds, 0, None)
        self._own[1, capped] = np.where(value > bounds + 2 * deviation, 0, precision)
        self._own[3, capped] = np.minimum(ceiling + 0.02, bounds + deviation)

    def observe(self, who: Ints, values: Floats, blur: Floats, new_job: bool) -> Floats:
        """Take one reading each of `who`, with `blur` added to its variance.

        Returns how far each client was found to have jumped.
        """
        jumps = np.zeros(self.mean.size)
        if not who.size:
            return jumps
        variance = self.noise + blur
        common = self._common(who, values, variance, new_job)
        if common > 0 and not new_job and not self._stalled:
            self._stalled = True
            return jumps
        self._stalled = False
        # Stalls only ever slow a round, so a gain that luck cannot explain is real. A lasting loss is put
        # down to the whole fleet only if most of it was seen: otherwise the others deserve a try.
        if new_job or (common < -5 * _ROUND_NOISE and who.size > 5) or 2 * who.size > self.mean.size:
            self.shift(common)

        value, precision, warned, _ = self._own[:, who]
        error = values - self.mean[who]
        expected = self.variance[who] + variance
        surprise = (error**2 > _SURPRISE**2 * expected) & (precision > 0)
        held = surprise & (error > 0) & (warned == 0)
        jumped = surprise & ~held
        familiar = (self.variance[who] < self.noise) & (blur < self.noise)
        if count := int(familiar.sum()):
            ratio = np.minimum(error**2 / expected, 6)[familiar].mean()
            self.noise = min(max(self.noise * (1 + (ratio - 1) * count / (count + 15)), 0.04**2), 0.5**2)

        precision = np.where(jumped, 0, precision / (1 + precision * _DRIFT))
        gain = np.where(held, 0, 1 / variance)
        self._own[:3, who] = value + (values - value) * gain / (precision + gain), precision + gain, held
        jumps[who] = np.where(jumped, error, 0)
        return jumps

    def save(self) -> list[Any]:
        return [pack(self._own), float(self.noise), self._stalled]

    def load(self, saved: list[Any], clients: int) -> None:
        own, self.noise, self._stalled = saved
        self._own = unpack(own, 4, clients)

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


def _as_reading(ceiling: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The reading, and its precision, that moves a normal belief as cutting it off at `ceiling` does."""
    deviation = np.sqrt(variance)
    score = np.minimum((ceiling - mean) / deviation, 2.5)
    # A fit, within 0.1, to how far a cut at `score` lowers a standard normal's mean.
    drop = np.where(
        score < 0, (np.sqrt(score**2 + 2.55) - score) / 2, 0.8 * np.exp(-0.8 * score - 0.22 * score**2)
    )
    shrink = np.clip(drop * (drop + score), 1e-3, 0.9)
    return mean - deviation * drop / shrink, shrink / (1 - shrink) / variance
