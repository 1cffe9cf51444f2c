"""Bounds on what one client can do to the model. A client keeps to them, and whoever it sends to checks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sdflmq_pso.aggregation.differences import difference, squares, stretch
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, Weights

# Rounding may lengthen a clipped update: by this share of the bound, and of the model's own norm.
EXACT_SLACK, LOSSY_SLACK, MODEL_SLACK = 1e-3, 0.1, 2.0**-20


@dataclass(frozen=True)
class Bounds:
    """`clip` is the largest L2 norm of a change to the parameters.

    Running statistics are outside it: they move by the scale of the data, and would use all of it up.
    """

    clip: float | None = None
    max_examples: int | None = None

    def limit(self, update: Update, origin: Weights) -> Update:
        """One client's update, whose norm is known, cut down where it has to be."""
        if self.max_examples and update.examples > self.max_examples:
            update = replace(update, examples=self.max_examples, capped=update.contributors)
        if self.clip and update.weights and (norm := max(update.norms.values())) > self.clip:
            shorter = stretch(update.weights, origin, self.clip / norm)
            norms = dict.fromkeys(update.norms, self.clip)
            update = replace(update, weights=shorter, norms=norms, clipped=update.contributors)
        return update


class NormCheck:
    """Follows the chunks of one update. A mean of updates that keep the bound keeps it too."""

    def __init__(self, clip: float, origin: Weights, *, lossy: bool) -> None:
        self._clip, self._origin = clip, origin
        self._allowed = clip * (1 + (LOSSY_SLACK if lossy else EXACT_SLACK))
        self._change = self._rounding = 0.0

    def check(self, span: Span, values: Array) -> None:
        for part in self._origin.schema.parameters_in(span):
            base = self._origin[part]
            change = difference(values[part.start - span.start : part.stop - span.start], base)
            self._change += squares(change)
            self._rounding += squares(np.where(change, base, 0)) * MODEL_SLACK**2
        if math.sqrt(self._change) > self._allowed + math.sqrt(self._rounding):
            raise InputError(f"its update is longer than --clip {self._clip:g} allows")
