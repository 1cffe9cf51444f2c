"""How many times the usual bits a federation spends. It rises while the remainder holds back learning."""

import numpy as np

from sdflmq_pso.tensors.compact.encoder import bit_shares, roundable
from sdflmq_pso.tensors.weights import Weights

MOST_EFFORT = 256.0
# The shares of a round's change that may ask for what is still waiting, and that may undo the last rounding.
_WAITING, _UNDOING = 0.12, 0.025
# Clients with like updates leave out the same things, and the coordinator then little more. So the response
# to a remainder with less than the usual energy is scaled up, to stand for theirs too.
_USUAL_ENERGY, _MOST_SCALING = 0.09, 30
_LONGEST_STRIDE = 1.1
# The bounds on one round's factor on the effort. Falling behind costs more than a few bytes too many.
_SLOWEST_FALL, _STEEPEST_RISE = 0.92, 3.0


def next_effort(
    effort: float,
    stride: float,
    weights: Weights,
    model: Weights,
    remainder: Weights,
    earlier: Weights | None,
) -> float:
    """Training has taken `model` to `weights`. That model lacked `remainder`, and the one before `earlier`.

    Training asks again for whatever it needs and has not got, while a remainder that does not matter is
    unrelated to the next change. So the signal is how far the change lies along the remainder.

    An exact mean has a `stride` of at most 1. A longer one is made of old remainders, and overshoots.
    """
    waiting, energy = _compare(weights, model, remainder)
    undoing = waiting - _compare(weights, model, earlier)[0] if earlier else 0
    undoing *= min(max(_USUAL_ENERGY / effort / max(energy, 1e-9), 1), _MOST_SCALING)
    signals = abs(waiting) / _WAITING, undoing / _UNDOING, min(stride / _LONGEST_STRIDE, 2) ** 3
    factor = min(max(*signals, _SLOWEST_FALL), _STEEPEST_RISE)
    return min(max(effort * factor, 1.0), MOST_EFFORT)


def _compare(weights: Weights, model: Weights, remainder: Weights) -> tuple[float, float]:
    """The remainder's projection on the change, and its energy: as shares of the change, over all tensors."""
    ratios = {}
    with np.errstate(all="ignore"):
        for spec in roundable(model.schema):
            change, left = weights.view(spec) - model.view(spec), remainder.view(spec)
            own = np.array([np.vdot(change, left), np.vdot(left, left)]) / np.vdot(change, change)
            if np.isfinite(own).all():
                ratios[spec] = np.clip(own, -1, 1)
    along, energy = sum((share * ratios[spec] for spec, share in bit_shares(ratios).items()), np.zeros(2))
    return float(along), float(energy)
