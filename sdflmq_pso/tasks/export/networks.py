"""The networks of `learners.networks`, and the inputs of `learners.scaling`, as ONNX operators."""

from collections.abc import Mapping, Sequence

import numpy as np

from sdflmq_pso.tasks.export.graph import Value, side_by_side
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.scaling import MONDAY

Weights = Mapping[str, Array]

_DAY = 86_400  # seconds
_MONDAY = int(MONDAY.astype("datetime64[s]").astype(np.int64))


def _linear(values: Value, weights: Weights, name: str) -> Value:
    product = values.then("MatMul", weights[f"{name}.weight"].T)
    return product if name == "direct" else product + weights[f"{name}.bias"]


def perceptron(inputs: Value, weights: Weights, layers: int) -> Value:
    wide = "direct.weight" in weights
    values = _linear(inputs, weights, "layers.0")
    for layer in range(1, layers + 1):
        hidden = values.then("Relu")
        values = _linear(hidden * hidden if wide and layer == 1 else hidden, weights, f"layers.{layer}")
    return values + _linear(inputs, weights, "direct") if wide else values


def recurrent(windows: Value, weights: Weights, layers: int, pooled: bool = False) -> Value:
    def gates(name: str) -> Array:
        """ONNX has the output gate second, where torch has it last."""
        entry, forget, cell, output = np.split(weights[f"lstm.{name}"], 4)
        return np.concatenate([entry, output, forget, cell])[None]

    states = windows.then("Transpose", perm=[1, 0, 2])
    for layer in range(layers):
        entry, loop = gates(f"weight_ih_l{layer}"), gates(f"weight_hh_l{layer}")
        biases = np.hstack([gates(f"bias_ih_l{layer}"), gates(f"bias_hh_l{layer}")])
        states = states.then("LSTM", entry, loop, biases, hidden_size=loop.shape[-1]).along("Squeeze", 1)
    state = states.then("ReduceMean", axes=[0], keepdims=0) if pooled else states.take(0, -1)
    return _linear(state, weights, "head")


def change_forecaster(changes: Value, others: Sequence[Value], weights: Weights, layers: int) -> Value:
    """`changes` are 0 in a window's first row."""
    size = changes.then("Abs").then("ReduceMean", axes=[1]).then("Max", 1)
    changes = changes / size
    lags = weights["direct.weight"].shape[1]
    levels = (changes.then("CumSum", changes.graph.integers(1)) - changes.along("ReduceSum", 1)) / lags**0.5
    sizes = repeated(size.then("Log") / 4, lags)
    state = recurrent(side_by_side([changes, levels, sizes, *others]), weights, layers)
    return (state + _linear(changes.take(2, 0), weights, "direct")) * size.take(1, 0)


def repeated(values: Value, lags: int) -> Value:
    """From (batch, 1, inputs) to the same in each row of a window."""
    return values.then("Tile", values.graph.integers([1, lags, 1]))


def scaled(values: Value, scale: Mapping[str, float]) -> Value:
    """A missing value is the mean."""
    column = ((values - scale["mean"]) / (scale["std"] or 1)).column()
    return column.then("IsNaN", gives=bool).then(
        "Where", values.graph.constant(np.float32(0)), column, gives=np.float32
    )


def cycles(seconds: Value, periods: Sequence[float]) -> Value:
    lengths = np.round(np.array(periods) * _DAY)
    within = (seconds - _MONDAY).along("Unsqueeze", -1).then("Mod", lengths)
    angles = within.astype(np.float32) * (2 * np.pi / lengths)
    return side_by_side([angles.then("Sin"), angles.then("Cos")])


def clock(seconds: Value) -> Value:
    weekend = (seconds - _MONDAY).then("Mod", 7 * _DAY).then("Greater", 5 * _DAY - 1, gives=bool)
    return side_by_side([cycles(seconds, [1, 7]), weekend.column()])
