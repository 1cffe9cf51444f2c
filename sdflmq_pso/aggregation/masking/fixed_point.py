"""A model's change as 32-bit integers, one for each value, with the pools in the order of their names."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sdflmq_pso.aggregation.differences import blocks, difference, squares
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, Weights

# Each tensor has a step of its own, until there are this many of its kind. Further ones share those steps.
GROUPS_OF_A_KIND = 32


class _Tensor(NamedTuple):
    offset: int
    span: Span
    group: int


class FixedPoint:
    """Changes are measured from `origin`, in steps of a power of two for each of so many `groups` of tensors.

    Under differential privacy `clip` is set. All clients then weigh the same, a change is in units of `clip`,
    and only parameters move: noise could take a variance below zero, and an integer has no norm to bound.
    """

    def __init__(self, origin: Weights, clip: float | None = None) -> None:
        self.origin, self.clip = origin, clip
        self._tensors: list[_Tensor] = []
        schema, offset = origin.schema, 0
        seen: Counter[str] = Counter()
        groups: dict[tuple[str, int], int] = {}
        for spec in sorted(schema.specs, key=lambda spec: schema.spans[spec.name].pool):
            span = schema.spans[spec.name]
            kind = "integer" if not _is_float(span) else "buffer" if spec.buffer else "parameter"
            if spec.size and (kind == "parameter" or not clip):
                group = 0 if clip else groups.setdefault((kind, seen[kind] % GROUPS_OF_A_KIND), len(groups))
                self._tensors.append(_Tensor(offset, span, group))
                seen[kind] += 1
            offset += spec.size
        self.groups = len(groups) or 1

    def parts(self, start: int, stop: int) -> Iterator[tuple[Span, slice, int]]:
        """What moves between these positions: its span, its place counted from `start`, and its group."""
        for index in range(max(bisect_right(self._tensors, start, key=_offset) - 1, 0), len(self._tensors)):
            offset, (pool, first, last, _), group = self._tensors[index]
            if offset >= stop:
                return
            shift = offset - first - start
            for span in blocks(Span(pool, max(first, -shift), min(last, stop - start - shift))):
                yield span, slice(span.start + shift, span.stop + shift), group

    def decode(self, sums: Array, exponents: Sequence[int], examples: int, clients: int) -> Weights:
        """The mean of the clients' weights."""
        mean, divisor = self.origin.copy(), clients / self.clip if self.clip else examples
        for span, place, group in self.parts(0, mean.schema.size):
            base, change = mean[span], sums[place] * math.ldexp(1, exponents[group]) / divisor
            if _is_float(span):
                base[:] = base + change
            else:
                base[:] = base.astype(np.int64) + np.rint(change).astype(np.int64)
        return mean


class Encoder:
    """One client's change. `ranges` has the largest size in each group, times the client's weight."""

    def __init__(self, scheme: FixedPoint, update: Update) -> None:
        self._scheme, self._weights = scheme, update.weights
        peaks, total = np.zeros(scheme.groups), 0.0
        for span, _, group in scheme.parts(0, scheme.origin.schema.size) if update.weights else ():
            change = self._change(span)
            peaks[group] = max(peaks[group], change.max(), -change.min())
            total += squares(change) if scheme.clip else 0
        # A clipped update was rounded afterwards, and may be a little too long. With this margin, and with
        # rounding towards zero, the change is never longer than 1, as the accounting assumes.
        self._weight = (1 - 1e-9) / max(scheme.clip, total**0.5) if scheme.clip else update.examples
        self.ranges = peaks * self._weight

    def write(self, start: int, values: Array, exponents: Sequence[int]) -> None:
        """Into `values`, which are zeros, and lie at `start`."""
        for span, place, group in self._scheme.parts(start, start + len(values)) if self._weights else ():
            change = self._change(span)
            change *= math.ldexp(self._weight, -exponents[group])
            values[place] = change if self._scheme.clip else np.rint(change, out=change)

    def _change(self, span: Span) -> Array:
        assert self._weights
        values, base = self._weights[span], self._scheme.origin[span]
        if _is_float(span):
            return difference(values, base)
        return (values.astype(np.int64) - base.astype(np.int64)).astype(np.float64)


def _offset(tensor: _Tensor) -> int:
    return tensor.offset


def _is_float(span: Span) -> bool:
    return span.pool.startswith("float")
