"""One scale for all clients, pooled from counts, means and spreads instead of rows."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sdflmq_pso.tasks.learners.examples import Array

MONDAY = np.datetime64("2001-01-01")
_FEWEST = 3  # the mean and spread of fewer values would give them away


def moments(values: Array) -> dict[str, float]:
    known = values[~np.isnan(values)].astype(np.float64)
    if len(known) < _FEWEST:
        return {"count": 0, "mean": 0.0, "variance": 0.0}
    return {"count": len(known), "mean": float(known.mean()), "variance": float(known.var())}


def one_digit(value: float) -> float:
    return float(f"{value:.0e}")


def blurred(summary: Mapping[str, float]) -> dict[str, float]:
    """`moments` without the count, with one digit of the spread, and with the mean to half a spread."""
    mean, std = summary["mean"], one_digit(summary["variance"] ** 0.5)
    std = std if std > 1e-12 * abs(mean) else 0.0
    mean = round(2 * mean / std) * std / 2 if std else float(f"{mean:.1e}")
    return {"count": min(summary["count"], 1), "mean": mean, "variance": std**2}


def pooled(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """The mean and standard deviation of all the values. `std` is 0 for a constant or empty column."""
    counts, means, variances = np.array([[part["count"], part["mean"], part["variance"]] for part in parts]).T
    if not counts.any():
        return {"mean": 0.0, "std": 0.0}
    mean = float(np.average(means, weights=counts))
    std = float(np.sqrt(np.average(variances + (means - mean) ** 2, weights=counts)))
    return {"mean": mean, "std": std if std > 1e-12 * abs(mean) else 0.0}


def scaled(values: Array, scale: Mapping[str, float]) -> Array:
    return np.asarray((values - scale["mean"]) / (scale["std"] or 1), np.float32)


def days(times: Array) -> Array:
    """Dates as the days since a Monday's midnight."""
    return np.asarray((times - MONDAY) / np.timedelta64(1, "D"))


def clock(days: Array) -> Array:
    """The time of day and of the week as points on circles, so that midnight is no jump, and the weekend."""
    return np.concatenate([cycles(days, [1, 7]), days[:, None] % 7 >= 5], axis=1)


def cycles(days: Array, periods: Sequence[float]) -> Array:
    """The sine, and then the cosine, of the time within each period, which is given in days."""
    turns = days[:, None] / np.array(periods)
    turns -= np.rint(turns)
    angles = np.float32(2 * np.pi) * turns.astype(np.float32)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
