"""What travels under masks: a change in 32-bit words, and tallies in 64-bit ones. Their sums wrap around."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from sdflmq_pso.aggregation.masking.noise import discrete_gaussian
from sdflmq_pso.aggregation.masking.streams import BLOCK, Mask, apply_masks, stream
from sdflmq_pso.tensors.schema import Schema, Span, Spec
from sdflmq_pso.tensors.weights import Array, Weights

CHANGE, TALLIES = "uint32", "uint64"


def vector_schema(size: int, tallies: int) -> Schema:
    return Schema([Spec("change", (size,), CHANGE), Spec("tallies", (tallies,), TALLIES)])


def mask_blocks(schema: Schema) -> Iterator[Span]:
    """The spans that are masked in one piece. A block's number is its place among them."""
    for pool, size in sorted(schema.pools.items()):
        yield from (Span(pool, start, min(start + BLOCK, size)) for start in range(0, size, BLOCK))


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
    """`write` gives the change's `size` values, from any position on. `noise` is a seed and a deviation.

    A block is made when it is read, and is the same each time. So this takes no memory, and a retry shows
    nothing new.
    """

    def __init__(
        self,
        write: Callable[[int, Array], None],
        size: int,
        tallies: Array,
        masks: Sequence[Mask],
        noise: tuple[bytes, float] | None = None,
    ) -> None:
        super().__init__(vector_schema(size, len(tallies)), {})
        self._write, self._tallies, self._masks, self._noise = write, tallies, masks, noise
        self._blocks = list(mask_blocks(self.schema))
        self._first = {CHANGE: 0, TALLIES: -(-size // BLOCK)}
        self._recent: dict[int, Array] = {}

    def __getitem__(self, span: Span) -> Array:
        # The next read begins in this one's last block, or repeats it.
        first = self._first[span.pool]
        numbers = range(first + span.start // BLOCK, first - (-span.stop // BLOCK))
        self._recent = {n: self._recent[n] if n in self._recent else self._block(n) for n in numbers}
        starts = ((self._blocks[n].start, own) for n, own in self._recent.items())
        return np.concatenate([own[max(span.start - start, 0) : span.stop - start] for start, own in starts])

    def _block(self, number: int) -> Array:
        pool, start, stop, _ = self._blocks[number]
        if pool == TALLIES:
            words = self._tallies[start:stop].astype(pool)
        else:
            words = np.zeros(stop - start, pool)
            self._write(start, words.view(np.int32))
            if self._noise:
                seed, sigma = self._noise
                words += discrete_gaussian(sigma, len(words), stream(seed, number)).astype(pool)
        apply_masks(words, number, self._masks)
        return words
