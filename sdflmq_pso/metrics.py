"""Metrics kept as sums and counts, so that pooling them gives the figure of the pooled data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, SupportsFloat

import numpy as np

from sdflmq_pso.errors import InputError


@dataclass(frozen=True, init=False)
class _Sum:
    total: float
    count: float

    def __init__(self, total: SupportsFloat, count: SupportsFloat) -> None:
        object.__setattr__(self, "count", float(count))
        # The mean of no rows is NaN, which must not spread to the pooled figure.
        object.__setattr__(self, "total", float(total) if self.count else 0.0)
        if not 0 <= self.count < math.inf:
            raise InputError(f"a metric's count must be zero or more, got {count!r}")

    def __add__(self, other: Self) -> Self:
        return type(self)(self.total + other.total, self.count + other.count)

    def _mean(self) -> float:
        return self.total / self.count if self.count else math.nan


class Mean(_Sum):
    """`total / count`: for accuracy, the right answers and all answers."""

    def figures(self, name: str) -> dict[str, Any]:
        return {name: self._mean()}


class RootMean(_Sum):
    """`sqrt(total / count)`: for RMSE, the summed squared errors and their number."""

    def figures(self, name: str) -> dict[str, Any]:
        return {name: math.sqrt(self._mean()) if self.total >= 0 else math.nan}


@dataclass(frozen=True, init=False)
class Confusion:
    """Counts with a row for each true class and a column for each predicted one."""

    matrix: list[list[int]]

    def __init__(self, matrix: Any) -> None:
        try:
            counts = np.asarray(matrix.tolist() if hasattr(matrix, "tolist") else matrix)
        except ValueError:
            raise InputError("a confusion matrix must have rows of one length") from None
        if counts.ndim != 2 or counts.shape[0] != counts.shape[1] or counts.dtype.kind not in "iuf":
            raise InputError(f"a confusion matrix must be a square of numbers, got shape {counts.shape}")
        if not (np.isfinite(counts) & (counts >= 0) & (counts == counts.round())).all():
            raise InputError("a confusion matrix must hold whole counts of zero or more")
        object.__setattr__(self, "matrix", counts.astype(np.int64).tolist())

    def __add__(self, other: Self) -> Self:
        if len(self.matrix) != len(other.matrix):
            raise InputError(
                f"confusion matrices of {len(self.matrix)} and {len(other.matrix)} classes differ"
            )
        return type(self)(np.add(self.matrix, other.matrix))

    def figures(self, name: str) -> dict[str, Any]:
        """Macro-F1 leaves out a class that is neither present nor predicted."""
        counts = np.array(self.matrix, dtype=float)
        if not counts.any():
            return {name: self.matrix}
        involved = counts.sum(axis=0) + counts.sum(axis=1)
        f1 = 2 * counts.diagonal()[involved > 0] / involved[involved > 0]
        # The scores come last, so a matrix that is itself named `accuracy` does not hide the score.
        return {
            name: self.matrix,
            "accuracy": float(counts.trace() / counts.sum()),
            "macro_f1": float(f1.mean()),
        }


Metric = Mean | RootMean | Confusion


def pool(parts: Iterable[Mapping[str, Metric]]) -> dict[str, Metric]:
    """Add up the metrics of several clients. A client may lack a metric that others have."""
    pooled: dict[str, Any] = {}
    for part in parts:
        for name, metric in part.items():
            if name in pooled and type(pooled[name]) is not type(metric):
                kinds = f"{type(metric).__name__} here and a {type(pooled[name]).__name__} elsewhere"
                raise InputError(f"metric {name!r} is a {kinds}")
            pooled[name] = pooled[name] + metric if name in pooled else metric
    return pooled


def figures(metrics: Mapping[str, Metric]) -> dict[str, Any]:
    """The numbers to show. With several confusion matrices, each one's scores carry its name."""
    several = sum(isinstance(metric, Confusion) for metric in metrics.values()) > 1
    shown: dict[str, Any] = {}
    for name, metric in metrics.items():
        for key, value in metric.figures(name).items():
            if key == name:
                shown[key] = value
            else:
                shown.setdefault(f"{name}_{key}" if several else key, value)
    return shown
