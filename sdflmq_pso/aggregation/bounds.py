"""Bounds on what one client can do to the model. A client keeps to them, and whoever it sends to checks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sdflmq_pso.aggregation.differences import difference, distance, squares, stretch
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, Weights

# Rounding may lengthen a clipped update: by this share of the bound, and of the model's own norm.
EXACT_SLACK, LOSSY_SLACK, MODEL_SLACK = 1e-3, 0.1, 2.0**-20
# A lossy codec also rounds each value to its tensor's own type.
HALF_SLACK = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class Bounds:
    """`clip` is the largest L2 norm of a difference from the global model."""

    clip: float | None = None
    max_examples: int | None = None

    def __bool__(self) -> bool:
        return bool(self.clip or self.max_examples)

    def limit(self, update: Update, model: Weights | None) -> Update:
        """One client's update, cut down where it has to be. What is not finite stays, to be refused."""
        if self.max_examples and update.examples > self.max_examples:
            update = replace(update, examples=self.max_examples, capped=update.contributors)
        if self.clip and update.weights:
            assert model
            if (norm := distance(update.weights, model)) > self.clip:
                shorter = stretch(update.weights, model, self.clip / norm, buffers=True)
                update = replace(update, weights=shorter, clipped=update.contributors)
        return update


class NormCheck:
    """Follows the chunks of one update. A mean of updates that keep the bound keeps it too."""

    def __init__(self, clip: float, model: Weights, *, lossy: bool) -> None:
        self._clip, self._model = clip, model
        self._allowed = clip * (1 + (LOSSY_SLACK if lossy else EXACT_SLACK))
        self._change = self._rounding = 0.0

    def check(self, span: Span, values: Array) -> None:
        if values.dtype.kind != "f":
            return
        base = self._model[span]
        change = difference(values, base)
        self._change += squares(change)
        self._rounding += squares(np.where(change, base, 0)) * HALF_SLACK.get(span.lossy, MODEL_SLACK) ** 2
        if math.sqrt(self._change) > self._allowed + math.sqrt(self._rounding):
            raise InputError(f"its update is longer than --clip {self._clip:g} allows")
