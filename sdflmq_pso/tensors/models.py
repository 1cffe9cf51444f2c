"""Finds the adapter for a model."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors import layout, nested
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.sharing import Sharing
from sdflmq_pso.tensors.weights import Array, Weights

Model = TypeVar("Model")


class InPlace(dict[str, Array]):
    """A float32 model that is sent from its own memory. After training, only a global model may change it."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.weights = Weights.zeros(Schema(Spec(name, shape, "float32") for name, shape in shapes.items()))
        arrays = self.weights.arrays()
        super().__init__({name: arrays[name] for name in shapes})


class _InPlaceDict(ModelAdapter):
    def read(self, schema: Schema | None = None) -> Weights:
        weights: Weights = self.model.weights
        return weights if (schema or self.schema) == weights.schema else super().read(schema)


def kind_of(model: object) -> type[ModelAdapter] | None:
    # Whoever has a torch model has imported torch. Everyone else is spared the import.
    if sys.modules.get("torch"):
        from sdflmq_pso.tensors import torch_models

        if kind := torch_models.kind_of(model):
            return kind
    if isinstance(model, InPlace):
        return _InPlaceDict
    return ModelAdapter if isinstance(model, nested.CONTAINERS) else None


def adapt(model: Any, sharing: Sharing | None = None) -> ModelAdapter:
    return _known_kind(model)(model, sharing)


def load_into(model: Model, weights: Mapping[str, Array]) -> Model:
    """Put `weights`, which are arrays by name, into `model`, and return it. It may be wrapped, or have more.

    `model` is anything that `join` takes. It is changed in place, except that a tuple or another immutable
    container of JAX's arrays is returned as a new one.
    """
    kind = _known_kind(model)
    own = layout.counterparts(weights, kind.tensors_of(model))
    if missing := sorted(weights.keys() - own.keys()):
        raise InputError(f"the model has no tensor {missing[0]!r}")
    adapter = kind(model, Sharing(share=tuple(own.values())))
    shapes = {spec.name: spec.shape for spec in adapter.schema.specs}
    for name, array in weights.items():
        if shapes[own[name]] != array.shape:
            raise InputError(
                f"tensor {name!r} has shape {shapes[own[name]]}, but the run's has {array.shape}"
            )
    adapter.write(Weights.of({own[name]: array for name, array in weights.items()}))
    loaded: Model = adapter.model
    return loaded


def _known_kind(model: object) -> type[ModelAdapter]:
    if not (kind := kind_of(model)):
        raise InputError(
            "model must be a torch.nn.Module, or a dict, list or tuple of arrays, which may be nested, "
            f"got {type(model).__name__}"
        )
    return kind
