"""A model's change as whole numbers, one for each value, with the pools in the order of their names."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sdflmq_pso.aggregation.differences import blocks, difference, squares
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights

SCALE = 2.0**24


@dataclass(frozen=True)
class FixedPoint:
    """Changes are measured from `origin`.

    Under differential privacy `clip` is set. All clients then weigh the same, a change is in units of `clip`,
    and only parameters move.
    """

    origin: Weights
    clip: float | None = None

    def parts(self, start: int, stop: int) -> Iterator[tuple[Span, slice]]:
        """The spans of the model that lie between these positions, and where, counted from `start`."""
        offset = 0
        for pool, size in sorted(self.origin.schema.pools.items()):
            first, last = max(start - offset, 0), min(stop - offset, size)
            for span in blocks(Span(pool, first, last)):
                yield span, slice(offset + span.start - start, offset + span.stop - start)
            offset += size

    def decode(self, sums: Array, examples: int, clients: int) -> Weights:
        """The mean of the clients' weights."""
        model, mean = self.origin, Weights.zeros(self.origin.schema)
        unit = self.clip / (SCALE * clients) if self.clip else 1 / (SCALE * examples)
        for span, place in self.parts(0, model.schema.size):
            base, change = model[span], sums[place] * unit
            if base.dtype.kind == "f":
                mean[span][:] = base + change
            else:
                mean[span][:] = base.astype(np.int64) + np.rint(change).astype(np.int64)
        for span in _frozen(model.schema) if self.clip else ():
            mean[span][:] = model[span]
        return mean


class Encoder:
    """One client's change."""

    def __init__(self, scheme: FixedPoint, update: Update) -> None:
        self._scheme, self._weights, schema = scheme, update.weights, scheme.origin.schema
        self._frozen = list(_frozen(schema)) if scheme.clip else []
        self._peak = total = 0.0
        for span, _ in scheme.parts(0, schema.size) if update.weights else ():
            change = self._change(span)
            self._peak = max(self._peak, change.max(), -change.min())
            total += squares(change) if scheme.clip else 0
        self._factor = SCALE * update.examples
        if scheme.clip:
            # A clipped update was rounded afterwards, and may be a little too long. With this margin, and
            # with rounding towards zero, the change is never longer than SCALE, as the accounting assumes.
            self._factor = SCALE * (1 - 1e-9) / max(scheme.clip, total**0.5)

    def check_range(self, clients: int) -> None:
        """Half of a sum's range stays free for noise."""
        if not self._peak * self._factor < 2.0**62 / clients:
            raise InputError(
                f"its update would overflow a masked sum of {clients}: its examples times its largest "
                f"change must stay below {2.0**62 / clients / SCALE:.3g}"
            )

    def write(self, start: int, values: Array) -> None:
        """Into `values`, which are zeros, and lie at `start`."""
        for span, place in self._scheme.parts(start, start + len(values)) if self._weights else ():
            change = self._change(span)
            change *= self._factor
            values[place] = change if self._scheme.clip else np.rint(change, out=change)

    def _change(self, span: Span) -> Array:
        assert self._weights
        values, base = self._weights[span], self._scheme.origin[span]
        if _is_float(span):
            change = difference(values, base)
        else:
            change = (values.astype(np.int64) - base.astype(np.int64)).astype(np.float64)
        for pool, first, last, _ in self._frozen:
            if pool == span.pool and first < span.stop and last > span.start:
                change[max(first - span.start, 0) : last - span.start] = 0
        return change


def _is_float(span: Span) -> bool:
    return span.pool.startswith("float")


def _frozen(schema: Schema) -> Iterator[Span]:
    """Noise could take a running variance below zero, and an integer has no norm to bound."""
    for spec in schema.specs:
        if spec.buffer or not _is_float(schema.spans[spec.name]):
            yield schema.spans[spec.name]
