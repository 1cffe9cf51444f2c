"""A trained built-in network in NumPy, to answer without torch."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from sdflmq_pso.tasks.learners.examples import Array, Examples
from sdflmq_pso.tasks.learners.networks import Lstm, Network, check_shapes

# Every matrix product takes this many examples. BLAS sums in an order that depends on the shapes, so with
# one shape an answer is the same to the last bit, whichever others are computed beside it.
_BLOCK = 16
_INPUTS_AT_ONCE = 1 << 16  # so that a batch stays in the processor's cache
# Finding the libraries takes milliseconds, and limiting them microseconds.
_thread_pools = cache(ThreadpoolController)


class NumpyNetwork:
    def __init__(self, network: Network, weights: Mapping[str, Array]) -> None:
        check_shapes(network.shapes, weights)
        self._network = network
        self._weights = {name: np.asarray(tensor, np.float32) for name, tensor in weights.items()}
        self._gates = {
            name: [self._joined_gates(name, at) for at in range(layer.depth)]
            for name, layer in network.layers.items()
            if isinstance(layer, Lstm)
        }

    def outputs(self, examples: Examples) -> Array:
        blocks = _INPUTS_AT_ONCE // (_BLOCK * max(examples.lags, 1) * max(self._network.inputs, 32))
        # On a busy machine, threads that meet after each of these small products take ten times as long.
        with _thread_pools().limit(limits=1, user_api="blas"):
            return examples.outputs(self._forward, _BLOCK * max(blocks, 1))

    def _forward(self, inputs: Array) -> Array:
        whole = np.zeros((len(inputs) + -len(inputs) % _BLOCK, *inputs.shape[1:]), np.float32)
        whole[: len(inputs)] = inputs
        with np.errstate(all="ignore"):
            return np.asarray(self._network.forward(self, whole)[: len(inputs)])

    def linear(self, name: str, values: Array) -> Array:
        blocks = np.ascontiguousarray(values).reshape(-1, _BLOCK, values.shape[1])
        outputs = (blocks @ self._weights[f"{name}.weight"].T).reshape(len(values), -1)
        return np.asarray(outputs + self._weights.get(f"{name}.bias", 0))

    def lstm_states(self, name: str, windows: Array) -> Array:
        count, lags, _ = windows.shape
        states = windows.reshape(-1, _BLOCK, lags, windows.shape[2]).transpose(2, 0, 3, 1)
        for gates in self._gates[name]:
            states = _lstm_layer(gates, states)
        return states.transpose(1, 3, 0, 2).reshape(count, lags, -1)

    def _joined_gates(self, name: str, depth: int) -> Array:
        """One matrix for a row's inputs, the last state and a 1, with the three sigmoid gates first.

        Those are halved, since sigmoid(x) = (1 + tanh(x / 2)) / 2, and so one tanh serves all four.
        """
        parts = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        entry, loop, bias, other = (self._weights[f"{name}.{part}_l{depth}"] for part in parts)
        let_in, forget, cell, let_out = np.split(np.column_stack([entry, loop, bias + other]), 4)
        return np.concatenate([let_in / 2, forget / 2, let_out / 2, cell])

    def constant(self, array: Array) -> Array:
        return array

    def at_least(self, values: Array, least: float) -> Array:
        return np.maximum(values, least)

    def relu(self, values: Array) -> Array:
        return self.at_least(values, 0)

    abs, log = np.abs, np.log

    def mean(self, windows: Array) -> Array:
        return np.asarray(windows.mean(axis=1, keepdims=True))

    def cumsum(self, windows: Array) -> Array:
        return windows.cumsum(axis=1)

    def side_by_side(self, windows: Sequence[Array]) -> Array:
        return np.concatenate(windows, axis=2)


def _lstm_layer(weights: Array, inputs: Array) -> Array:
    """`inputs` and the result have the axes row, block, value and example."""
    lags, blocks, width, _ = inputs.shape
    neurons = len(weights) // 4
    steps = np.empty((lags + 1, blocks, width + neurons + 1, _BLOCK), np.float32)
    steps[:lags, :, :width], steps[0, :, width:], steps[:, :, -1] = inputs, 0, 1
    states = steps[1:, :, width:-1]
    gates = np.empty((4, blocks, neurons, _BLOCK), np.float32)
    sigmoids, (let_in, forget, let_out, entry) = gates[:3], gates
    cell, weights = np.zeros_like(entry), weights.reshape(4, 1, neurons, -1)
    for step, state in zip(steps, states, strict=False):
        np.tanh(np.matmul(weights, step, out=gates), out=gates)
        sigmoids *= 0.5
        sigmoids += 0.5
        cell *= forget
        entry *= let_in
        cell += entry
        np.multiply(np.tanh(cell, out=entry), let_out, out=state)
    return states
