"""From typed rows to a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.columns import label_of
from sdflmq_pso.tasks.csv.parts import Part
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.scaling import scaled

FARTHEST = 4.0  # standard deviations; an input that drifts beyond its training range counts as this far


def codes(values: "pd.Series[Any]", labels: Sequence[str]) -> Array:
    """Each value's place among `labels`, or -1."""
    places = {label.casefold(): place for place, label in enumerate(labels)}
    found, distinct = pd.factorize(values)
    return np.array([*(places.get(label_of(value).casefold(), -1) for value in distinct), -1])[found]


def encoded(rows: pd.DataFrame, features: Sequence[Mapping[str, Any]]) -> list[Array]:
    """A missing number is the mean, and a new category counts as none."""
    return [
        codes(rows[feature["name"]], feature["categories"])[:, None] == np.arange(len(feature["categories"]))
        if "categories" in feature
        else np.nan_to_num(scaled(rows[feature["name"]].to_numpy(), feature))
        for feature in features
    ]


def size_of(scale: Mapping[str, float], agreed: Mapping[str, Any]) -> list[float]:
    """Two inputs that tell a client's scale from that of all clients."""
    return [(scale["mean"] - agreed["mean"]) / agreed["std"], float(np.log(scale["std"] / agreed["std"])) / 4]


def check(part: Part, agreed: Mapping[str, Any]) -> None:
    if agreed["dated"] and part.times.dtype.kind != "M":
        raise InputError(f"the time column of {part.label} holds plain numbers, but the model needs dates")
    for column in ({**agreed, "name": agreed["target"]}, *agreed["features"]):
        own, wanted = part.units.get(column["name"]), column.get("unit")
        if own and wanted and own != wanted:
            raise InputError(f"{part.label} has {column['name']!r} in {own}, but the model takes {wanted}")
