"""The perceptron without torch, for devices that cannot hold a second copy of its weights."""

import math
from functools import partial

import numpy as np

from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks.base import Split, Trained
from sdflmq_pso.tasks.learners.examples import Array, Splits, confusion, generator
from sdflmq_pso.tasks.learners.local_training import take_steps
from sdflmq_pso.tasks.learners.networks import Perceptron
from sdflmq_pso.tasks.learners.weights import draw
from sdflmq_pso.tasks.params import Params
from sdflmq_pso.tensors.models import InPlace

_BLOCK = 64  # rows of a gradient, or of a test batch, that exist at one time


class NumpyLearner:
    """Plain SGD on cross-entropy, step for step what `TorchLearner` does with `sgd`."""

    def __init__(self, name: str, data: Splits, classes: int, params: Params, seed: int) -> None:
        self._name, self._data, self._params, self._seed = name, data, params, seed
        self.model = InPlace(Perceptron(data.train.inputs.shape[1], classes, params).shapes)
        draw(self.model, seed)
        if len(data.train):
            self._step(*data.train.batch(slice(params.batch_size)), lr=0, anchor={})

    def train(self, round: int) -> tuple[int, dict[str, float]]:
        return self.train_until(round, math.inf)[:2]

    def train_until(self, round: int, deadline: float) -> Trained:
        params = self._params
        anchor = {key: tensor.copy() for key, tensor in self.model.items()} if params.mu else {}
        step = partial(self._step, lr=params.rate(round), anchor=anchor)
        rng = generator(self._name, self._seed, round)
        # A diverging run shows as a weight that is not finite, which the runtime reports by name.
        with np.errstate(all="ignore"):
            return take_steps(step, self._data.train, params, rng, deadline)

    def evaluate(self, split: Split = "test") -> dict[str, Metric]:
        examples = self._data.scored(split, self._params)
        if not len(examples):
            return {}
        return confusion(examples.outputs(lambda inputs: self._forward(inputs)[-1], _BLOCK), examples)

    def _forward(self, inputs: Array) -> list[Array]:
        """Each layer's input, then the logits."""
        values = [inputs]
        for layer in range(self._params.layers + 1):
            value = values[-1] @ self.model[f"layers.{layer}.weight"].T
            value += self.model[f"layers.{layer}.bias"]
            values.append(np.maximum(value, 0, out=value) if layer < self._params.layers else value)
        return values

    def _step(self, inputs: Array, labels: Array, lr: float, anchor: dict[str, Array]) -> float:
        *values, logits = self._forward(inputs)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        right = np.arange(len(labels)), labels
        delta = np.exp(logits)
        delta[right] -= 1
        delta *= lr / len(labels)

        def descend(key: str, rows: slice, change: Array) -> None:
            block = self.model[key][rows]
            if anchor:
                change += lr * self._params.mu * (block - anchor[key][rows])
            block -= change

        for layer, value in reversed(list(enumerate(values))):
            key = f"layers.{layer}.weight"
            # The gradient passes down through the weights before they move.
            below = (delta @ self.model[key]) * (value > 0) if layer else delta
            for start in range(0, delta.shape[1], _BLOCK):
                rows = slice(start, start + _BLOCK)
                descend(key, rows, delta[:, rows].T @ value)
            descend(f"layers.{layer}.bias", slice(None), delta.sum(axis=0))
            delta = below
        return -float(logits[right].mean())
