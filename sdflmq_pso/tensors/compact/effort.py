"""How many times the usual bits a federation spends. It rises while the remainder holds back learning."""

import numpy as np

from sdflmq_pso.tensors.compact.encoder import bit_shares, roundable
from sdflmq_pso.tensors.weights import Weights

MOST_EFFORT = 256.0
# The share of a round's progress that may wait in the remainder.
_ALLOWED = 0.15
# The bounds on one round's factor on the effort. Falling behind costs more than a few bytes too many.
_SLOWEST_FALL, _STEEPEST_RISE = 0.8, 2.5


def held_back(weights: Weights, base: Weights, remainder: Weights) -> float:
    """How much of the change from `base` to `weights` had been waiting in the `remainder` already.

    Training asks again for what it needs and has not got. A remainder that is only noise gives 0.
    """
    ratios = {}
    with np.errstate(all="ignore"):
        for spec in roundable(base.schema):
            change = np.subtract(weights.view(spec), base.view(spec), dtype=float)
            if np.isfinite(ratio := np.vdot(change, remainder.view(spec)) / np.vdot(change, change)):
                ratios[spec] = min(abs(float(ratio)), 1)
    return sum(share * ratios[spec] for spec, share in bit_shares(ratios).items())


def next_effort(effort: float, held_back: float) -> float:
    factor = min(max(held_back / _ALLOWED, _SLOWEST_FALL), _STEEPEST_RISE)
    return min(max(effort * factor, 1.0), MOST_EFFORT)
