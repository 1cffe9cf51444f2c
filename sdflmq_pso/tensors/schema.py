"""The names, shapes and dtypes of a model, and where each tensor lies in the flat arrays that travel."""

import math
import pickle
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import orjson
import xxhash

from sdflmq_pso.errors import InputError

MAX_TENSORS = 20_000
MAX_MODEL_BYTES = 8 * 2**30
MAX_DIMENSIONS = 32

# Half floats travel as float32, and the global model keeps them so. Only a client's own copy is rounded.
WIRE_DTYPES = {"float16": "float32", "bfloat16": "float32", "bool": "uint8"} | {
    name: name
    for name in (
        *("float32", "float64"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    )
}


@dataclass(frozen=True)
class Spec:
    """One tensor. A `buffer`, such as BatchNorm's statistics, is averaged but never optimised.

    A `frozen` buffer is a parameter without a gradient, which may yet be trained.
    `aliases` are the other names of a tied tensor; see `layout`.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    buffer: bool = field(default=False, compare=False)
    aliases: tuple[str, ...] = ()
    frozen: bool = field(default=False, compare=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Span(NamedTuple):
    """A stretch of one pool. A pool is the flat array of all tensors that travel as one dtype.

    A `lossy` stretch travels as rounded differences.
    """

    pool: str
    start: int
    stop: int
    lossy: bool = False


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with neighbours of the same kind made one."""
    runs: list[Span] = []
    for span in sorted(spans):
        if runs and (runs[-1].pool, runs[-1].stop, runs[-1].lossy) == (span.pool, span.start, span.lossy):
            span = span._replace(start=runs.pop().start)
        runs.append(span)
    return runs


class Schema:
    """Tensors in the order of their names, so the order of a user's dict does not matter."""

    def __init__(self, specs: Iterable[Spec]) -> None:
        self.specs = tuple(sorted(specs, key=lambda spec: spec.name))
        if not 0 < len(self.specs) <= MAX_TENSORS:
            raise InputError(f"a model must have 1 to {MAX_TENSORS:,} tensors, got {len(self.specs):,}")
        self.spans: dict[str, Span] = {}
        self.pools: dict[str, int] = {}
        for spec in self.specs:
            if spec.dtype not in WIRE_DTYPES:
                raise InputError(f"tensor {spec.name!r} has dtype {spec.dtype}, which cannot be averaged")
            if len(spec.shape) > MAX_DIMENSIONS or not all(0 <= n <= MAX_MODEL_BYTES for n in spec.shape):
                raise InputError(f"tensor {spec.name!r} has an impossible shape")
            if spec.name in self.spans or spec.name == "__metadata__":
                raise InputError(f"the tensor name {spec.name!r} is already taken")
            pool = WIRE_DTYPES[spec.dtype]
            start = self.pools.get(pool, 0)
            self.pools[pool] = start + spec.size
            self.spans[spec.name] = Span(pool, start, start + spec.size)
        if sum(np.dtype(pool).itemsize * size for pool, size in self.pools.items()) > MAX_MODEL_BYTES:
            raise InputError(f"the model is over the limit of {MAX_MODEL_BYTES // 2**30} GiB")

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Schema) and self.specs == other.specs)

    def __hash__(self) -> int:
        return hash(self.specs)

    def __reduce__(self) -> tuple[object, ...]:
        """Each update that a simulation's worker hands in has a schema, and nearly always the same one."""
        return _unpickled, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.specs)

    @cached_property
    def fingerprint(self) -> str:
        """Schemas with the same hash also agree on which tensors are parameters."""
        return xxhash.xxh3_128_hexdigest(
            orjson.dumps(
                [(s.name, s.shape, s.dtype, s.buffer and not s.frozen, s.aliases) for s in self.specs]
            )
        )

    @property
    def size(self) -> int:
        return sum(self.pools.values())

    @cached_property
    def half_floats(self) -> list[Spec]:
        return [spec for spec in self.specs if spec.dtype in ("float16", "bfloat16")]

    @cached_property
    def parameters(self) -> list[Span]:
        """The stretches of float parameters, frozen ones too, or of all floats if there are none."""
        floats = [spec for spec in self.specs if "float" in spec.dtype]
        return joined(
            self.spans[spec.name] for spec in [s for s in floats if s.frozen or not s.buffer] or floats
        )

    def parameters_in(self, span: Span) -> Iterator[Span]:
        for pool, start, stop, _ in self.parameters:
            if pool == span.pool and start < span.stop and stop > span.start:
                yield Span(pool, max(start, span.start), min(stop, span.stop))

    def name_at(self, pool: str, position: int) -> str:
        names = [name for name, span in self.spans.items() if span.pool == pool]
        return names[bisect_right(names, position, key=lambda name: self.spans[name].stop)]

    def difference(self, expected: "Schema") -> str | None:
        """The first way in which this schema departs from `expected`, in words."""
        mine = {spec.name: spec for spec in self.specs}
        for wanted in expected.specs:
            spec = mine.pop(wanted.name, None)
            if spec is None:
                return f"tensor {wanted.name!r} is missing"
            if spec.shape != wanted.shape:
                return f"tensor {spec.name!r} has shape {spec.shape}, not {wanted.shape}"
            if spec.dtype != wanted.dtype:
                return f"tensor {spec.name!r} has dtype {spec.dtype}, not {wanted.dtype}"
        return f"tensor {next(iter(mine))!r} is extra" if mine else None


@lru_cache(maxsize=8)
def _unpickled(specs: bytes) -> Schema:
    return Schema(pickle.loads(specs))
