"""Divides a data set among simulated clients."""

import math
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdflmq_pso.errors import InputError

Indices = NDArray[np.int64]


def partition(labels: Any, parts: int, dirichlet: float | None = None, seed: int = 0) -> list[Indices]:
    """The indices of each part's examples. Every example is in one part, and no part is empty.

    Without `dirichlet` the parts are even and shuffled. With it, each class is shared out in proportions
    drawn from a Dirichlet distribution of that concentration: 0.1 is very skewed, and 100 nearly even. The
    same arguments give the same parts, so each client can call this for itself.
    """
    if (
        isinstance(labels, str | dict | set)
        or not hasattr(labels, "__len__")
        or getattr(labels, "ndim", 1) < 1
    ):
        raise InputError(f"labels must have one entry for each example, got {labels!r:.80}")
    if not (isinstance(parts, Integral) and 1 <= parts <= len(labels)):
        raise InputError(
            f"parts must be a whole number from 1 to the {len(labels):,} examples, got {parts!r}"
        )
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"seed must be a whole number of zero or more, got {seed!r:.80}")
    if dirichlet is None:
        return [part.copy() for part in _even(len(labels), parts, seed)]
    if not (isinstance(dirichlet, Real) and 0 < dirichlet < math.inf):
        raise InputError(f"dirichlet must be a positive number, got {dirichlet!r:.80}")
    values = _values(labels)
    return [part.copy() for part in _skewed(values.tobytes(), values.dtype, parts, dirichlet, seed)]


# Each of a worker's clients asks for the same parts.
@lru_cache(maxsize=4)
def _even(examples: int, parts: int, seed: int) -> list[Indices]:
    return np.array_split(np.random.default_rng(seed).permutation(examples), parts)


@lru_cache(maxsize=4)
def _skewed(labels: bytes, dtype: np.dtype[Any], parts: int, dirichlet: float, seed: int) -> list[Indices]:
    classes = np.unique(np.frombuffer(labels, dtype), return_inverse=True)[1]
    random = np.random.default_rng(seed)
    order = random.permutation(len(classes))
    classes, owners = classes[order], np.empty(len(order), np.int64)
    counts = np.bincount(classes)
    for members in np.split(np.argsort(classes, kind="stable"), counts.cumsum()[:-1]):
        shares = random.dirichlet(np.full(parts, float(dirichlet)))
        owners[members] = np.repeat(np.arange(parts), random.multinomial(len(members), shares))
    sizes = np.bincount(owners, minlength=parts)
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        owners[np.argmax(owners == largest)] = empty
        sizes[[largest, empty]] += (-1, 1)
    return np.split(order[np.argsort(owners, kind="stable")], sizes.cumsum()[:-1])


def _values(labels: Any) -> NDArray[Any]:
    """A flat array of numbers or of text."""
    try:
        values = np.asarray(labels)
        values = np.asarray(values.tolist()) if values.dtype.hasobject else values
    except (TypeError, RuntimeError):  # A tensor that is on a GPU, or has a gradient.
        values = np.asarray(labels.tolist())
    except ValueError:
        raise InputError("labels must have one class for each example") from None
    if values.size != len(values):
        raise InputError(f"labels must have one class for each example, got shape {values.shape}")
    return (values.astype(str) if values.dtype.hasobject else values).reshape(-1)
