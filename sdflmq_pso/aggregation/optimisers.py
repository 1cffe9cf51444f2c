"""What the coordinator makes of a round's mean.

FedAvgM is from Hsu et al. 2019 (section 4.2). FedAdam and FedYogi are algorithm 2 of Reddi et al. 2021.
"""

from typing import Literal

import numpy as np

from sdflmq_pso.tensors.weights import Array, Weights

OptimiserName = Literal["fedavg", "fedavgm", "fedadam", "fedyogi"]

BETA1, BETA2, TAU = 0.9, 0.99, 1e-3


class Optimiser:
    """`moments` is its whole state, by moment and tensor name."""

    def __init__(self, name: OptimiserName = "fedavg", lr: float | None = None) -> None:
        self.moments: dict[str, Array] = {}
        self._name = name
        self._lr = lr if lr is not None else 1.0 if name == "fedavgm" else 0.01

    def step(self, model: Weights, mean: Weights) -> Weights:
        """The next global model, made in place of `mean`. Buffers and integers stay as they are there."""
        for spec in model.schema.specs:
            before, after = model.view(spec), mean.view(spec)
            if self._name != "fedavg" and before.dtype.kind == "f" and not spec.buffer:
                finite = np.isfinite(before) & np.isfinite(after)
                delta = np.subtract(after, before, out=np.zeros_like(before), where=finite)
                np.copyto(after, before + self._lr * self._direction(spec.name, delta), where=finite)
        return mean

    def _direction(self, tensor: str, delta: Array) -> Array:
        m = self.moments.get(f"m/{tensor}", np.zeros_like(delta))
        share = 1.0 if self._name == "fedavgm" else 1 - BETA1
        m = self.moments[f"m/{tensor}"] = np.asarray(BETA1 * m + share * delta)
        if self._name == "fedavgm":
            return m
        v, square = self.moments.get(f"v/{tensor}", np.full_like(delta, TAU**2)), delta**2
        change = square - v if self._name == "fedadam" else square * np.sign(square - v)
        v = self.moments[f"v/{tensor}"] = np.asarray(v + (1 - BETA2) * change)
        return np.asarray(m / (np.sqrt(v) + TAU))
