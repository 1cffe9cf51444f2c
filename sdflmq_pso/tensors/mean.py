"""FedAvg, one chunk at a time."""

import numpy as np

from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights


class RunningMean:
    """The weighted mean of all that was folded in, in the memory of one model.

    Each span keeps its own count of examples, so the chunks of several updates may interleave.
    """

    def __init__(self, schema: Schema) -> None:
        self.weights = Weights.zeros(schema)
        self._examples: dict[Span, int] = {}

    def fold(self, span: Span, values: Array, examples: int) -> None:
        mean = self.weights[span]
        before = self._examples.get(span, 0)
        total = self._examples[span] = before + examples
        if not before:
            mean[:] = values
        elif mean.dtype.kind != "f":
            np.maximum(mean, values, out=mean)
        else:
            # A convex sum cannot overflow, and keeps -inf as it is. Rounding a float64 sum to float32
            # restores any constant, but a float64 constant has to be left alone.
            with np.errstate(invalid="ignore", over="ignore"):
                mixed = np.multiply(mean, before / total, dtype=np.float64)
                mixed += np.multiply(values, examples / total, dtype=np.float64)
            np.copyto(mean, mixed, where=mean != values if mean.itemsize == 8 else True)
