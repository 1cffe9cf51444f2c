"""A client's examples in NumPy: splits, batches and scores, the same with or without torch."""

import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sdflmq_pso.metrics import Confusion, Metric
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tasks.params import Params

Array = NDArray[Any]
Score = Callable[[Array, "Examples"], dict[str, Metric]]

KEPT = 0.8  # of all rows for training, and of those again when validation rows are held out


@dataclass(frozen=True)
class Examples:
    """The chosen `rows` of `inputs` and `targets`. With `lags`, an input is the window that ends at its row.

    Windows are cut a batch at a time, and splits share their arrays, so the data is in memory once.
    """

    inputs: Array
    targets: Array
    rows: Array
    lags: int = 0
    units: Array | float = 1.0  # what 1 of a scaled target is worth to the user, in all rows or in each
    offsets: Array | float = 0.0  # and what 0 is

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, rows: Array) -> Self:
        return replace(self, rows=rows)

    def capped(self, most: int) -> Self:
        """The same sample every time, from all over the rows: a stride could fall in step with the day."""
        if not 0 < most < len(self):
            return self
        return self.at(np.sort(np.random.default_rng(0).choice(self.rows, most, replace=False)))

    def batch(self, picks: Array | slice) -> tuple[Array, Array]:
        rows = self.rows[picks]
        inputs = self.inputs[rows[:, None] + np.arange(1 - self.lags, 1) if self.lags else rows]
        if inputs.dtype == np.uint8:
            inputs = (inputs - np.float32(64)) / np.float32(128)
        return inputs, self.targets[rows]

    def outputs(self, forward: Callable[[Array], Array], size: int) -> Array:
        starts = range(0, len(self), size)
        return np.concatenate([forward(self.batch(slice(start, start + size))[0]) for start in starts])

    @property
    def truth(self) -> Array:
        return self.targets[self.rows]

    @property
    def scale(self) -> list[Array]:
        """The offsets and the units of the chosen rows."""
        return [np.broadcast_to(own, self.targets.shape)[self.rows] for own in (self.offsets, self.units)]


@dataclass(frozen=True)
class Splits:
    train: Examples
    validation: Examples
    test: Examples

    def scored(self, split: Split, params: Params) -> Examples:
        return {"test": self.test, "validation": self.validation}[split].capped(params.eval_examples)


def kept(count: int) -> int:
    """How many of `count` rows come before the ones set aside. A lone row is trained on."""
    return max(int(count * KEPT), min(count, 1))


def split_in_order(
    examples: Examples, series: list[Array], holdout: bool, most: int = 0, cuts: Sequence[int] = ()
) -> Splits:
    """Each series gives its last fifth to the test, and the last fifth of the rest to validation.

    With `cuts`, each one's test begins there instead.
    """
    parts = []
    for rows, test in zip(series, cuts or [kept(len(rows)) for rows in series], strict=True):
        validation = kept(test)
        parts.append((rows[: validation if holdout else test], rows[validation:test], rows[test:]))
    train, held, tested = (examples.at(np.concatenate(rows)) for rows in zip(*parts, strict=True))
    return Splits(train.capped(most), held, tested)


def generator(name: str, *numbers: int) -> np.random.Generator:
    """Randomness of its own for each purpose, since many learners share a process."""
    return np.random.default_rng([zlib.crc32(name.encode()), *(number % 2**64 for number in numbers)])


def batches(examples: Examples, params: Params, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """One round's batches: `epochs` shuffled passes, cut short after `steps`."""
    orders = (rng.permutation(len(examples)) for _ in range(params.epochs))
    size = params.batch_size
    picks = (order[start : start + size] for order in orders for start in range(0, len(order), size))
    return map(examples.batch, islice(picks, min(params.steps, sys.maxsize) or None))


def confusion(outputs: Array, examples: Examples) -> dict[str, Metric]:
    classes = outputs.shape[1]
    cells = examples.truth.astype(np.int64) * classes + outputs.argmax(axis=1)
    return {"confusion": Confusion(np.bincount(cells, minlength=classes**2).reshape(classes, classes))}
