"""The `fp16` and `int8` codecs: differences from the global model, with a scale for each block of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.schema import Schema, Span, Spec, joined
from sdflmq_pso.tensors.weights import Array, Weights

BLOCK = 256
# By codec: the type of a difference, and what the largest of a block is scaled to.
FORMS: dict[str, tuple[np.dtype[Any], int]] = {
    "fp16": (np.dtype("<f2"), 16384),
    "int8": (np.dtype("i1"), 127),
}
_SCALE = np.dtype("<f4")
# Biases and the statistics of normalisation cost few bytes, and suffer most from rounding.
_EXACT_VECTOR = 4096


@dataclass(frozen=True)
class Packed:
    """The bodies of a model's lossy chunks, and the model that a receiver makes of them."""

    weights: Weights
    bodies: dict[Span, bytes]


def stretches(schema: Schema) -> list[Span]:
    """The longest runs of tensors that travel alike."""
    return joined(schema.spans[spec.name]._replace(lossy=_is_lossy(spec)) for spec in schema.specs)


def _is_lossy(spec: Spec) -> bool:
    return "float" in spec.dtype and (len(spec.shape) > 1 or spec.size > _EXACT_VECTOR)


def capacity(codec: str, room: int) -> int:
    return room // (BLOCK * FORMS[codec][0].itemsize + _SCALE.itemsize) * BLOCK


class Packer:
    """Rounds the differences from `base`. A place where that is not finite keeps its value.

    In a tensor of `base` without a negative value, such as a variance, rounding never makes one.
    """

    def __init__(self, base: Weights, codec: str) -> None:
        self._base, self._codec = base, codec
        lossy = (spec for spec in base.schema.specs if _is_lossy(spec))
        self._unsigned = [base.schema.spans[s.name] for s in lossy if base.view(s).min(initial=0) >= 0]

    def pack(self, span: Span, values: Array, extra: Array | None = None) -> tuple[bytes, Array]:
        """The body for `values` plus `extra`, and the values that a receiver makes of it."""
        base, guarded = self._base[span], np.zeros(len(values), bool)
        for pool, start, stop, _ in self._unsigned:
            if pool == span.pool and stop > span.start:
                guarded[max(start - span.start, 0) : stop - span.start] = True
        guarded &= values >= 0
        wanted = values if extra is None else values + extra
        scales, steps = _round(np.where(guarded & (wanted < 0), 0, wanted), base, self._codec)
        got = decode(scales + steps.tobytes(), span, base, self._codec)
        if (low := guarded & (got < 0)).any():
            steps[low] = (
                steps[low] + 1 if steps.dtype.kind == "i" else np.nextafter(steps[low], steps.dtype.type(1))
            )
            got = decode(scales + steps.tobytes(), span, base, self._codec)
        return scales + steps.tobytes(), got


def pack(weights: Weights, base: Weights, spans: list[Span], codec: str) -> Packed:
    packed, packer = Packed(Weights.zeros(weights.schema), {}), Packer(base, codec)
    for span in spans:
        values = weights[span]
        if span.lossy:
            packed.bodies[span], values = packer.pack(span, values)
        packed.weights[span][:] = values
    return packed


def _round(values: Array, base: Array, codec: str) -> tuple[bytes, Array]:
    """Each block's scale, and each difference in steps of that."""
    dtype, top = FORMS[codec]
    blocks = np.zeros((-(-len(values) // BLOCK), BLOCK), np.float32)
    with np.errstate(all="ignore"):
        np.subtract(values, base, out=blocks.reshape(-1)[: len(values)], where=np.isfinite(base))
        scales = (np.abs(blocks).max(axis=1, keepdims=True) / top).astype(_SCALE)
        np.divide(blocks, scales, out=blocks, where=scales > 0)
        # A scale near the smallest float32 is coarse, and may leave the largest above the top.
        np.clip(np.rint(blocks) if dtype.kind == "i" else blocks, -top, top, out=blocks)
        return scales.tobytes(), blocks.reshape(-1)[: len(values)].astype(dtype)


def decode(body: object, span: Span, base: Array, codec: str) -> Array:
    dtype, count = FORMS[codec][0], -(-len(base) // BLOCK)
    if not isinstance(body, bytes | memoryview) or len(body) != 4 * count + len(base) * dtype.itemsize:
        raise InputError(f"a chunk does not hold {len(base)} {codec} differences")
    scales = np.repeat(np.frombuffer(body, _SCALE, count), BLOCK)[: len(base)]
    with np.errstate(all="ignore"):
        values = base + scales * np.frombuffer(body, dtype, offset=4 * count).astype(np.float32)
        return np.asarray(values, span.pool)
