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


def in_classes(logits: Sequence[Array], classes: Sequence[Sequence[Any]]) -> list[Array]:
    """Several models' outputs over the classes of all, the first one's first. None gives a class it lacks."""
    every = list(dict.fromkeys(name for own in classes for name in own))
    widened = [np.full((len(own), len(every)), -np.inf) for own in logits]
    for wide, own, names in zip(widened, logits, classes, strict=True):
        wide[:, list(map(every.index, names))] = own
    return widened


def rmse(predicted: Array, examples: Examples) -> Metric:
    errors = (predicted.astype(np.float64) - examples.truth) * examples.scale[1]
    return RootMean(np.square(errors).sum(), len(errors))
