"""What the coordinator makes of a round's mean.

FedAvgM is from Hsu et al. 2019 (section 4.2). FedAdam and FedYogi are algorithm 2 of Reddi et al. 2021.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.weights import Array, Weights

BETA1, BETA2, TAU = 0.9, 0.99, 1e-3


@dataclass(frozen=True)
class RoundInfo:
    """The round whose mean an optimiser is about to get.

    `number` counts from 1, also in each trial of a search. The mean holds the updates of `contributors`,
    out of the `clients` who were there when the round was drawn. `weights` has each contributor's
    share of the mean, and `examples` their total. Masks hide the shares, and `weights` is then empty.
    """

    number: int
    contributors: tuple[str, ...]
    clients: tuple[str, ...]
    weights: dict[str, float]
    examples: int


class Optimiser(ABC):
    """Makes the next global model. One that remembers earlier rounds also has `state` and `restore`."""

    def before_step(self, round: RoundInfo) -> None:  # noqa: B027  Most need not know.
        """Learn the round's number and its contributors. This is called right before each `step`."""

    @abstractmethod
    def step(self, weights: Mapping[str, Array], mean: dict[str, Array]) -> Mapping[str, Array]:
        """The next tensors by name, from the present ones and the clients' weighted mean.

        Both hold only trainable floats: every other tensor takes the mean, as does one that is not returned.
        `weights` is read-only, and `mean` may be changed in place.
        """

    def state(self) -> dict[str, Array]:
        """All that it remembers. Each checkpoint stores this."""
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:  # noqa: B027  Most have nothing to restore.
        """Go on from what `state` returned. A new run, and each trial of a search, starts with `{}`."""


class FedAvg(Optimiser):
    def step(self, weights: Mapping[str, Array], mean: dict[str, Array]) -> Mapping[str, Array]:
        return {}


class FedAvgM(Optimiser):
    def __init__(self, lr: float = 1.0) -> None:
        self._lr = lr
        self._moments: dict[str, Array] = {}

    def step(self, weights: Mapping[str, Array], mean: dict[str, Array]) -> Mapping[str, Array]:
        for name, after in mean.items():
            before = weights[name]
            finite = np.isfinite(before) & np.isfinite(after)
            delta = np.subtract(after, before, out=np.zeros_like(before), where=finite)
            np.copyto(after, before + self._lr * self._direction(name, delta), where=finite)
        return mean

    def state(self) -> dict[str, Array]:
        return dict(self._moments)

    def restore(self, state: Mapping[str, Array]) -> None:
        self._moments = dict(state)

    def _direction(self, tensor: str, delta: Array) -> Array:
        m = self._moments.get(f"m/{tensor}", np.zeros_like(delta))
        m = self._moments[f"m/{tensor}"] = np.asarray(BETA1 * m + delta)
        return m


class FedAdam(FedAvgM):
    def __init__(self, lr: float = 0.01) -> None:
        super().__init__(lr)

    def _direction(self, tensor: str, delta: Array) -> Array:
        m = super()._direction(tensor, (1 - BETA1) * delta)
        v = self._moments.get(f"v/{tensor}", np.full_like(delta, TAU**2))
        v = self._moments[f"v/{tensor}"] = np.asarray(v + (1 - BETA2) * self._change(v, delta**2))
        return np.asarray(m / (np.sqrt(v) + TAU))

    def _change(self, v: Array, square: Array) -> Array:
        return np.asarray(square - v)


class FedYogi(FedAdam):
    def _change(self, v: Array, square: Array) -> Array:
        return np.asarray(square * np.sign(square - v))


OPTIMISERS: dict[str, type[Optimiser]] = {
    kind.__name__.lower(): kind for kind in (FedAvg, FedAvgM, FedAdam, FedYogi)
}


def create_optimiser(name: str, lr: float | None = None) -> Optimiser:
    return OPTIMISERS[name](**{} if lr is None else {"lr": lr})


def optimise(optimiser: Optimiser, model: Weights, mean: Weights) -> Weights:
    """The next global model, made in place of `mean`.

    Statistics such as a variance are left out, since a step beyond the mean could make them negative.
    """
    specs = [spec for spec in model.schema.specs if not spec.buffer and model.view(spec).dtype.kind == "f"]
    before, after = ({spec.name: own.view(spec) for spec in specs} for own in (model, mean))
    for view in before.values():
        view.flags.writeable = False
    stepped: Any = optimiser.step(before, dict(after))
    if not isinstance(stepped, Mapping):
        raise InputError(f"an optimiser's step must return tensors by name, got {stepped!r:.80}")
    for name, values in stepped.items():
        if name not in after:
            raise InputError(f"the optimiser returned {name!r:.80}, which is not one of the tensors it got")
        if (shape := tuple(np.shape(values))) != after[name].shape:
            raise InputError(f"the optimiser returned {name!r} with shape {shape}, not {after[name].shape}")
        after[name][...] = values
        if (np.isfinite(before[name]) & ~np.isfinite(after[name])).any():
            raise InputError(f"the optimiser put NaN or an infinity into {name!r}")
    return mean
