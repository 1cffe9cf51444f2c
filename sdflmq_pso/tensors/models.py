"""Copies weights out of a user's model and back into it, in place."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Array, Weights, numpy_dtype


class InPlace(dict[str, Array]):
    """A float32 model that is sent from its own memory. After training, only `load` may change it."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.weights = Weights.zeros(Schema(Spec(name, shape, "float32") for name, shape in shapes.items()))
        arrays = self.weights.arrays()
        super().__init__({name: arrays[name] for name in shapes})


def is_module(model: object) -> bool:
    # Whoever has a module has imported torch. Everyone else is spared the import.
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def schema_of(model: Any) -> Schema:
    if is_module(model):
        return Schema(_module_specs(model))
    if not isinstance(model, Mapping):
        raise InputError(
            f"model must be a torch.nn.Module or a dict of NumPy arrays, got {type(model).__name__}"
        )
    for name, array in model.items():
        if not (isinstance(name, str) and isinstance(array, np.ndarray) and array.flags.writeable):
            raise InputError(f"model[{name!r}] must be a writable NumPy array, got {type(array).__name__}")
    return Schema(Spec(name, array.shape, array.dtype.name) for name, array in model.items())


def _module_specs(module: Any) -> list[Spec]:
    import torch

    specs = []
    for name, tensor in module.state_dict(keep_vars=True).items():
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.is_meta:
            raise InputError(f"{name!r} in the model's state_dict is not a dense tensor")
        if torch.nn.parameter.is_lazy(tensor):
            raise InputError(f"tensor {name!r} is lazy: run one batch through the model before joining")
        dtype = str(tensor.dtype).removeprefix("torch.")
        specs.append(Spec(name, tuple(tensor.shape), dtype, not isinstance(tensor, torch.nn.Parameter)))
    return specs


def snapshot(model: Any, schema: Schema) -> Weights:
    if change := schema_of(model).difference(schema):
        raise InputError(f"the model has changed since it joined: {change}")
    if isinstance(model, InPlace):
        return model.weights
    if not is_module(model):
        return Weights.of(model, schema)
    import torch

    weights, state = Weights.zeros(schema), model.state_dict()
    for spec in schema.specs:
        torch.from_numpy(weights.view(spec)).copy_(state[spec.name])
    return weights


def load(model: Any, weights: Weights) -> None:
    if is_module(model):
        import torch

        model.load_state_dict({s.name: torch.from_numpy(weights.view(s)) for s in weights.schema.specs})
    else:
        for spec in weights.schema.specs:
            model[spec.name][...] = weights.view(spec).astype(numpy_dtype(spec.dtype), copy=False)
