"""A user's own code on the coordinator. What it returns is checked, and what it raises fails the run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from sdflmq_pso.aggregation.optimisers import Optimiser, RoundInfo, optimise
from sdflmq_pso.errors import InputError, calling
from sdflmq_pso.metrics import Metric, figures
from sdflmq_pso.tensors.nested import in_order
from sdflmq_pso.tensors.schema import WIRE_DTYPES
from sdflmq_pso.tensors.weights import Array, Weights

Configure = Callable[[int], Mapping[str, Any] | None]
Evaluate = Callable[[dict[str, Array]], Mapping[str, Any] | None]

# A round's config is part of each client's role, which has to fit one message on any broker.
MAX_CONFIG_BYTES = 16 * 1024


@dataclass(frozen=True)
class Hooks:
    configure: Configure | None = None
    evaluate: Evaluate | None = None

    @property
    def names(self) -> list[str]:
        return [name for name, hook in vars(self).items() if hook]

    def config(self, round: int) -> dict[str, Any]:
        with calling("configure="):
            config = _table("configure=", self.configure(round) if self.configure else None)
        try:
            text = orjson.dumps(config, option=orjson.OPT_SERIALIZE_NUMPY)
        except TypeError as error:
            raise InputError(f"configure= must return what JSON can hold: {error}") from None
        if len(text) > MAX_CONFIG_BYTES:
            raise InputError(
                f"configure= returned {len(text):,} bytes, over the {MAX_CONFIG_BYTES:,} allowed"
            )
        return dict(orjson.loads(text))

    def scores(self, model: Weights, pooled: dict[str, Any]) -> dict[str, Any]:
        """The figures of `evaluate`, and the clients' `pooled` ones. On a clash those get `clients_`."""
        if not self.evaluate:
            return pooled
        copies = {name: array.copy() for name, array in in_order(model.arrays()).items()}
        with calling("evaluate="):
            given = _table("evaluate=", self.evaluate(copies))
        own = figures({name: value for name, value in given.items() if isinstance(value, Metric)})
        own |= {name: _number(name, value) for name, value in given.items() if not isinstance(value, Metric)}
        return own | {f"clients_{name}" if name in own else name: value for name, value in pooled.items()}


class CheckedOptimiser:
    def __init__(self, optimiser: Optimiser) -> None:
        self._optimiser = optimiser
        self._name = f"the optimiser {type(optimiser).__name__}"

    def step(self, model: Weights, mean: Weights, round: RoundInfo) -> Weights:
        with calling(self._name):
            self._optimiser.before_step(round)
            return optimise(self._optimiser, model, mean)

    def state(self) -> dict[str, Array]:
        with calling(self._name):
            given = _table(f"the state of {self._name}", self._optimiser.state())
            state = {name: np.asarray(values, order="C") for name, values in given.items()}
        for name, array in state.items():
            if array.dtype.name not in WIRE_DTYPES:
                raise InputError(f"the state of {self._name} must be arrays of numbers, but {name!r} is not")
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        with calling(self._name):
            self._optimiser.restore({name: array.copy() for name, array in state.items()})


def _table(what: str, given: object) -> dict[str, Any]:
    if given is None:
        return {}
    if not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
        raise InputError(f"{what} must give a dict by name, got {given!r:.80}")
    return dict(given)


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise InputError(f"evaluate= must give numbers, but {name!r} is {value!r:.80}") from None
