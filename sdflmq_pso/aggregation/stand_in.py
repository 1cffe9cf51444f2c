"""A late client's update, kept so that it can stand in for that client in later rounds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdflmq_pso.aggregation.differences import blocks, difference
from sdflmq_pso.aggregation.mean import RunningMean
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Weights

# The running mean takes whole weights, so they are counted in these parts of an example.
_FINE = 2**30


@dataclass
class StandIn:
    """`change` has the differences of the trained floats. Buffers and integers are as the client left them.

    A difference of running statistics, added in every round, could take a variance below zero.
    """

    change: Weights
    examples: int
    # The round in which its client was asked.
    round: int
    clipped: bool = False
    capped: bool = False
    uses: int = 0

    @classmethod
    def of(cls, update: Update, base: Weights, round: int) -> "StandIn":
        """This takes over the update's memory."""
        assert update.weights
        change = Weights(base.schema, update.weights.pools)
        for span, trained in _parts(base.schema):
            if trained:
                change[span][:] = difference(change[span], base[span])
        return cls(change, update.examples, round, bool(update.clipped), bool(update.capped))


def mean_with(fresh: Update, stand_ins: Sequence[tuple[StandIn, float]], model: Weights) -> Weights:
    """The weighted mean of the fresh updates and of each stand-in added to `model`."""
    mean = RunningMean(model.schema)
    for span, trained in _parts(model.schema):
        if fresh.weights:
            mean.fold(span, fresh.weights[span], fresh.examples * _FINE)
        for stand_in, weight in stand_ins:
            values = stand_in.change[span]
            mean.fold(span, model[span] + values if trained else values, math.ceil(weight * _FINE))
    return mean.weights


def _parts(schema: Schema) -> Iterator[tuple[Span, bool]]:
    for spec in schema.specs:
        span = schema.spans[spec.name]
        trained = np.dtype(span.pool).kind == "f" and not spec.buffer
        yield from ((block, trained) for block in blocks(span))
