"""Divides a data set among simulated clients."""

import math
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
    random = np.random.default_rng(seed)
    order = random.permutation(len(labels))
    if dirichlet is None:
        return np.array_split(order, parts)
    if not (isinstance(dirichlet, Real) and 0 < dirichlet < math.inf):
        raise InputError(f"dirichlet must be a positive number, got {dirichlet!r:.80}")
    classes, owners = _classes(labels)[order], np.empty(len(order), np.int64)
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


def _classes(labels: Any) -> Indices:
    """Each example's class as a number from 0."""
    try:
        values = np.asarray(labels.tolist() if hasattr(labels, "tolist") else labels)
    except ValueError:
        raise InputError("labels must have one class for each example") from None
    if values.size != len(values):
        raise InputError(f"labels must have one class for each example, got shape {values.shape}")
    values = values.reshape(-1)
    classes = np.unique(values.astype(str) if values.dtype.hasobject else values, return_inverse=True)[1]
    return classes.astype(np.int64)
