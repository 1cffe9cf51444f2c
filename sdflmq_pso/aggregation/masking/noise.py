"""The discrete Gaussian, by rejection from the discrete Laplace (Canonne, Kamath and Steinke 2020)."""

import math
from collections.abc import Callable

import numpy as np

from sdflmq_pso.tensors.weights import Array


def discrete_gaussian(sigma: float, count: int, words: Callable[[int], Array]) -> Array:
    """`words` gives random 64-bit words. Probabilities are as exact as float64 is."""
    scale, parts = math.floor(sigma) + 1, []
    while count:
        first, second = words(count), words(count)
        size = np.floor(-scale * np.log(_uniform(first)))
        negative = (first & 1).astype(bool)
        kept = np.log(_uniform(second)) <= -((size - sigma**2 / scale) ** 2) / (2 * sigma**2)
        # Zero would otherwise come with both signs.
        kept &= ~negative | (size > 0)
        parts.append(np.where(negative, -size, size)[kept].astype(np.int64))
        count -= len(parts[-1])
    return np.concatenate(parts)


def _uniform(words: Array) -> Array:
    """In (0, 1], from the upper 53 bits."""
    uniform: Array = ((words >> 11).astype(np.int64) + 1) * 2.0**-53
    return uniform
