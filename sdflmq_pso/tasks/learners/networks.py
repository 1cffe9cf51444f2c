"""The networks of the built-in tasks, each written once.

A network computes with the `Ops` that it is given: torch's to train, NumPy's to answer, and ONNX's to export.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.params import Params

Values = Any  # a batch in the library of the `Ops`, with its own arithmetic and slicing
Shapes = dict[str, tuple[int, ...]]


class Ops(Protocol):
    """Windows have the axes batch, row and input. `mean` and `cumsum` go along the rows, and keep them."""

    def linear(self, name: str, values: Values) -> Values: ...

    def lstm_states(self, name: str, windows: Values) -> Values:
        """The last layer's state after each row."""

    def constant(self, array: Array) -> Values: ...

    def at_least(self, values: Values, least: float) -> Values: ...

    def relu(self, values: Values) -> Values: ...

    def abs(self, values: Values) -> Values: ...

    def log(self, values: Values) -> Values: ...

    def mean(self, windows: Values) -> Values: ...

    def cumsum(self, windows: Values) -> Values: ...

    def side_by_side(self, windows: Sequence[Values]) -> Values: ...


class Linear(NamedTuple):
    inputs: int
    outputs: int
    bias: bool = True

    @property
    def shapes(self) -> Shapes:
        return {"weight": (self.outputs, self.inputs), **({"bias": (self.outputs,)} if self.bias else {})}


class Lstm(NamedTuple):
    inputs: int
    neurons: int
    depth: int

    @property
    def shapes(self) -> Shapes:
        """As torch names them. The rows are the input, forget, cell and output gates, in that order."""
        gates, shapes = 4 * self.neurons, Shapes()
        for at in range(self.depth):
            shapes[f"weight_ih_l{at}"] = gates, self.neurons if at else self.inputs
            shapes[f"weight_hh_l{at}"] = gates, self.neurons
            shapes[f"bias_ih_l{at}"] = shapes[f"bias_hh_l{at}"] = (gates,)
        return shapes


Layers = dict[str, Linear | Lstm]


@dataclass(frozen=True)
class Network(ABC):
    inputs: int
    outputs: int
    params: Params

    @property
    @abstractmethod
    def layers(self) -> Layers: ...

    @abstractmethod
    def forward(self, ops: Ops, values: Values) -> Values: ...

    @property
    def shapes(self) -> Shapes:
        layers = self.layers.items()
        return {f"{name}.{part}": shape for name, own in layers for part, shape in own.shapes.items()}


def check_shapes(shapes: Shapes, weights: Mapping[str, Array]) -> None:
    if shapes != {name: tensor.shape for name, tensor in weights.items()}:
        raise InputError("model.safetensors is not the model that summary.json describes")


class Perceptron(Network):
    @property
    def layers(self) -> Layers:
        widths = [self.inputs, *[self.params.neurons] * self.params.layers, self.outputs]
        return {f"layers.{depth}": Linear(*ends) for depth, ends in enumerate(pairwise(widths))}

    def forward(self, ops: Ops, values: Values) -> Values:
        for depth in range(self.params.layers + 1):
            values = ops.linear(f"layers.{depth}", ops.relu(values) if depth else values)
        return values


class WidePerceptron(Perceptron):
    """A perceptron beside a linear model, which learns in a few steps whatever is linear.

    The first hidden layer is squared, so a few neurons can form a product, such as torque times speed.
    """

    @property
    def layers(self) -> Layers:
        return super().layers | {"direct": Linear(self.inputs, self.outputs, bias=False)}

    def forward(self, ops: Ops, values: Values) -> Values:
        first = ops.relu(ops.linear("layers.0", values))
        hidden = ops.linear("layers.1", first * first)
        for depth in range(2, self.params.layers + 1):
            hidden = ops.linear(f"layers.{depth}", ops.relu(hidden))
        return hidden + ops.linear("direct", values)


@dataclass(frozen=True)
class Recurrent(Network):
    """An LSTM and a linear head, on its last state or, with `pooled`, on the mean of all its states."""

    pooled: bool = False

    @property
    def layers(self) -> Layers:
        neurons = self.params.neurons
        return {"lstm": Lstm(self.inputs, neurons, self.params.layers), "head": Linear(neurons, self.outputs)}

    def forward(self, ops: Ops, values: Values) -> Values:
        states = ops.lstm_states("lstm", values)
        return ops.linear("head", (ops.mean(states) if self.pooled else states)[:, -1])


@dataclass(frozen=True)
class ChangeForecaster(Network):
    """The next change of a series, from a window whose first input is each row's change.

    Each window is measured in its own mean change, or in 1 if that is less, so one model serves series of
    any size and a series that grows. Beside the LSTM is a linear autoregression.
    """

    lags: int

    @property
    def _recurrent(self) -> Recurrent:
        return Recurrent(self.inputs + 2, self.outputs, self.params)

    @property
    def layers(self) -> Layers:
        return self._recurrent.layers | {"direct": Linear(self.lags, self.outputs, bias=False)}

    def forward(self, ops: Ops, values: Values) -> Values:
        every = np.ones((self.lags, 1), np.float32)
        # The first change is from before the window.
        changes = values[:, :, :1] * ops.constant(np.tril(every, -1))
        size = ops.at_least(ops.mean(ops.abs(changes)), 1)
        changes = changes / size
        sums = ops.cumsum(changes)
        levels, sizes = (sums - sums[:, -1:]) / self.lags**0.5, ops.log(size) / 4 * ops.constant(every)
        state = self._recurrent.forward(ops, ops.side_by_side([changes, levels, sizes, values[:, :, 1:]]))
        return (state + ops.linear("direct", changes[:, :, 0])) * size[:, 0]
