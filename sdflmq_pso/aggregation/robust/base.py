"""The seam for a rule that is no sum, and so has to see the roots' updates one by one."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from typing import ClassVar

from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, Weights


class Combiner(ABC):
    """Makes one model of one attempt's updates. Their order of arrival must not change the result.

    `origin` is the update of a client that has changed nothing. Up to `bad` of the clients may send anything.
    """

    # Whether a chunk is forgotten once every root has sent it. The roots are then kept in step.
    chunkwise: ClassVar[bool] = False

    def __init__(self, origin: Weights, roots: Collection[str], bad: int) -> None:
        self.origin, self.bad = origin, bad
        self.unheard = set(roots)
        # What the roots that have an update claim.
        self.examples: dict[str, int] = {}

    @cached_property
    def weights(self) -> Weights:
        """The result, once `finish` has returned."""
        return Weights.zeros(self.origin.schema)

    def announce(self, root: str, examples: int) -> None:
        """This comes before the root's chunks. A root without examples sends none."""
        self.unheard.remove(root)
        if examples:
            self.examples[root] = examples

    @abstractmethod
    def take(self, root: str, span: Span, values: Array) -> None:
        """All roots cut their updates into the same spans, and each span comes once from each."""

    @abstractmethod
    def finish(self) -> dict[str, float]:
        """Complete `weights`, after the last chunk. Returns each root's share in them, if that is known."""
