"""The two seams of aggregation: what a client sends and what it means, and how a node folds it."""

from typing import Protocol

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights


class Reducer(Protocol):
    """Folds chunks in the memory of one model. Neither their order nor the tree may change the result.

    A span of `weights` is complete, and is sent on, as soon as every update's chunk has been folded into it.
    """

    @property
    def weights(self) -> Weights: ...

    def fold(self, span: Span, values: Array, examples: int) -> None: ...


class Aggregation(Protocol):
    def encode(self, update: Update, model: Weights) -> Update:
        """At a client: what it sends for the weights that it has trained."""

    def reducer(self, schema: Schema) -> Reducer: ...

    def decode(self, total: Update, model: Weights) -> Weights:
        """At the coordinator: the aggregate weights, for the server optimiser."""
