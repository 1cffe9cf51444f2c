"""A matrix as the product of two thin ones, whose entries are small whole numbers.

Training changes a layer mostly in a few directions, which take far fewer bits than its entries do.
"""

from dataclasses import dataclass

import numpy as np

from sdflmq_pso.tensors.compact.levels import Goal
from sdflmq_pso.tensors.weights import Array

# Within these bounds no sum of the product overflows 32 bits.
MAX_RANK, MAX_ENTRY, MAX_WEIGHT = 256, 127, 255
# A direction is worth its bits if the variance of its entries is this many times that of the rest of the
# matrix, and this many times that of the rounding error.
_ABOVE_REST, _ABOVE_ERROR = 1.8, 3.0
# The variances of the rounding error that are tried, as shares of the largest direction's.
_ERRORS = 2.0 ** -np.arange(1, 26, 1 / 6)


@dataclass(frozen=True)
class Factors:
    """The matrix is `scale * left.T @ diag(weights) @ right`."""

    scale: float
    weights: Array
    left: Array
    right: Array

    def values(self) -> Array:
        left = self.left.astype(np.int32) * self.weights[:, None]
        # A sum of integers is the same in any order, and so on any machine.
        product = np.einsum("ik,kj->ij", np.ascontiguousarray(left.T), self.right.astype(np.int32))
        values: Array = product.astype(np.float32)
        values *= np.float32(self.scale)
        return values

    def estimate(self) -> Array:
        """Almost `values`, and several times as fast."""
        left = self.left * (self.weights[:, None] * self.scale)
        return left.T.astype(np.float32) @ self.right.astype(np.float32)


def directions(matrix: Array, count: int) -> tuple[Array, Array]:
    """About the largest squared singular values, and their left vectors as rows (Halko et al. 2011, 4.4)."""
    sketch = np.random.default_rng(0).standard_normal((matrix.shape[1], count), np.float32)
    basis = np.linalg.qr(matrix @ sketch)[0]
    basis = np.linalg.qr(matrix @ (basis.T @ matrix).T)[0]
    small = (basis.T @ matrix).astype(float)
    energies, turns = np.linalg.eigh(small @ small.T)
    return np.maximum(energies[::-1], 0), turns.T[::-1] @ basis.T


def factorise(matrix: Array, goal: Goal) -> tuple[Factors, float] | None:
    """The directions that stand out, and about how many bits they take. Single values can add the rest."""
    rows, columns = matrix.shape
    most = min(MAX_RANK, matrix.size // (rows + columns), int(goal.bits / (rows + columns)) + 8)
    if most < 2:
        return None
    energies, vectors = directions(matrix, most)
    rank, error, bits = _plan(energies, matrix, goal)
    if not rank:
        return None
    # Both factors have the same step, in which an even error has the variance `error`.
    step = np.sqrt(12 * error)
    left = vectors[:rank] * np.sqrt(energies[:rank, None])
    left = np.rint(left / np.maximum(step, _peaks(left) / MAX_ENTRY)[:, None])
    # The right factor is fitted to the rounded left one, and so makes up for some of that rounding.
    gram = left @ left.T + np.eye(rank) / 12
    right = np.linalg.inv(gram) @ (left.astype(np.float32) @ matrix)
    steps = np.maximum(step / np.sqrt(gram.diagonal()), _peaks(right) / MAX_ENTRY)
    scale = steps.max() / MAX_WEIGHT
    weights = np.minimum(np.ceil(steps / scale), MAX_WEIGHT)
    right = np.rint(right / (scale * weights[:, None]))
    return Factors(scale, weights.astype(np.uint8), left.astype(np.int16), right.astype(np.int16)), bits


def _plan(energies: Array, matrix: Array, goal: Goal) -> tuple[int, float, float]:
    """The rank, the variance of the error and the bits, by reverse water-filling over Gaussian entries."""
    rows, columns = matrix.shape
    ranks, variances = np.arange(len(energies) + 1), energies / (rows + columns)
    rest = np.maximum(float(np.vdot(matrix, matrix)) - np.append(0, np.cumsum(energies)), 1e-30)
    free = (rows - ranks) * (columns - ranks)
    if not len(prominent := np.flatnonzero(variances > _ABOVE_REST * (rest / free)[1:])):
        return 0, 0, 0
    errors = variances[0] * _ERRORS
    taken = (variances > _ABOVE_ERROR * errors[:, None]) & (ranks[:-1] <= prominent[-1])
    rank, ratios = taken.sum(axis=1), energies / errors[:, None]
    bits = (taken * (rows * _bits(ratios / rows) + columns * _bits(ratios / columns))).sum(axis=1)
    singles = matrix.size * np.log2(np.maximum(rest[rank] / matrix.size / errors, 1)) / 2
    left_out = rank * (rows + columns) * errors + np.minimum(rest[rank], matrix.size * errors)
    chosen = goal.choose(np.maximum.accumulate(bits + singles), np.minimum.accumulate(left_out))
    return rank[chosen], errors[chosen], bits[chosen]


def _bits(ratio: Array) -> Array:
    """Of a rounded Gaussian whose variance is `ratio` times that of the error."""
    bits: Array = np.log2(ratio + 1) / 2 + 0.25
    return bits


def _peaks(factor: Array) -> Array:
    peaks: Array = np.abs(factor).max(axis=1)
    return peaks
