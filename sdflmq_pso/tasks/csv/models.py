"""What is learnt from a table: a class for each kind of answer, with its inputs, network, loss and scores."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.csv.inputs import FARTHEST, check, encoded, label_of, size_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part
from sdflmq_pso.tasks.hashing import alias
from sdflmq_pso.tasks.learners.examples import Array, Examples, confusion
from sdflmq_pso.tasks.learners.networks import ChangeForecaster, Perceptron, Recurrent, WidePerceptron
from sdflmq_pso.tasks.learners.results import likeliest, rmse
from sdflmq_pso.tasks.learners.scaling import clock, cycles
from sdflmq_pso.tasks.learners.torch_learner import Loss, Optimiser, adam, plain_loss

_PRIOR = 12  # 1 over the variance that a forecaster's weights are expected to have
_CLASS_PRIOR = 30  # the most that cost no accuracy on small tables with curved boundaries


@dataclass(frozen=True)
class Model(ABC):
    params: CsvParams
    agreed: Mapping[str, Any]

    @property
    def lags(self) -> int:
        return self.params.lags if self.agreed["kind"] == "forecast" else 0

    def examples(self, parts: Sequence[Part], rows: Sequence[Array]) -> tuple[Examples, list[Array]]:
        """The parts end to end, as yet without targets, and where each one's `rows` now are."""
        for part in parts:
            check(part, self.agreed)
        starts = np.cumsum([0, *map(len, parts)])
        series = [own + start for own, start in zip(rows, starts, strict=False)]
        inputs = np.concatenate([np.column_stack(self.inputs(part)) for part in parts]).astype(np.float32)
        offsets, units = np.concatenate([np.column_stack(self.scale(part)) for part in parts]).T
        return Examples(inputs, units, np.concatenate(series), self.lags, units, offsets), series

    def inputs(self, part: Part) -> list[Array]:
        own_past = [{**self.agreed, "name": self.agreed["target"]}] if self.lags else []
        rows = part.rows.ffill() if self.lags else part.rows
        return [*(encoded(rows, own) for own in (*own_past, *self.agreed["features"])), *self.times(part)]

    def times(self, part: Part) -> list[Array]:
        return [clock(part.times)] if self.agreed["dated"] else []

    def scale(self, part: Part) -> tuple[Array, Array]:
        """For each row, what an output of 0 is to the user, and what 1 more is worth."""
        return np.full(len(part), self.agreed.get("mean", 0.0)), np.full(len(part), self.agreed.get("std", 1))

    def optimiser(self) -> Optimiser:
        return adam

    def loss(self, train: Examples, network: nn.Module) -> Loss:
        return plain_loss

    @abstractmethod
    def targets(self, part: Part) -> Array: ...

    @abstractmethod
    def network(self, inputs: int) -> nn.Module: ...

    @abstractmethod
    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        """Among them is `error`, which tuning minimises."""

    @abstractmethod
    def answers(self, outputs: Array, examples: Examples) -> dict[str, Array]:
        """The columns that `predict` adds."""


class Classes(Model):
    @property
    def counts(self) -> Array:
        """Under noise they are unknown, and count as equal."""
        return np.maximum(self.agreed.get("counts") or [1] * len(self.agreed["classes"]), 1)

    @property
    def weights(self) -> Array:
        """Each class's weight in the loss. The network's odds are too high by just these factors."""
        return np.asarray(self.counts ** (-0.5 if "model" in self.agreed else 0.0))

    def targets(self, part: Part) -> Array:
        values, classes = part.rows[self.agreed["target"]], self.agreed["classes"]
        places = {label.casefold(): place for place, label in enumerate(classes)}
        codes, distinct = pd.factorize(values)
        found = np.array([*(places.get(label_of(value).casefold(), -1) for value in distinct), -1])[codes]
        if len(unknown := values[(found < 0) & values.notna()]):
            where = f"line {unknown.index[0]}: {values.name} "
            raise DataError(where, f"{unknown.iloc[0]!r:.60} ", f"is none of the classes {classes!r:.200}")
        return np.asarray(found)

    def network(self, inputs: int) -> nn.Module:
        kind = WidePerceptron if "model" in self.agreed else Perceptron
        return kind(inputs, len(self.counts), self.params)

    def optimiser(self) -> Optimiser:
        # One default of `lr` serves all kinds, and a sharp boundary needs larger weights than a forecast.
        return lambda weights, lr: adam(weights, 3 * lr)

    def loss(self, train: Examples, network: nn.Module) -> Loss:
        """Rare classes weigh more, and a client's own mix of classes is not learnt.

        The second is logit adjustment (Menon et al. 2021) by the ratio of the client's shares to the
        federation's. A class that the client lacks gets no gradient there, so it is not voted away.

        The hidden layers' weights decay, the more the fewer rows there are and the worse they fit. Otherwise
        the network would learn noisy labels by heart, and be far too sure of its answers.
        """
        if "counts" not in self.agreed:
            return plain_loss
        own = np.bincount(train.truth, minlength=len(self.counts))
        weights = torch.tensor(self.weights * len(train) / (self.weights @ own), dtype=torch.float32)
        shifts = torch.tensor(np.log((own + 1e-9) / self.counts), dtype=torch.float32)
        hidden = [own for name, own in network.named_parameters() if re.match(r"layers.*weight", name)]
        decay = _CLASS_PRIOR / max(int(self.counts.sum()), len(train))

        def loss(outputs: Tensor, truth: Tensor) -> Tensor:
            total = nn.functional.cross_entropy(outputs + shifts, truth.long(), weights, reduction="sum")
            misfit, size = total / len(truth), sum(own.square().sum() for own in hidden)
            return misfit + decay * misfit.detach().clamp(max=0.4) ** 2 * size

        return loss

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        """`error` is the share of wrong answers, with every class weighing the same."""
        weights = 1 / self.counts[examples.truth]
        answers = {"error": outputs.argmax(axis=1), "error_commonest": self.counts.argmax()}
        errors = {
            name: Mean(weights @ (own != examples.truth), weights.sum()) for name, own in answers.items()
        }
        return confusion(outputs, examples) | errors

    def answers(self, outputs: Array, examples: Examples) -> dict[str, Array]:
        classes, chances = likeliest(outputs, self.agreed["classes"], self.weights)
        return {f"predicted_{self.agreed['target']}": classes, "probability": chances}


class Values(Model):
    """A number on one scale for all clients: the row's own or, in a forecast, the next."""

    def targets(self, part: Part) -> Array:
        values, (offsets, units) = part.rows[self.agreed["target"]].to_numpy(), self.scale(part)
        return np.asarray(((np.roll(values, -1) if self.lags else values) - offsets) / units, np.float32)

    def network(self, inputs: int) -> nn.Module:
        return (Recurrent if self.lags else Perceptron)(inputs, 1, self.params)

    def baseline(self, examples: Examples) -> Array:
        return examples.inputs[examples.rows, 0] if self.lags else np.zeros(len(examples))

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        error, baseline = (
            rmse(own, examples) for own in (self._kept(outputs, examples), self.baseline(examples))
        )
        return {"rmse": error, "rmse_last" if self.lags else "rmse_mean": baseline, "error": error}

    def answers(self, outputs: Array, examples: Examples) -> dict[str, Array]:
        offsets, units = examples.scale
        values = (offsets + self._kept(outputs, examples) * units).round(
            max(0, 4 - int(np.log10(units.min())))
        )
        return {f"{'next' if self.lags else 'predicted'}_{self.agreed['target']}": values + 0.0}  # no -0.0

    def _kept(self, outputs: Array, examples: Examples) -> Array:
        """A target that had one sign in training keeps it, unless the series itself has just crossed zero."""
        sign, (offsets, units) = self.agreed.get("sign", 0), examples.scale
        crossing = (sign * offsets >= 0) & (sign * (offsets + outputs[:, 0] * units) < 0)
        return np.where(crossing, -offsets / units, outputs[:, 0])


class ScaledValues(Values):
    """For clients of very unlike size. Each has its own scale, which is an input too."""

    def scale(self, part: Part) -> tuple[Array, Array]:
        return np.full(len(part), self._own(part)["mean"]), np.full(len(part), self._own(part)["std"])

    def inputs(self, part: Part) -> list[Array]:
        return [*super().inputs(part), np.tile(size_of(self._own(part), self.agreed), (len(part), 1))]

    def network(self, inputs: int) -> nn.Module:
        return WidePerceptron(inputs, 1, self.params)

    def _own(self, part: Part) -> Mapping[str, float]:
        if alias(part.label) not in self.agreed["scales"]:
            where = f"line {part.rows.index[0]}: {self.params.client} "
            raise DataError(
                where, f"{part.label!r:.60} ", "was not trained on, so the model has no scale for it"
            )
        return dict(self.agreed["scales"][alias(part.label)])


class Changes(Values):
    """The change to the next value, in units of the quietest client's mean change."""

    def scale(self, part: Part) -> tuple[Array, Array]:
        return part.rows[self.agreed["target"]].ffill().to_numpy(), np.full(len(part), self.agreed["change"])

    def inputs(self, part: Part) -> list[Array]:
        changes = np.nan_to_num(np.diff(self.scale(part)[0], prepend=np.nan)) / self.agreed["change"]
        return [changes, *(np.clip(column, -FARTHEST, FARTHEST) for column in super().inputs(part))]

    def times(self, part: Part) -> list[Array]:
        return [cycles(part.times, self.agreed["cycles"])] if self.agreed["cycles"] else []

    def network(self, inputs: int) -> nn.Module:
        return ChangeForecaster(inputs, self.lags, self.params)

    def baseline(self, examples: Examples) -> Array:
        return np.zeros(len(examples))

    def loss(self, train: Examples, network: nn.Module) -> Loss:
        """Errors count in the client's own mean change, and a leap, as when a meter is reset, counts less.

        Weights decay in step with what is left unexplained, as under a Gaussian prior. So a series that is
        mostly noise stays near its last value, where a free network would learn the noise by heart.
        """
        usual = float(np.abs(train.truth).mean()) or 1.0

        def loss(outputs: Tensor, truth: Tensor) -> Tensor:
            misfit = nn.functional.huber_loss(outputs[:, 0] / usual, truth / usual, delta=10)
            weights = torch.cat([weight.flatten() for weight in network.parameters() if weight.ndim > 1])
            return misfit + _PRIOR / len(train) * misfit.detach() * weights.square().sum()

        return loss


_NAMED: dict[str, type[Model]] = {"weighted": Classes, "scaled": ScaledValues, "changes": Changes}


def model_of(params: CsvParams, agreed: Mapping[str, Any]) -> Model:
    if "model" not in agreed:
        return (Classes if agreed["kind"] == "classify" else Values)(params, agreed)
    if agreed["model"] not in _NAMED:
        raise InputError(f"this run's model {agreed['model']!r} needs a later version of sdflmq-pso")
    return _NAMED[agreed["model"]](params, agreed)
