"""What a payload says of each tensor, and the model that a receiver makes of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.compact.entropy import Lane, Reader, Writer, malformed
from sdflmq_pso.tensors.compact.factors import MAX_ENTRY, MAX_RANK, Factors
from sdflmq_pso.tensors.compact.levels import Levels
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Array, Weights

# A client that is further behind gets the whole model, which is then quicker to read.
MAX_DIFFERENCES = 256
# The id of a model of zeros, which every client can start from.
ZEROS = 0


class _Kind(IntEnum):
    UNCHANGED = 0
    EXACT = 1
    ROUNDED = 2


@dataclass(frozen=True)
class Change:
    """A tensor's rounded change. It takes no value below `floor`."""

    factors: Factors | None
    levels: Levels | None
    floor: float = -math.inf

    def times(self, gain: float) -> "Change":
        factors = self.factors and replace(self.factors, scale=self.factors.scale * gain)
        levels = self.levels and replace(self.levels, step=self.levels.step * gain)
        return Change(factors, levels, self.floor)

    def add_to(self, values: Array) -> None:
        with np.errstate(all="ignore"):
            for part in (self.factors, self.levels):
                if part:
                    values += part.values().reshape(-1)
            if self.floor > -math.inf:
                np.maximum(values, np.float32(self.floor), out=values)
            # Some processes treat these as 0, so all must.
            values[np.abs(values) < np.finfo(values.dtype).tiny] = 0


def matrix_shape(spec: Spec) -> tuple[int, int]:
    """A convolution is one matrix, of its outputs by the rest. Channels may come first or last."""
    splits = (math.prod(spec.shape[:axis]) for axis in range(len(spec.shape) + 1))
    return min(((rows, spec.size // rows) for rows in splits), key=sum)


def largest_payload(schema: Schema) -> int:
    """No payload is larger than this, packed or unpacked."""
    return raw_bytes(schema) * 17 // 16 + 128 * len(schema.specs) + 1024


def raw_bytes(schema: Schema) -> int:
    return sum(np.dtype(pool).itemsize * size for pool, size in schema.pools.items())


def model_id(weights: Weights) -> int:
    """As much of the digest as a JSON number holds exactly."""
    return int(weights.digest()[:13], 16)


def changed(weights: Weights, base: Weights, changes: Mapping[str, Change]) -> Weights:
    """`weights`, in which each tensor that has one of the `changes` is `base` plus that."""
    result = weights.copy()
    for name, change in changes.items():
        span = base.schema.spans[name]
        result[span][:] = base[span]
        change.add_to(result[span])
    return result


def write(result: Weights, base: Weights, changes: Mapping[str, Change]) -> bytes:
    """The payload that makes `result` of `base`. Any tensor without one of the `changes` travels exactly."""
    writer = Writer()
    for name, span in base.schema.spans.items():
        if change := changes.get(name):
            writer.fields("B", _Kind.ROUNDED)
            _write_change(writer, change)
        elif (flipped := _bits(result[span]) ^ _bits(base[span])).any():
            writer.fields("B", _Kind.EXACT)
            writer.planes(Lane.EXACT, flipped)
        else:
            writer.fields("B", _Kind.UNCHANGED)
    writer.fields("Q", model_id(result))
    return writer.payload()


def apply(payload: bytes | memoryview, weights: Weights) -> None:
    """Change `weights` in place. After an `InputError` they are spoilt."""
    reader = Reader(payload, largest_payload(weights.schema))
    for spec in weights.schema.specs:
        values, (kind,) = weights[weights.schema.spans[spec.name]], reader.fields("B")
        if kind == _Kind.ROUNDED and values.dtype.kind == "f" and spec.size:
            _read_change(reader, spec).add_to(values)
        elif kind == _Kind.EXACT:
            _bits(values)[:] ^= reader.planes(Lane.EXACT, spec.size, values.itemsize)
        elif kind != _Kind.UNCHANGED:
            raise malformed()
    if reader.fields("Q") != (model_id(weights),):
        raise InputError("its compact payload gives another model than the one that was packed")
    reader.finish()


def _write_change(writer: Writer, change: Change) -> None:
    factors, levels = change.factors, change.levels
    writer.fields("fH?", change.floor, len(factors.weights) if factors else 0, bool(levels))
    if factors:
        writer.fields("f", factors.scale)
        writer.planes(Lane.FIELDS, factors.weights)
        writer.integers(Lane.FACTORS, np.hstack([factors.left, factors.right]))
    if levels:
        writer.fields("f", levels.step)
        writer.integers(Lane.LEVELS, levels.levels)


def _read_change(reader: Reader, spec: Spec) -> Change:
    (floor, rank, has_levels), (rows, columns) = reader.fields("fH?"), matrix_shape(spec)
    factors = levels = None
    if rank > min(MAX_RANK, spec.size // (rows + columns)):
        raise malformed()
    if rank:
        (scale,), weights = reader.fields("f"), reader.planes(Lane.FIELDS, rank, 1)
        both = reader.integers(Lane.FACTORS, rank * (rows + columns)).reshape(rank, -1)
        if both.min() < -MAX_ENTRY or both.max() > MAX_ENTRY:
            raise malformed()
        factors = Factors(scale, weights, both[:, :rows], both[:, rows:])
    if has_levels:
        levels = Levels(reader.fields("f")[0], reader.integers(Lane.LEVELS, spec.size))
    return Change(factors, levels, floor)


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")
