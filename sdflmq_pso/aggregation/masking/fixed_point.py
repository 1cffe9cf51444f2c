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
    """If it is `private`, all clients weigh the same, a change is in units of `clip`, and no buffer moves."""

    model: Weights
    clip: float | None = None
    private: bool = False

    def parts(self, start: int, stop: int) -> Iterator[tuple[Span, slice]]:
        """The spans of the model that lie between these positions, and where, counted from `start`."""
        offset = 0
        for pool, size in sorted(self.model.schema.pools.items()):
            first, last = max(start - offset, 0), min(stop - offset, size)
            for span in blocks(Span(pool, first, last)):
                yield span, slice(offset + span.start - start, offset + span.stop - start)
            offset += size

    def decode(self, sums: Array, examples: int, clients: int) -> Weights:
        """The mean of the clients' weights."""
        model, mean = self.model, Weights.zeros(self.model.schema)
        unit = (self.clip or 1) / (SCALE * clients) if self.private else 1 / (SCALE * examples)
        for span, place in self.parts(0, model.schema.size):
            base, change = model[span], sums[place] * unit
            if base.dtype.kind == "f":
                mean[span][:] = base + change
            else:
                mean[span][:] = base.astype(np.int64) + np.rint(change).astype(np.int64)
        for span in _frozen(model.schema) if self.private else ():
            mean[span][:] = model[span]
        return mean


class Encoder:
    """One client's change. What it shortens to the bound, it says in `clipped`."""

    def __init__(self, form: FixedPoint, update: Update) -> None:
        self._form, self._weights, schema = form, update.weights, form.model.schema
        self._frozen = list(_frozen(schema)) if form.private else []
        # The largest change among the floats and among the integers, and the floats' norm.
        self._peaks, total = {True: 0.0, False: 0.0}, 0.0
        for span, _ in form.parts(0, schema.size) if update.weights else ():
            change, real = self._change(span), _is_float(span)
            self._peaks[real] = max(self._peaks[real], change.max(), -change.min())
            total += squares(change) if real and form.clip else 0
        self.clipped = bool(form.clip and total**0.5 > form.clip)
        shrink = form.clip / total**0.5 if form.clip and self.clipped else 1.0
        # With this margin, and with rounding towards zero, a private change is never longer than SCALE.
        scale = SCALE * (1 - 1e-9) / (form.clip or 1) if form.private else SCALE * update.examples
        self._factors = {True: scale * shrink, False: scale}

    def check_range(self, clients: int) -> None:
        """Half of a sum's range stays free for noise."""
        for real, peak in self._peaks.items():
            if not peak * self._factors[real] < 2.0**62 / clients:
                raise InputError(
                    f"its update would overflow a masked sum of {clients}: its examples times its largest "
                    f"change must stay below {2.0**62 / clients / SCALE:.3g}"
                )

    def write(self, start: int, values: Array) -> None:
        """Into `values`, which are zeros, and lie at `start`."""
        for span, place in self._form.parts(start, start + len(values)) if self._weights else ():
            change = self._change(span)
            change *= self._factors[_is_float(span)]
            values[place] = change if self._form.private else np.rint(change, out=change)

    def _change(self, span: Span) -> Array:
        assert self._weights
        values, base = self._weights[span], self._form.model[span]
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
