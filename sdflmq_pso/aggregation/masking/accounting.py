"""What repeated Gaussian noise spends, by Rényi differential privacy (Mironov 2017)."""

import math

import numpy as np

_ORDERS = 1 + np.geomspace(1e-3, 1e6, 2000)


def epsilon(noise: float, sums: int, delta: float) -> float:
    """Of `sums` sums, each with a deviation of `noise` times the clip bound.

    It is the least that any order gives, by the same conversion as in Opacus.
    """
    if not sums:
        return 0.0
    renyi = _ORDERS * sums / (2 * noise**2)
    bounds = renyi + np.log1p(-1 / _ORDERS) - np.log(delta * _ORDERS) / (_ORDERS - 1)
    return max(0.0, float(bounds.min()))


def noise_for(budget: float, sums: int, delta: float) -> float:
    """The least noise with which `sums` sums stay within the `budget`."""
    low, high = 1e-3, 1e9
    while high / low > 1 + 1e-6:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if epsilon(middle, sums, delta) <= budget else (middle, high)
    return high
