"""What travels under masks: one vector of 64-bit words, which a tree adds up modulo 2⁶⁴."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sdflmq_pso.aggregation.masking.fixed_point import Encoder
from sdflmq_pso.aggregation.masking.noise import discrete_gaussian
from sdflmq_pso.aggregation.masking.streams import BLOCK, Mask, apply_masks, stream
from sdflmq_pso.tensors.schema import Schema, Span, Spec
from sdflmq_pso.tensors.weights import Array, Weights

POOL = "uint64"


def vector_schema(length: int) -> Schema:
    return Schema([Spec("masked", (length,), POOL)])


class ModularSum:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    @cached_property
    def weights(self) -> Weights:
        return Weights.zeros(self._schema)

    def fold(self, span: Span, values: Array, examples: int) -> None:
        total = self.weights[span]
        np.add(total, values, out=total)


class MaskedVector(Weights):
    """The `size` values of a change, and then the `tallies`. `noise` is a seed and a deviation.

    A block is made when it is read, and is the same each time. So this takes no memory, and a retry shows
    nothing new.
    """

    def __init__(
        self,
        change: Encoder | None,
        size: int,
        tallies: Array,
        masks: Sequence[Mask],
        noise: tuple[bytes, float] | None = None,
    ) -> None:
        super().__init__(vector_schema(size + len(tallies)), {})
        self._change = change
        self._size = size
        self._tallies = tallies
        self._masks = masks
        self._noise = noise
        self._recent: dict[int, Array] = {}

    def __getitem__(self, span: Span) -> Array:
        # The next read begins in this one's last block, or repeats it.
        numbers = range(span.start // BLOCK, -(-span.stop // BLOCK))
        self._recent = {n: self._recent[n] if n in self._recent else self._block(n) for n in numbers}
        parts = (
            own[max(span.start - n * BLOCK, 0) : span.stop - n * BLOCK] for n, own in self._recent.items()
        )
        return np.concatenate(list(parts))

    def _block(self, number: int) -> Array:
        start = number * BLOCK
        values = np.zeros(min(BLOCK, self.schema.size - start), np.int64)
        change, tallies = np.split(values, [max(self._size - start, 0)])
        if self._change and len(change):
            self._change.write(start, change)
            if self._noise:
                seed, sigma = self._noise
                change += discrete_gaussian(sigma, len(change), stream(seed, number))
        tallies[:] = self._tallies[max(start - self._size, 0) :][: len(tallies)]
        apply_masks(words := values.view(np.uint64), number, self._masks)
        return words
