"""How clients agree on the steps of a 32-bit sum, without telling how large anyone's change is.

A client's range for a tensor is its examples times its largest change there. The sum of all ranges bounds the
sum of the changes, so the step that makes it just fit is the finest that cannot overflow.
"""

import math
from collections.abc import Iterable

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.weights import Array

# A range travels as a 64-bit number of these units.
UNIT = 2.0**-24
# The steps that a sum may reach. The rest of 31 bits is for rounding: half a step for each client.
ROOM = 2**31 - 2**15
# A sum that fills less of that has lost the clients that its step was chosen for.
LEAST_FILLED = 2**26


class OwnRanges:
    """One client's. It sends them twice, both times under masks: with its shares, and in its vector.

    Each time has its own secret factors from 1 to 2, so the difference of the two sums does not bare them.
    """

    def __init__(self, exact: Array) -> None:
        self.exact = exact
        self._factors = 1 + np.random.default_rng().random((2, len(exact)))

    def with_shares(self, clients: int) -> Array:
        """Zeros if they are too large, which `in_vector` then reports."""
        return self._raised(0) if self._fit(clients) else np.zeros(len(self.exact), np.uint64)

    def in_vector(self, clients: int) -> Array:
        if not self._fit(clients):
            raise InputError(
                f"its update would overflow a masked sum of {clients}: its examples times its largest "
                f"change must stay below {_limit(clients):.3g}"
            )
        return self._raised(1)

    def _fit(self, clients: int) -> bool:
        return bool((self.exact < _limit(clients)).all())

    def _raised(self, time: int) -> Array:
        units: Array = np.ceil(self.exact * self._factors[time] / UNIT).astype(np.uint64)
        return units


def _limit(clients: int) -> float:
    return 2.0**62 * UNIT / clients


def exponents_for(total: Array) -> tuple[int, ...]:
    """For each sum of ranges, the power of two that is its step."""
    return tuple(math.frexp(max(units, 1) * UNIT / ROOM)[1] for units in total.tolist())


def too_coarse(total: Array, exponents: Iterable[int]) -> bool:
    """`total` is the sum of the ranges of those who stayed."""
    pairs = zip(total.tolist(), exponents, strict=True)
    return any(0 < units * UNIT < math.ldexp(LEAST_FILLED, exponent) for units, exponent in pairs)
