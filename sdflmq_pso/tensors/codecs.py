"""How a model is cut into chunks, and how a chunk's values are written."""

import math
import operator
from fractions import Fraction
from functools import cache
from typing import Any, Literal

import numpy as np
import orjson
import pybase64
import xxhash

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array

Codec = Literal["json", "base64", "binary", "fp16", "int8", "compact"]
LOSSY = (*lossy.FORMS, "compact")
# What a user can ask for. `auto` never travels with a model: `chosen` makes a codec of it.
Choice = Literal["auto", Codec]

# Under `auto`, a model of up to this many values travels as arrays of numbers, which people can read.
READABLE_VALUES = 100_000

# The longest that a number and its comma can be in JSON.
_JSON_WIDTH = {"float32": 18, "float64": 26}
# The one float32 whose shortest decimal form, read as a double and narrowed, lands on its neighbour.
_MISREAD = np.uint32(0x15AE43FD).view(np.float32)
_COMPACT_PIECE = 2**18
_RAW = (bytes, memoryview)
_WIDEST = {kind: np.dtype(f"{kind}8") for kind in "fiu"}
_WORDS = {"nan": b'"NaN"', "inf": b'"Infinity"', "-inf": b'"-Infinity"'}


def chosen(choice: Choice, schema: Schema) -> Codec:
    """The codec for a model of this schema."""
    if choice != "auto":
        return choice
    return "json" if schema.size <= READABLE_VALUES else "base64"


def is_text(choice: Choice) -> bool:
    """Whether every message is JSON."""
    return choice in ("auto", "json", "base64")


def exact(codec: Codec) -> Codec:
    """The codec to use in place of a lossy one wherever values have to arrive as they are."""
    return "binary" if codec in LOSSY else codec


def cut(schema: Schema, codec: Codec, room: int) -> list[Span]:
    """The chunks of a model, such that each one's values take at most `room` bytes.

    `compact` cuts its payload instead, and these are then the pieces in which the model is summed.
    """
    room = _COMPACT_PIECE if codec == "compact" else room
    whole = [Span(pool, 0, size) for pool, size in sorted(schema.pools.items())]
    spans = []
    for pool, first, end, rounded in lossy.stretches(schema) if codec in lossy.FORMS else whole:
        step = lossy.capacity(codec, room) if rounded else int(room // _width(pool, codec))
        spans += [Span(pool, start, min(start + step, end), rounded) for start in range(first, end, step)]
    return spans


def room_for(schema: Schema, codec: Codec) -> int:
    """About the room that all of a model's chunks take together."""
    if codec == "compact":
        return math.ceil(schema.size / 4)
    narrow = lossy.FORMS[codec][0].itemsize if codec in lossy.FORMS else 0
    return math.ceil(sum(size * (narrow or _width(pool, codec)) for pool, size in schema.pools.items()))


def _width(pool: str, codec: Codec) -> Fraction | int:
    if codec == "json":
        return _JSON_WIDTH.get(pool) or len(str(np.iinfo(pool).max)) + 2
    return np.dtype(pool).itemsize * (Fraction(4, 3) if codec == "base64" else 1)


def encode(values: Array, codec: Codec) -> bytes | memoryview:
    """Raw values are not copied, so they must not change before they are sent."""
    if codec == "base64":
        return pybase64.b64encode(_little_endian(values).data)
    if codec != "json":
        return _little_endian(values).data.cast("B").toreadonly()
    if values.dtype.kind == "f" and _needs_care(values):
        # orjson would write null for what is not finite. Nine digits pin down any float32, and 17 a float64.
        form = b"%.8e" if values.itemsize == 4 else b"%.16e"
        texts = (form % value if math.isfinite(value) else _WORDS[str(value)] for value in values.tolist())
        return b"[" + b",".join(texts) + b"]"
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def _needs_care(values: Array) -> bool:
    sizes = np.abs(values)
    return len(sizes) > 0 and bool(not math.isfinite(_highest(sizes)) or np.count_nonzero(sizes == _MISREAD))


def _highest(values: Array) -> float:
    """NaN if there is one. On a chunk, `max` spends most of its time setting out."""
    return float(values.item(values.argmax()))


def decode(body: Any, span: Span) -> Array:
    """Read raw bytes, a list, or a simdjson array, whose numbers never become Python objects."""
    dtype = np.dtype(span.pool)
    try:
        if isinstance(body, _RAW):
            values = np.frombuffer(body, _on_the_wire(dtype))
            # After a header of any length, NumPy would otherwise copy them in each pass.
            values = values if values.flags.aligned else np.frombuffer(bytes(body), values.dtype)
        else:
            with np.errstate(over="ignore"):
                values = _numbers(body, dtype.kind).astype(dtype, copy=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"a chunk does not hold {span.pool} numbers") from error
    if values.shape != (span.stop - span.start,):
        raise InputError(f"a chunk holds {values.size} numbers, not {span.stop - span.start}")
    return values


def _numbers(array: Any, kind: str) -> Array:
    if not isinstance(array, list):
        try:
            return np.frombuffer(array.as_buffer(of_type="d" if kind == "f" else kind), _WIDEST[kind])
        except TypeError:
            array = array.as_list()
    # "NaN" and "Infinity" are strings.
    return np.fromiter(map(float if kind == "f" else operator.index, array), _WIDEST[kind], len(array))


def checksum(index: int, values: Array) -> int:
    if values.dtype.kind == "f" and math.isnan(_highest(values)):
        values = np.where(np.isnan(values), values.dtype.type("nan"), values)  # JSON has one NaN only.
    return xxhash.xxh3_64_intdigest(_little_endian(values).data, seed=index)


def digest(total: int) -> str:
    """A model's digest is the sum of its chunks' checksums, so chunks may be checked in any order."""
    return f"{total % 2**64:016x}"


def _little_endian(values: Array) -> Array:
    return values if np.little_endian else values.astype(_on_the_wire(values.dtype), copy=False)


@cache
def _on_the_wire(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype.newbyteorder("<")
