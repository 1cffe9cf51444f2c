"""An update as its difference from the global model."""

import math
from collections.abc import Iterator

import numpy as np

from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights, numpy_dtype

# Values are worked on in blocks that fit a CPU's cache, so no step needs the memory of another model.
BLOCK = 2**15
# Squares below the first lose digits in float32. The second stands for infinity, which JSON cannot hold.
_TINY, _LONGEST = 1e-25, 1e99


def blocks(span: Span) -> Iterator[Span]:
    for start in range(span.start, span.stop, BLOCK):
        yield Span(span.pool, start, min(start + BLOCK, span.stop))


def parameter_blocks(schema: Schema) -> Iterator[Span]:
    for span in schema.parameters:
        yield from blocks(span)


def difference(values: Array, base: Array) -> Array:
    """In float64. Where the model is not finite, as in an attention mask, nothing counts as changed."""
    with np.errstate(invalid="ignore", over="ignore"):
        change: Array = np.subtract(values, base, dtype=np.float64)
    return change if (finite := np.isfinite(base)).all() else np.where(finite, change, 0)


def squares(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.einsum("i,i->", values, values, dtype=np.float64))


def distance(weights: Weights, model: Weights) -> float:
    """The L2 norm of the difference, over the parameters."""
    total = 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        for span in parameter_blocks(model.schema):
            change = weights[span] - model[span]
            # The tensor's own type is several times as fast as float64, which only extreme values need.
            quick = float(np.einsum("i,i->", change, change))
            total += quick if _TINY < quick < math.inf else squares(difference(weights[span], model[span]))
    return min(math.sqrt(total), _LONGEST)


def length(model: Weights) -> float:
    """The L2 norm of the finite parameters."""
    parts = (model[span] for span in parameter_blocks(model.schema))
    return math.sqrt(sum(squares(values[np.isfinite(values)]) for values in parts))


def stretch(weights: Weights, model: Weights, factor: float) -> Weights:
    """A copy whose parameters differ from those of `model` by `factor` times as much."""
    stretched = weights.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        for span in parameter_blocks(model.schema):
            stretched[span][:] = model[span] + factor * difference(weights[span], model[span])
    return stretched


def add_remainders(weights: Weights, model: Weights) -> None:
    """Add to trained half floats what was rounded off when they were loaded from `model`.

    Steps that are smaller than a half float's last digit then add up in the global model.
    """
    for spec in model.schema.half_floats:
        exact = model.view(spec)
        weights.view(spec)[...] += difference(
            exact, exact.astype(numpy_dtype(spec.dtype)).astype(exact.dtype)
        )
