"""The networks of `learners.networks`, and the inputs of `learners.scaling`, as ONNX operators."""

from collections.abc import Mapping, Sequence

import numpy as np

from sdflmq_pso.tasks.export.graph import Graph, Value, side_by_side
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.networks import Network, check_shapes
from sdflmq_pso.tasks.learners.scaling import MONDAY

_DAY = 86_400  # seconds
_MONDAY = int(MONDAY.astype("datetime64[s]").astype(np.int64))


def applied(network: Network, weights: Mapping[str, Array], inputs: Value) -> Value:
    check_shapes(network.shapes, weights)
    outputs: Value = network.forward(_OnnxOps(inputs.graph, weights, network.params.layers), inputs)
    return outputs


class _OnnxOps:
    def __init__(self, graph: Graph, weights: Mapping[str, Array], depth: int) -> None:
        self._graph, self._weights, self._depth = graph, weights, depth

    def linear(self, name: str, values: Value) -> Value:
        product = values.then("MatMul", self._weights[f"{name}.weight"].T)
        return product + self._weights[f"{name}.bias"] if f"{name}.bias" in self._weights else product

    def lstm_states(self, name: str, windows: Value) -> Value:
        def gates(part: str) -> Array:
            """ONNX has the output gate second, where torch has it last."""
            entry, forget, cell, output = np.split(self._weights[f"{name}.{part}"], 4)
            return np.concatenate([entry, output, forget, cell])[None]

        states = windows.then("Transpose", perm=[1, 0, 2])
        for depth in range(self._depth):
            entry, loop = gates(f"weight_ih_l{depth}"), gates(f"weight_hh_l{depth}")
            biases = np.hstack([gates(f"bias_ih_l{depth}"), gates(f"bias_hh_l{depth}")])
            states = states.then("LSTM", entry, loop, biases, hidden_size=loop.shape[-1]).along("Squeeze", 1)
        return states.then("Transpose", perm=[1, 0, 2])

    def constant(self, array: Array) -> Value:
        return self._graph.constant(array)

    def at_least(self, values: Value, least: float) -> Value:
        return values.then("Max", least)

    relu, abs, log = staticmethod(Value.relu), staticmethod(Value.abs), staticmethod(Value.log)

    def mean(self, windows: Value) -> Value:
        return windows.then("ReduceMean", axes=[1], keepdims=1)

    def cumsum(self, windows: Value) -> Value:
        return windows.then("CumSum", self._graph.integers(1))

    side_by_side = staticmethod(side_by_side)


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
