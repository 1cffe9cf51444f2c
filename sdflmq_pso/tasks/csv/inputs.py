"""From typed rows to a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.csv.parts import Part
from sdflmq_pso.tasks.hashing import hashed
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.scaling import scaled

FARTHEST = 4.0  # standard deviations; an input that drifts beyond its training range counts as this far


def label_of(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def hashes(feature: Mapping[str, Any]) -> Sequence[int]:
    """A text feature has an input for each of these."""
    return list(feature.get("hashes") or range(feature["buckets"]))


def encoded(rows: pd.DataFrame, feature: Mapping[str, Any]) -> Array:
    """A missing number is the mean, and a new category counts as none."""
    values = rows[feature["name"]]
    if "buckets" not in feature:
        return np.nan_to_num(scaled(values.to_numpy(), feature))
    found, distinct = pd.factorize(values)
    own = np.array([*(hashed(label) % feature["buckets"] for label in distinct), -1])
    return np.asarray(np.equal.outer(own[found], hashes(feature)))


def size_of(scale: Mapping[str, float], agreed: Mapping[str, Any]) -> list[float]:
    """Two inputs that tell a client's scale from that of all clients."""
    return [(scale["mean"] - agreed["mean"]) / agreed["std"], float(np.log(scale["std"] / agreed["std"])) / 4]


def check(part: Part, agreed: Mapping[str, Any]) -> None:
    if agreed["dated"] and part.times.dtype.kind != "M":
        raise InputError("the time column holds plain numbers, but the model needs dates: set date_format")
    for column in ({**agreed, "name": agreed["target"]}, *agreed["features"]):
        own, wanted = part.units.get(column["name"]), column.get("unit")
        if own and wanted and own != wanted:
            raise DataError(f"the model takes {column['name']!r} in {wanted}", f", not in {own}")
