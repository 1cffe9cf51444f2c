"""The networks of the built-in tasks. `export` runs these same `forward` methods to write ONNX."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.learners.examples import Array, Examples
from sdflmq_pso.tasks.learners.weights import perceptron_shapes
from sdflmq_pso.tasks.params import Params


class Perceptron(nn.Module):
    def __init__(self, inputs: int, outputs: int, params: Params) -> None:
        super().__init__()
        shapes = [shape for shape in perceptron_shapes(inputs, outputs, params).values() if len(shape) == 2]
        self.layers = nn.ModuleList(nn.Linear(before, after) for after, before in shapes)

    def forward(self, values: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            values = layer(values.relu() if depth else values)
        return values


class Recurrent(nn.Module):
    """An LSTM and a linear head, on its last state or, with `pooled`, on the mean of all its states."""

    def __init__(self, inputs: int, outputs: int, params: Params, pooled: bool = False) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, params.neurons, params.layers, batch_first=True)
        self.head = nn.Linear(params.neurons, outputs)
        self._pooled = pooled

    def forward(self, windows: Tensor) -> Tensor:
        states = self.lstm(windows)[0]
        outputs: Tensor = self.head(states.mean(dim=1) if self._pooled else states[:, -1])
        return outputs


class WidePerceptron(Perceptron):
    """A perceptron beside a linear model, which learns in a few steps whatever is linear.

    The first hidden layer is squared, so a few neurons can form a product, such as torque times speed.
    """

    def __init__(self, inputs: int, outputs: int, params: Params) -> None:
        super().__init__(inputs, outputs, params)
        self.direct = nn.Linear(inputs, outputs, bias=False)

    def forward(self, values: Tensor) -> Tensor:
        first, *others = self.layers
        hidden = first(values).relu().square()
        for depth, layer in enumerate(others):
            hidden = layer(hidden.relu() if depth else hidden)
        outputs: Tensor = hidden + self.direct(values)
        return outputs


class ChangeForecaster(Recurrent):
    """The next change of a series, from a window whose first input is each row's change.

    Each window is measured in its own mean change, or in 1 if that is less, so one model serves series of
    any size and a series that grows. Beside the LSTM is a linear autoregression.
    """

    def __init__(self, inputs: int, lags: int, params: Params) -> None:
        super().__init__(inputs + 2, 1, params)
        self.direct = nn.Linear(lags, 1, bias=False)
        self._within = (torch.arange(lags) > 0).float()[:, None]  # the first change is from before the window

    def forward(self, windows: Tensor) -> Tensor:
        changes = windows[:, :, :1] * self._within
        size = changes.abs().mean(dim=1, keepdim=True).clamp(min=1)
        changes = changes / size
        levels = (changes.cumsum(dim=1) - changes.cumsum(dim=1)[:, -1:]) / len(self._within) ** 0.5
        sizes = size.log() / 4 * torch.ones_like(self._within)
        state = super().forward(torch.cat([changes, levels, sizes, windows[:, :, 1:]], dim=2))
        outputs: Tensor = (state + self.direct(changes[:, :, 0])) * size[:, 0]
        return outputs


def _forward(model: nn.Module, inputs: Array) -> Array:
    with torch.no_grad():
        return np.asarray(model(torch.from_numpy(inputs)).numpy())


def outputs(model: nn.Module, examples: Examples) -> Array:
    return examples.outputs(partial(_forward, model), 512)


def restored(model: nn.Module, weights: Mapping[str, Array]) -> nn.Module:
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    if shapes != {name: tensor.shape for name, tensor in weights.items()}:
        raise InputError("model.safetensors is not the model that summary.json describes")
    model.load_state_dict({name: torch.tensor(tensor) for name, tensor in weights.items()})
    return model
