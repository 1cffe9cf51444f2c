"""What is learnt from a table: a class for each kind of answer, with its inputs, network, loss and scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.tasks.csv.inputs import FARTHEST, check, codes, encoded, size_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part
from sdflmq_pso.tasks.learners.examples import Array, Examples, confusion
from sdflmq_pso.tasks.learners.networks import ChangeForecaster, Perceptron, Recurrent, WidePerceptron
from sdflmq_pso.tasks.learners.results import forecast_scores, likeliest, rmse
from sdflmq_pso.tasks.learners.scaling import clock, cycles, scaled, unscaled
from sdflmq_pso.tasks.learners.torch_learner import Loss, Optimiser, adam, momentum, plain_loss

_PRIOR = 12  # 1 over the variance that a forecaster's weights are expected to have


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
        units = np.concatenate([np.full(len(part), self.unit(part)) for part in parts])
        return Examples(inputs, np.zeros(len(inputs)), np.concatenate(series), self.lags, units), series

    def inputs(self, part: Part) -> list[Array]:
        return [*encoded(part.rows, self.agreed["features"]), *self._clock(part)]

    def unit(self, part: Part) -> float:
        """What 1 of the network's output is worth to the user."""
        return float(self.agreed.get("std", 1.0))

    def optimiser(self) -> Optimiser:
        return adam

    def loss(self, train: Examples, network: nn.Module) -> Loss:
        return plain_loss

    @abstractmethod
    def targets(self, part: Part, client: str) -> Array: ...

    @abstractmethod
    def network(self, inputs: int) -> nn.Module: ...

    @abstractmethod
    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        """Among them is `error`, which tuning minimises."""

    @abstractmethod
    def answers(self, outputs: Array, parts: Sequence[Part], examples: Examples) -> dict[str, Array]:
        """The columns that `predict` adds."""

    def _clock(self, part: Part) -> list[Array]:
        return [clock(part.times)] if self.agreed["dated"] else []


def _rounded(values: Array, units: Array | float) -> Array:
    return values.round(max(0, 4 - int(np.log10(np.min(units)))))


class Classes(Model):
    def targets(self, part: Part, client: str) -> Array:
        values, classes = part.rows[self.agreed["target"]], self.agreed["classes"]
        found = codes(values, classes)
        if len(unknown := values[(found < 0) & values.notna()]):
            raise InputError(
                f"{client} has the class {unknown.iloc[0]!r}, but the federation has {classes!r:.200}"
            )
        return found

    def network(self, inputs: int) -> nn.Module:
        return Perceptron(inputs, len(self.agreed["classes"]), self.params)

    def optimiser(self) -> Optimiser:
        # Adam's steps do not shrink with the gradient, so clients that lack a class would vote it away.
        return momentum

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        """`error` is the share of wrong answers, with every class weighing the same."""
        weights = 1 / np.maximum(self.agreed["counts"], 1)[examples.truth]
        wrong = weights[outputs.argmax(axis=1) != examples.truth]
        return confusion(outputs, examples) | {"error": Mean(wrong.sum(), weights.sum())}

    def answers(self, outputs: Array, parts: Sequence[Part], examples: Examples) -> dict[str, Array]:
        classes, chances = likeliest(outputs, self.agreed["classes"])
        return {f"predicted_{self.agreed['target']}": classes, "probability": chances}


class WeightedClasses(Classes):
    def network(self, inputs: int) -> nn.Module:
        return WidePerceptron(inputs, len(self.agreed["classes"]), self.params)

    def optimiser(self) -> Optimiser:
        # One default of `lr` serves all kinds, and a sharp boundary needs larger weights than a forecast.
        return lambda weights, lr: adam(weights, 3 * lr)

    def loss(self, train: Examples, network: nn.Module) -> Loss:
        """Rare classes weigh more, and a client's own mix of classes is not learnt.

        The second is logit adjustment (Menon et al. 2021) by the ratio of the client's shares to the
        federation's. A class that the client lacks gets no gradient there, so it is not voted away.
        """
        counts = np.maximum(self.agreed["counts"], 1)
        own = np.bincount(train.truth, minlength=len(counts))
        weights = counts**-0.5
        weights = torch.tensor(weights * len(train) / (weights @ own), dtype=torch.float32)
        shifts = torch.tensor(np.log((own + 1e-9) / counts), dtype=torch.float32)
        return lambda outputs, truth: (
            nn.functional.cross_entropy(outputs + shifts, truth.long(), weights, reduction="sum") / len(truth)
        )

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        always = np.tile(self.agreed["counts"], (len(examples), 1))
        return super().scores(outputs, examples) | {
            "error_commonest": super().scores(always, examples)["error"]
        }


class Values(Model):
    def scale(self, part: Part) -> Mapping[str, float]:
        return self.agreed

    def unit(self, part: Part) -> float:
        return self.scale(part)["std"]

    def targets(self, part: Part, client: str) -> Array:
        return scaled(part.rows[self.agreed["target"]].to_numpy(), self.scale(part))

    def network(self, inputs: int) -> nn.Module:
        return Perceptron(inputs, 1, self.params)

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        error = rmse(outputs[:, 0], examples)
        return {"rmse": error, "rmse_mean": rmse(np.zeros(len(examples)), examples), "error": error}

    def answers(self, outputs: Array, parts: Sequence[Part], examples: Examples) -> dict[str, Array]:
        means = np.concatenate([np.full(len(part), self.scale(part)["mean"]) for part in parts])
        values = means[examples.rows] + outputs[:, 0] * np.asarray(examples.units)[examples.rows]
        return {f"predicted_{self.agreed['target']}": _rounded(values, examples.units)}


class ScaledValues(Values):
    """For clients of very unlike size. Each has its own scale, which is an input too."""

    def scale(self, part: Part) -> Mapping[str, float]:
        scales: Mapping[str, Mapping[str, float]] = self.agreed["scales"]
        for label, scale in scales.items():
            if label.casefold() == part.label.casefold():
                return scale
        raise InputError(
            f"the model has a scale for each {self.params.client} that it was trained on, "
            f"but none for {part.label!r}: they are {', '.join(scales):.200}"
        )

    def inputs(self, part: Part) -> list[Array]:
        return [*super().inputs(part), np.tile(size_of(self.scale(part), self.agreed), (len(part), 1))]

    def network(self, inputs: int) -> nn.Module:
        return WidePerceptron(inputs, 1, self.params)


class Levels(Model):
    """The next value, on one scale for all clients."""

    def inputs(self, part: Part) -> list[Array]:
        own_past = {**self.agreed, "name": self.agreed["target"]}
        return [*encoded(part.rows.ffill(), [own_past, *self.agreed["features"]]), *self._clock(part)]

    def targets(self, part: Part, client: str) -> Array:
        return np.roll(scaled(part.rows[self.agreed["target"]].to_numpy(), self.agreed), -1)

    def network(self, inputs: int) -> nn.Module:
        return Recurrent(inputs, 1, self.params)

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        scores = forecast_scores(outputs, examples)
        return scores | {"error": scores["rmse"]}

    def answers(self, outputs: Array, parts: Sequence[Part], examples: Examples) -> dict[str, Array]:
        values = unscaled(outputs[:, 0], self.agreed)
        return {f"next_{self.agreed['target']}": _rounded(values, examples.units)}


class Changes(Model):
    """The change to the next value, in units of the quietest client's mean change."""

    def unit(self, part: Part) -> float:
        return float(self.agreed["change"])

    def inputs(self, part: Part) -> list[Array]:
        own_past = {**self.agreed, "name": self.agreed["target"]}
        columns = encoded(part.rows.ffill(), [own_past, *self.agreed["features"]])
        waves = [cycles(part.times, self.agreed["cycles"])] if self.agreed["cycles"] else []
        return [self._changes(part), *(np.clip(column, -FARTHEST, FARTHEST) for column in columns), *waves]

    def targets(self, part: Part, client: str) -> Array:
        return np.roll(self._changes(part), -1).astype(np.float32)

    def network(self, inputs: int) -> nn.Module:
        return ChangeForecaster(inputs, self.lags, self.params)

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

    def scores(self, outputs: Array, examples: Examples) -> dict[str, Metric]:
        error = rmse(outputs[:, 0], examples)
        return {"rmse": error, "rmse_last": rmse(np.zeros(len(examples)), examples), "error": error}

    def answers(self, outputs: Array, parts: Sequence[Part], examples: Examples) -> dict[str, Array]:
        last = np.concatenate([part.rows[self.agreed["target"]].ffill() for part in parts])[examples.rows]
        values = last + outputs[:, 0].astype(np.float64) * self.agreed["change"]
        return {f"next_{self.agreed['target']}": _rounded(values, examples.units)}

    def _changes(self, part: Part) -> Array:
        return np.asarray(part.rows[self.agreed["target"]].ffill().diff().fillna(0) / self.agreed["change"])


_PLAIN: dict[str, type[Model]] = {"classify": Classes, "regress": Values, "forecast": Levels}
_NAMED: dict[str, type[Model]] = {"weighted": WeightedClasses, "scaled": ScaledValues, "changes": Changes}


def model_of(params: CsvParams, agreed: Mapping[str, Any]) -> Model:
    """A named model has tensors that the plain one lacks, so a client that ignores the name is refused."""
    if "model" not in agreed:
        return _PLAIN[agreed["kind"]](params, agreed)
    if agreed["model"] not in _NAMED:
        raise InputError(f"this run's model {agreed['model']!r} needs a later version of sdflmq-pso")
    return _NAMED[agreed["model"]](params, agreed)
