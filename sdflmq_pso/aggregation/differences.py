"""An update as its difference from the global model."""

import math
from collections.abc import Iterator

import numpy as np

from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights

# Values are worked on in blocks that fit a CPU's cache, so no step needs the memory of another model.
BLOCK = 2**15


def blocks(span: Span) -> Iterator[Span]:
    for start in range(span.start, span.stop, BLOCK):
        yield Span(span.pool, start, min(start + BLOCK, span.stop))


def float_blocks(schema: Schema) -> Iterator[Span]:
    for pool, size in schema.pools.items():
        if np.dtype(pool).kind == "f":
            yield from blocks(Span(pool, 0, size))


def difference(values: Array, base: Array) -> Array:
    """In float64. Where the model is not finite, as in an attention mask, nothing counts as changed."""
    with np.errstate(invalid="ignore", over="ignore"):
        change: Array = np.subtract(values, base, dtype=np.float64)
    if not (finite := np.isfinite(base)).all():
        change[~finite] = 0
    return change


def squares(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.einsum("i,i->", values, values, dtype=np.float64))


def distance(weights: Weights, model: Weights) -> float:
    """The L2 norm of the difference, over all floats."""
    return math.sqrt(sum(squares(difference(weights[s], model[s])) for s in float_blocks(model.schema)))


def stretch(weights: Weights, model: Weights, factor: float, *, buffers: bool) -> Weights:
    """A copy whose difference from `model` is `factor` times as large, in the buffers too if asked."""
    schema = model.schema
    stretched = Weights.zeros(schema)
    for spec in schema.specs:
        span = schema.spans[spec.name]
        if np.dtype(span.pool).kind != "f" or (spec.buffer and not buffers):
            stretched[span][:] = weights[span]
            continue
        for block in blocks(span):
            with np.errstate(over="ignore", invalid="ignore"):
                stretched[block][:] = model[block] + factor * difference(weights[block], model[block])
    return stretched
