"""A model's outputs in the user's own units and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sdflmq_pso.metrics import Metric, RootMean
from sdflmq_pso.tasks.learners.examples import Array, Examples


def likeliest(logits: Array, classes: Sequence[Any]) -> tuple[Array, Array]:
    """Each row's most probable class, and its probability."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return np.array(classes, dtype=object)[logits.argmax(axis=1)], (1 / odds.sum(axis=1)).round(4)


def rmse(predicted: Array, examples: Examples) -> Metric:
    units = np.broadcast_to(examples.units, examples.targets.shape)[examples.rows]
    errors = (predicted.astype(np.float64) - examples.truth) * units
    return RootMean(np.square(errors).sum(), len(errors))


def forecast_scores(outputs: Array, examples: Examples) -> dict[str, Metric]:
    """The model beside next-equals-last. A forecast's first input is its scaled target."""
    last = examples.inputs[examples.rows, 0]
    return {"rmse": rmse(outputs[:, 0], examples), "rmse_last": rmse(last, examples)}
