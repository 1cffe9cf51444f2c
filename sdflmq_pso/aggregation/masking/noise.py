"""The discrete Gaussian, by rejection from the discrete Laplace (Canonne, Kamath and Steinke 2020)."""

import math
from collections.abc import Callable

import numpy as np

from sdflmq_pso.aggregation.masking.graph import quorums
from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.weights import Array

# A sum has room for this many deviations of its noise. A value passes them with a chance below 10⁻³².
DEVIATIONS = 12
# From this many steps on, discrete Gaussians add up to one within 10⁻⁶⁰ (Kairouz et al. 2021, theorem 11).
LEAST_DEVIATION = 4


def noisy_exponent(noise: float, clients: int) -> int:
    """The power of two that is a sum's step, in units of the clip bound. It depends on no client's data."""
    largest = clients + DEVIATIONS * noise * math.sqrt(clients / quorums(clients).fewest)
    return math.frexp(largest / (2**31 - 1))[1]


def own_deviation(noise: float, clients: int) -> float:
    """Of one client's noise, in steps. Even the smallest sum that may be unmasked has all of the noise."""
    deviation = math.ldexp(noise, -noisy_exponent(noise, clients)) / math.sqrt(quorums(clients).fewest)
    if deviation < LEAST_DEVIATION:
        raise InputError(f"the noise is too fine for a 32-bit sum of {clients} clients")
    return deviation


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
