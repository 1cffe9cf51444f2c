"""The networks of `learners.networks`, and the inputs of `learners.scaling`, as ONNX operators."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np
from torch import nn

from sdflmq_pso.tasks.export.graph import Value, side_by_side
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.networks import restored
from sdflmq_pso.tasks.learners.scaling import MONDAY

_DAY = 86_400  # seconds
_MONDAY = int(MONDAY.astype("datetime64[s]").astype(np.int64))


def applied(network: nn.Module, weights: Mapping[str, Array], inputs: Value) -> Value:
    """Run the network's own `forward` on a `Value`. Only its two kinds of layer need a translation."""
    for layer in restored(network, weights).requires_grad_(False).modules():
        if isinstance(layer, nn.Linear | nn.LSTM):
            vars(layer)["forward"] = partial(_linear if isinstance(layer, nn.Linear) else _lstm, layer)
    return cast(Value, network(inputs))


def _linear(layer: nn.Module, values: Value) -> Value:
    product = values.then("MatMul", layer.get_parameter("weight").T)
    return product if layer.bias is None else product + layer.bias


def _lstm(layer: nn.Module, windows: Value) -> tuple[Value]:
    def gates(name: str) -> Array:
        """ONNX has the output gate second, where torch has it last."""
        entry, forget, cell, output = np.split(layer.get_parameter(name).numpy(), 4)
        return np.concatenate([entry, output, forget, cell])[None]

    states = windows.then("Transpose", perm=[1, 0, 2])
    for depth in range(cast(int, layer.num_layers)):
        entry, loop = gates(f"weight_ih_l{depth}"), gates(f"weight_hh_l{depth}")
        biases = np.hstack([gates(f"bias_ih_l{depth}"), gates(f"bias_hh_l{depth}")])
        states = states.then("LSTM", entry, loop, biases, hidden_size=loop.shape[-1]).along("Squeeze", 1)
    return (states.then("Transpose", perm=[1, 0, 2]),)


def repeated(values: Value, lags: int) -> Value:
    """From (batch, 1, inputs) to the same in each row of a window."""
    return values.then("Tile", values.graph.integers([1, lags, 1]))


def scaled(values: Value, scale: Mapping[str, float], markers: Sequence[float] = ()) -> Value:
    """A missing value, which is NaN or one of `markers`, is the mean."""
    for marker in markers:
        values = values.unless(values.then("Equal", marker, gives=bool), np.nan)
    column = ((values - scale["mean"]) / (scale["std"] or 1)).column()
    return column.unless(column.then("IsNaN", gives=bool), 0)


def cycles(seconds: Value, periods: Sequence[float]) -> Value:
    lengths = np.round(np.array(periods) * _DAY)
    within = (seconds - _MONDAY).along("Unsqueeze", -1).then("Mod", lengths)
    angles = within.astype(np.float32) * (2 * np.pi / lengths)
    return side_by_side([angles.then("Sin"), angles.then("Cos")])


def clock(seconds: Value) -> Value:
    weekend = (seconds - _MONDAY).then("Mod", 7 * _DAY).then("Greater", 5 * _DAY - 1, gives=bool)
    return side_by_side([cycles(seconds, [1, 7]), weekend.column()])
