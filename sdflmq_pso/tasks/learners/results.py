"""A model's outputs in the user's own units and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sdflmq_pso.metrics import Metric, RootMean
from sdflmq_pso.tasks.learners.examples import Array, Examples


def likeliest(logits: Array, classes: Sequence[Any], weights: Array | float = 1.0) -> tuple[Array, Array]:
    """Each row's class, and its probability once the `weights` that classes had in training are undone."""
    best, odds = logits.argmax(axis=1), np.exp(logits - logits.max(axis=1, keepdims=True)) / weights
    chances = odds[np.arange(len(best)), best] / odds.sum(axis=1, dtype=np.float64)
    return np.array(classes, dtype=object)[best], chances.round(4)


def rmse(predicted: Array, examples: Examples) -> Metric:
    errors = (predicted.astype(np.float64) - examples.truth) * examples.scale[1]
    return RootMean(np.square(errors).sum(), len(errors))
