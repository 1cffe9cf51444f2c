"""A client's examples and metrics as whole numbers, whose sum over the clients is the pooled metrics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Confusion, Mean, Metric, RootMean
from sdflmq_pso.tensors.weights import Array

# A metric's name, its kind, and for a confusion matrix its classes.
Shape = tuple[str, str, int]

# A real number is in fixed point, cut into limbs so small that those of all clients add up without carries.
LIMBS, LIMB_BITS, FRACTION_BITS = 5, 44, 80
_LARGEST = 2.0 ** (LIMBS * LIMB_BITS - FRACTION_BITS - 1)
_KINDS: dict[type, str] = {Mean: "mean", RootMean: "root_mean", Confusion: "confusion"}


def shapes_of(metrics: Mapping[str, Metric]) -> list[Shape]:
    """Of the metrics that are over any examples at all. The others would hide nobody."""
    return [
        (name, _KINDS[type(own)], len(own.matrix) if isinstance(own, Confusion) else 0)
        for name, own in metrics.items()
        if (np.any(own.matrix) if isinstance(own, Confusion) else own.count)
    ]


def length(shapes: Sequence[Shape]) -> int:
    return 2 + sum(classes**2 if kind == "confusion" else 1 + 2 * LIMBS for _, kind, classes in shapes)


def encode(examples: int, metrics: Mapping[str, Metric], shapes: Sequence[Shape]) -> Array:
    """It begins with a 1, by whose sum a wrong unmasking shows. A metric that it lacks is zeros."""
    numbers, own = [1, examples], set(shapes_of(metrics))
    for shape in shapes:
        metric = metrics[shape[0]] if shape in own else None
        if metric is None:
            numbers += [0] * (length([shape]) - 2)
        elif isinstance(metric, Confusion):
            numbers += [count for row in metric.matrix for count in row]
        elif abs(metric.total) < _LARGEST and metric.count < _LARGEST:
            numbers += [0, *_limbs(metric.total), *_limbs(metric.count)]
        else:
            numbers += [1, *_limbs(0), *_limbs(0)]
    if max(numbers) >> LIMB_BITS:
        raise InputError("a count is too large for a masked sum")
    return np.array(numbers, np.int64)


def decode(sums: Array, shapes: Sequence[Shape], clients: int) -> tuple[int, dict[str, Metric]]:
    numbers = iter(sums.tolist())
    if next(numbers) != clients or (examples := next(numbers)) < 0:
        raise InputError("its masks do not cancel")
    metrics: dict[str, Metric] = {}
    for name, kind, classes in shapes:
        if kind == "confusion":
            metrics[name] = Confusion(
                np.fromiter(islice(numbers, classes**2), np.int64).reshape(classes, classes)
            )
            continue
        diverged, total, count = next(numbers), _real(numbers), _real(numbers)
        make = Mean if kind == "mean" else RootMean
        metrics[name] = make(math.nan, 1) if diverged else make(total, count)
    return examples, metrics


def _limbs(value: float) -> list[int]:
    whole = round(math.ldexp(value, FRACTION_BITS))
    lower = [(whole >> (LIMB_BITS * place)) % 2**LIMB_BITS for place in range(LIMBS - 1)]
    return [*lower, whole >> (LIMB_BITS * (LIMBS - 1))]


def _real(numbers: Iterator[int]) -> float:
    whole = sum(limb << (LIMB_BITS * place) for place, limb in enumerate(islice(numbers, LIMBS)))
    return math.ldexp(whole, -FRACTION_BITS)
