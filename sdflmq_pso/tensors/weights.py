"""The values of a model."""

import mmap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.schema import Schema, Span, Spec

Array = NDArray[Any]

_HUGE_PAGE = 2**21
# Linux has this since 5.14, and Python has no name for it.
_MADV_POPULATE_WRITE = 23
_BLOCK = 2**16


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # Only models that use it pay for the import, and small devices need not have it.

        return np.dtype(cast(type[np.generic], ml_dtypes.bfloat16))
    return np.dtype(name)


def _zeros(size: int, pool: str) -> Array:
    """A large array gets pages of its own, since malloc would keep a freed model for each thread."""
    nbytes = size * np.dtype(pool).itemsize
    if nbytes < 2**18:
        return np.zeros(size, pool)
    pages = mmap.mmap(-1, -(-nbytes // _HUGE_PAGE) * _HUGE_PAGE, access=mmap.ACCESS_COPY)
    # Linux fills huge pages several times as fast. The tail keeps small ones, so no memory is wasted.
    # Asking for those at once spares a fault for each.
    tail = nbytes % _HUGE_PAGE
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, 0, nbytes - tail)
        if tail:
            pages.madvise(_MADV_POPULATE_WRITE, nbytes - tail, tail)
    return np.frombuffer(pages, pool, size)


@dataclass(frozen=True, eq=False)
class Weights:
    """One flat array for each wire dtype. Tensors and chunks are both views of those."""

    schema: Schema
    pools: dict[str, Array]

    @classmethod
    def zeros(cls, schema: Schema) -> Self:
        return cls(schema, {pool: _zeros(size, pool) for pool, size in schema.pools.items()})

    @classmethod
    def of(cls, arrays: Mapping[str, Array], schema: Schema | None = None) -> Self:
        """Copy `arrays`."""
        weights = cls.zeros(schema or Schema(Spec(name, a.shape, a.dtype.name) for name, a in arrays.items()))
        for spec in weights.schema.specs:
            weights.view(spec)[...] = arrays[spec.name]
        return weights

    def __getitem__(self, span: Span) -> Array:
        return self.pools[span.pool][span.start : span.stop]

    def view(self, spec: Spec) -> Array:
        """A tensor in its wire dtype."""
        return self[self.schema.spans[spec.name]].reshape(spec.shape)

    def copy(self) -> Self:
        copied = self.zeros(self.schema)
        for pool, values in self.pools.items():
            copied.pools[pool][:] = values
        return copied

    def digest(self) -> str:
        hashed = xxhash.xxh3_128()
        for _, values in sorted(self.pools.items()):
            hashed.update(values.data)
        return hashed.hexdigest()

    def arrays(self) -> dict[str, Array]:
        """Each tensor in its own dtype, under all its names: a view where that is also its wire dtype."""
        own = {s.name: self.view(s).astype(numpy_dtype(s.dtype), copy=False) for s in self.schema.specs}
        return {alias: own[s.name] for s in self.schema.specs for alias in s.aliases} | own


class FiniteCheck:
    """Refuses a NaN or infinity in any place where the global model has a finite number."""

    def __init__(self, model: Weights) -> None:
        self._model = model

    def check(self, span: Span, values: Array) -> None:
        fine = np.isfinite(values)
        if np.count_nonzero(fine) == len(fine):
            return
        fine |= ~np.isfinite(self._model[span])
        if not fine.all():
            first = int(fine.argmin())
            name = self._model.schema.name_at(span.pool, span.start + first)
            raise InputError(f"tensor {name!r} holds {'NaN' if np.isnan(values[first]) else 'an infinity'}")

    def check_all(self, update: Weights) -> None:
        for pool, values in update.pools.items():
            if _odd(values):
                self.check(Span(pool, 0, len(values)), values)


def _odd(values: Array) -> bool:
    """Whether any is NaN or infinite, found without an array of the same length."""
    blocks = (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))
    return values.dtype.kind == "f" and any(np.count_nonzero(np.isfinite(b)) < len(b) for b in blocks)
