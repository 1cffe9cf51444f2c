"""How many times the usual bits a federation spends. It rises while the remainder holds back learning."""

import numpy as np

from sdflmq_pso.tensors.compact.encoder import bit_shares, roundable
from sdflmq_pso.tensors.weights import Weights

MOST_EFFORT = 256.0
# The shares of a round's change that may ask for what is still waiting, and that may undo the last rounding.
_WAITING, _UNDOING = 0.12, 0.025
# The bounds on one round's factor on the effort. Falling behind costs more than a few bytes too many.
_SLOWEST_FALL, _STEEPEST_RISE = 0.92, 2.5


def next_effort(
    effort: float, weights: Weights, model: Weights, remainder: Weights, earlier: Weights | None
) -> float:
    """Training has taken `model` to `weights`. That model lacked `remainder`, and the one before `earlier`.

    Training asks again for whatever it needs and has not got, while a remainder that does not matter is
    unrelated to the next change. So the signal is how far the change lies along the remainder.
    """
    waiting = _along(weights, model, remainder)
    undoing = waiting - _along(weights, model, earlier) if earlier else 0
    factor = min(max(abs(waiting) / _WAITING, undoing / _UNDOING, _SLOWEST_FALL), _STEEPEST_RISE)
    return min(max(effort * factor, 1.0), MOST_EFFORT)


def _along(weights: Weights, model: Weights, remainder: Weights) -> float:
    """The remainder's projection on the change, as a multiple of that, in the mean over the tensors."""
    ratios = {}
    with np.errstate(all="ignore"):
        for spec in roundable(model.schema):
            change = weights.view(spec) - model.view(spec)
            if np.isfinite(ratio := np.vdot(change, remainder.view(spec)) / np.vdot(change, change)):
                ratios[spec] = float(np.clip(ratio, -1, 1))
    return sum(share * ratios[spec] for spec, share in bit_shares(ratios).items())
