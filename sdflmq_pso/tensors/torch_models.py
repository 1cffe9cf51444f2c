"""The adapters for torch. Only a process that already has a torch model imports this."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors import nested
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.weights import Array


class TensorDict(ModelAdapter):
    """Dicts, lists and tuples with torch tensors, on any device. They may hold NumPy arrays too."""

    def _describe(self, name: str, value: Any) -> tuple[tuple[int, ...], str]:
        if not isinstance(value, torch.Tensor):
            return super()._describe(name, value)
        if torch.nn.parameter.is_lazy(value):
            raise InputError(f"tensor {name!r} is lazy: run one batch through the model before joining")
        if not _dense(value):
            raise InputError(f"{name!r} is not a dense tensor: keep it out with local=")
        real = _real(value)
        return tuple(real.shape), str(real.dtype).removeprefix("torch.")

    def _copy_out(self, value: Any, into: Array) -> None:
        if isinstance(value, torch.Tensor):
            torch.from_numpy(into).copy_(_real(value))
        else:
            super()._copy_out(value, into)

    def _copy_in(self, value: Any, values: Array) -> None:
        if isinstance(value, torch.Tensor):
            with torch.no_grad():
                value.copy_(_like(value, values))
        else:
            super()._copy_in(value, values)

    def _content(self, value: Any) -> Array | None:
        if not isinstance(value, torch.Tensor):
            return super()._content(value)
        if value.is_meta or torch.nn.parameter.is_lazy(value):
            return None
        whole = value.dequantize() if value.is_quantized else value.to_dense()
        content: Array = _real(whole).cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return content

    def _trainable(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.requires_grad

    def _memory(self, value: Any) -> Hashable | None:
        if not (_dense(value) and value.numel()):
            return None
        return value.device, value.data_ptr(), value.dtype, value.shape, value.stride()


class Module(TensorDict):
    """A `torch.nn.Module`. Extra state that is no tensor stays with its client."""

    @staticmethod
    def tensors_of(model: Any) -> Mapping[str, Any]:
        state = model.state_dict(keep_vars=True)
        return {
            name: value
            for name, value in state.items()
            if isinstance(value, torch.Tensor) or name.rpartition(".")[2] != "_extra_state"
        }

    def places(self) -> set[int]:
        return {id(self.model)}

    def _describe(self, name: str, value: Any) -> tuple[tuple[int, ...], str]:
        if not isinstance(value, torch.Tensor):
            raise InputError(f"{name!r} in the model's state_dict is not a tensor: keep it out with local=")
        return super()._describe(name, value)

    def _is_buffer(self, name: str, value: Any) -> bool:
        return not isinstance(value, torch.nn.Parameter) or self._is_frozen(value)

    def _is_frozen(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Parameter) and self._has_trainable and not value.requires_grad

    def _store(self, arrays: Mapping[str, Array]) -> None:
        # The module's own dict carries its `_metadata` and extra state, which loading hooks rely on.
        state = self.model.state_dict(keep_vars=True)
        state.update({name: _like(state[name], values) for name, values in arrays.items()})
        self.model.load_state_dict(state)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        # `model.eval()` in a scorer would otherwise switch off dropout and BatchNorm for the next round.
        modes = [(part, part.training) for part in self.model.modules()]
        try:
            yield
        finally:
            for part, training in modes:
                part.training = training


def kind_of(model: object) -> type[ModelAdapter] | None:
    if isinstance(model, torch.nn.Module):
        return Module
    entries = nested.flatten(model) if isinstance(model, nested.CONTAINERS) else {}
    return TensorDict if any(isinstance(value, torch.Tensor) for value in entries.values()) else None


def _dense(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    return value.layout == torch.strided and not (value.is_meta or value.is_quantized)


def _real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _like(tensor: torch.Tensor, values: Array) -> torch.Tensor:
    given = torch.from_numpy(values)
    return torch.complex(given[..., 0], given[..., 1]) if tensor.is_complex() else given
