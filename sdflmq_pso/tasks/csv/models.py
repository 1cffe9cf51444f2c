"""What is learnt from a table: a class for each kind of answer, with its inputs, network and scores.

This needs neither pandas nor torch, so a gateway answers with the same code as `predict`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.rows import Input, Rows
from sdflmq_pso.tasks.hashing import alias
from sdflmq_pso.tasks.learners.examples import Array, Examples, confusion
from sdflmq_pso.tasks.learners.networks import (
    ChangeForecaster,
    Network,
    Perceptron,
    Recurrent,
    WidePerceptron,
)
from sdflmq_pso.tasks.learners.results import likeliest, rmse
from sdflmq_pso.tasks.learners.scaling import clock, cycles, scaled

FARTHEST = 4.0  # standard deviations; an input that drifts beyond its training range counts as this far


def hashes(feature: Input) -> Sequence[int]:
    """A text feature has an input for each of these."""
    return list(feature.get("hashes") or range(feature["buckets"]))


def size_of(scale: Mapping[str, float], agreed: Mapping[str, Any]) -> list[float]:
    """Two inputs that tell a client's scale from that of all clients."""
    return [(scale["mean"] - agreed["mean"]) / agreed["std"], float(np.log(scale["std"] / agreed["std"])) / 4]


def inputs_of(agreed: Mapping[str, Any]) -> list[Input]:
    """The columns that a model reads. A forecast's own past comes first."""
    own_past = [{**agreed, "name": agreed["target"]}] if agreed["kind"] == "forecast" else []
    return [*own_past, *agreed["features"]]


def _encoded(values: Array, feature: Input) -> Array:
    """A missing number is the mean, and a new category counts as none."""
    if "buckets" in feature:
        return np.asarray(np.equal.outer(values, hashes(feature)))
    return np.where(np.isnan(values), 0, scaled(values, feature))


@dataclass(frozen=True)
class Model(ABC):
    params: CsvParams
    agreed: Mapping[str, Any]

    @property
    def lags(self) -> int:
        return self.params.lags if self.agreed["kind"] == "forecast" else 0

    @cached_property
    def columns(self) -> list[Input]:
        return inputs_of(self.agreed)

    @cached_property
    def width(self) -> int:
        """How many inputs one row gives the network."""
        row = Rows([""], np.ones(1, int), np.zeros(1), np.zeros((1, len(self.columns))))
        return int(self.examples(row, np.arange(1)).inputs.shape[1])

    def answerable(self, rows: Rows) -> Array:
        """Whether each row can have an answer."""
        if not self.lags:
            return np.ones(len(rows), bool)
        return rows.unbroken(self.lags, self.agreed.get("gap", np.inf)) >= self.lags

    def examples(self, rows: Rows, picks: Array, truth: Array | None = None) -> Examples:
        """The rows `picks`. To learn from or to score, they need each row's `truth`: its value or class."""
        inputs = np.concatenate(
            [own.reshape(len(rows), -1) for own in self.inputs(rows)], 1, dtype=np.float32
        )
        offsets, units = self.scale(rows)
        return Examples(
            inputs, units if truth is None else self.targets(rows, truth), picks, self.lags, units, offsets
        )

    def inputs(self, rows: Rows) -> list[Array]:
        values = rows.filled if self.lags else rows.values
        return [*map(_encoded, values.T, self.columns), *self.times(rows)]

    def times(self, rows: Rows) -> list[Array]:
        return [clock(rows.clock)] if self.agreed["dated"] else []

    def scale(self, rows: Rows) -> tuple[Array, Array]:
        """For each row, what an output of 0 is to the user, and what 1 more is worth."""
        return _each(rows, self.agreed.get("mean", 0.0)), _each(rows, self.agreed.get("std", 1.0))

    @property
    @abstractmethod
    def network(self) -> Network: ...

    @property
    @abstractmethod
    def added(self) -> tuple[str, ...]:
        """The names of the columns that `predict` adds."""

    @abstractmethod
    def targets(self, rows: Rows, truth: Array) -> Array: ...

    @abstractmethod
    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        """Among them is `error`, which tuning minimises."""

    @abstractmethod
    def answers(self, outputs: Array, examples: Examples) -> Sequence[Array]:
        """The columns `added`."""


def _each(rows: Rows, value: float) -> Array:
    return np.broadcast_to(float(value), len(rows))


class Classes(Model):
    @property
    def counts(self) -> Array:
        """Under noise they are unknown, and count as equal."""
        return np.maximum(self.agreed.get("counts") or [1] * len(self.agreed["classes"]), 1)

    @property
    def weights(self) -> Array:
        """Each class's weight in the loss. The network's odds are too high by just these factors."""
        return np.asarray(self.counts ** (-0.5 if "model" in self.agreed else 0.0))

    @property
    def network(self) -> Network:
        kind = WidePerceptron if "model" in self.agreed else Perceptron
        return kind(self.width, len(self.counts), self.params)

    @property
    def added(self) -> tuple[str, ...]:
        return f"predicted_{self.agreed['target']}", "probability"

    def targets(self, rows: Rows, truth: Array) -> Array:
        return truth

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        """`error` is the share of wrong answers, with every class weighing the same."""
        weights = 1 / self.counts[examples.truth]
        answers = {"error": outputs.argmax(axis=1), "error_commonest": self.counts.argmax()}
        errors = {
            name: Mean(weights @ (own != examples.truth), weights.sum()) for name, own in answers.items()
        }
        return confusion(outputs, examples) | errors

    def answers(self, outputs: Array, examples: Examples) -> Sequence[Array]:
        return likeliest(outputs, self.agreed["classes"], self.weights)


class Values(Model):
    """A number on one scale for all clients: the row's own or, in a forecast, the next."""

    @property
    def network(self) -> Network:
        return (Recurrent if self.lags else Perceptron)(self.width, 1, self.params)

    @property
    def added(self) -> tuple[str, ...]:
        return (f"{'next' if self.lags else 'predicted'}_{self.agreed['target']}",)

    def targets(self, rows: Rows, truth: Array) -> Array:
        offsets, units = self.scale(rows)
        return np.asarray(((np.roll(truth, -1) if self.lags else truth) - offsets) / units, np.float32)

    def baseline(self, examples: Examples) -> Array:
        return examples.inputs[examples.rows, 0] if self.lags else np.zeros(len(examples))

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        error, baseline = (
            rmse(own, examples) for own in (self._kept(outputs, examples), self.baseline(examples))
        )
        return {"rmse": error, "rmse_last" if self.lags else "rmse_mean": baseline, "error": error}

    def answers(self, outputs: Array, examples: Examples) -> Sequence[Array]:
        offsets, units = examples.scale
        return [rounded(offsets + self._kept(outputs, examples) * units, units)]

    def _kept(self, outputs: Array, examples: Examples) -> Array:
        """A target that had one sign in training keeps it, unless the series itself has just crossed zero."""
        sign, (offsets, units) = self.agreed.get("sign", 0), examples.scale
        crossing = (sign * offsets >= 0) & (sign * (offsets + outputs[:, 0] * units) < 0)
        return np.where(crossing, -offsets / units, outputs[:, 0])


class ScaledValues(Values):
    """For clients of very unlike size. Each has its own scale, which is an input too."""

    @property
    def network(self) -> Network:
        return WidePerceptron(self.width, 1, self.params)

    def answerable(self, rows: Rows) -> Array:
        return np.repeat([alias(label) in self.agreed["scales"] for label in rows.labels], rows.sizes)

    def scale(self, rows: Rows) -> tuple[Array, Array]:
        offsets, units = np.repeat([[own["mean"], own["std"]] for own in self._scales(rows)], rows.sizes, 0).T
        return offsets, units

    def inputs(self, rows: Rows) -> list[Array]:
        sizes = [size_of(own, self.agreed) for own in self._scales(rows)]
        return [*super().inputs(rows), np.repeat(sizes, rows.sizes, axis=0)]

    def _scales(self, rows: Rows) -> list[Mapping[str, float]]:
        return [self.agreed["scales"].get(alias(label), self.agreed) for label in rows.labels]


class Changes(Values):
    """The change to the next value, in units of the quietest client's mean change."""

    @property
    def network(self) -> Network:
        return ChangeForecaster(self.width, 1, self.params, self.lags)

    def scale(self, rows: Rows) -> tuple[Array, Array]:
        return rows.filled[:, 0], _each(rows, self.agreed["change"])

    def inputs(self, rows: Rows) -> list[Array]:
        changes = rows.filled[:, 0] - rows.previous(rows.filled[:, 0])
        others = (own if own.dtype == bool else own.clip(-FARTHEST, FARTHEST) for own in super().inputs(rows))
        return [np.where(np.isnan(changes), 0, changes) / self.agreed["change"], *others]

    def times(self, rows: Rows) -> list[Array]:
        return [cycles(rows.clock, self.agreed["cycles"])] if self.agreed["cycles"] else []

    def baseline(self, examples: Examples) -> Array:
        return np.zeros(len(examples))


def rounded(values: Array, units: Array | float) -> Array:
    """To about a ten-thousandth of each value's unit, but with every whole digit."""
    factors = 10 ** np.maximum(4 - np.trunc(np.log10(units)), 0)
    return np.asarray(np.round(values * factors) / factors + 0.0)  # no -0.0


_NAMED: dict[str, type[Model]] = {"weighted": Classes, "scaled": ScaledValues, "changes": Changes}


def model_of(params: CsvParams, agreed: Mapping[str, Any]) -> Model:
    if "model" not in agreed:
        return (Classes if agreed["kind"] == "classify" else Values)(params, agreed)
    if agreed["model"] not in _NAMED:
        raise InputError(f"this run's model {agreed['model']!r} needs a later version of sdflmq-pso")
    return _NAMED[agreed["model"]](params, agreed)
