"""FedAvg, one chunk at a time."""

from functools import cached_property

import numpy as np

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights


class WeightedMean:
    """Clients send their weights as they are."""

    def encode(self, update: Update, model: Weights) -> Update:
        return update

    def reducer(self, schema: Schema) -> "RunningMean":
        return RunningMean(schema)

    def decode(self, total: Update, model: Weights) -> Weights:
        assert total.weights
        return Weights(model.schema, total.weights.pools)


class RunningMean:
    """The weighted mean of all that was folded in, in the memory of one model.

    Each span keeps its own count of examples, so the chunks of several updates may interleave.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._examples: dict[Span, int] = {}

    @cached_property
    def weights(self) -> Weights:
        return Weights.zeros(self._schema)

    def fold(self, span: Span, values: Array, examples: int) -> None:
        mean = self.weights[span]
        before = self._examples.get(span, 0)
        total = self._examples[span] = before + examples
        if not before:
            mean[:] = values
        elif mean.dtype.kind != "f":
            np.maximum(mean, values, out=mean)
        elif before >= examples:
            mean[:] = _mix(mean, values, examples / total)
        else:
            mean[:] = _mix(values, mean, before / total)


def _mix(heavy: Array, light: Array, share: float) -> Array:
    """A step from the heavier towards the lighter, which leaves a constant exactly as it is."""
    try:
        with np.errstate(invalid="raise", over="raise"):
            mixed: Array = light - heavy
            mixed *= share
            mixed += heavy
    except FloatingPointError:
        # A convex sum is slower, but cannot overflow, and keeps -inf.
        with np.errstate(invalid="ignore", over="ignore"):
            mixed = np.where(heavy == light, heavy, heavy * (1 - share) + light * share)
    return mixed
