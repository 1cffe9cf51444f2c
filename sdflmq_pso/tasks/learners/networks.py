"""The two torch models of the built-in tasks."""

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
