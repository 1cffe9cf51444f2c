"""The model adapter: a model's schema, and the copying of its weights out and back in, in place."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.selection import Selection
from sdflmq_pso.tensors.weights import Array, Weights

# BatchNorm's statistics as torch and Keras name them. A dict does not say what is a buffer.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked", "moving_mean", "moving_variance")


class ModelAdapter(ABC):
    """A kind of model supplies the abstract methods. The choice of tensors and the layout are common.

    `schema` is what this client offers: the shared tensors under their own names.
    """

    def __init__(self, model: Any, selection: Selection | None = None) -> None:
        self.model, self._selection = model, selection or Selection()
        entries = self.tensors_of(self.model)
        if odd := [name for name in entries if not isinstance(name, str)]:
            raise InputError(f"the model's keys must be names, got {odd[0]!r:.80}")
        trainable = {name for name, value in entries.items() if self._trainable(value)}
        shared, local = self._selection.split(entries, trainable)
        # Two names for one tensor cannot go different ways.
        ties = self._ties(entries)
        shared, local = ({tied for name in names for tied in ties[name]} for names in (shared, local))
        if entries and not shared - local:
            raise InputError("share and local leave no tensor to send")
        self._withheld = entries.keys() - (shared - local)
        # What a client trains for itself may differ from the others', and so is no part of the base.
        self._base = {name for name in self._withheld - local - trainable if not _is_statistic(name)}
        self._knows_gradients = bool(trainable)
        self.schema = self._schema_of(entries)

    @staticmethod
    @abstractmethod
    def tensors_of(model: Any) -> Mapping[str, Any]:
        """The model's tensors by name, as they are now and without a copy."""

    @abstractmethod
    def _describe(self, name: str, value: Any) -> tuple[tuple[int, ...], str]:
        """Shape and dtype, or an `InputError`. A complex number counts as two reals, in a last axis."""

    @abstractmethod
    def _copy_out(self, value: Any, into: Array) -> None: ...

    @abstractmethod
    def _store(self, arrays: Mapping[str, Array]) -> None:
        """Overwrite these tensors in place."""

    @abstractmethod
    def _content(self, value: Any) -> Array | None:
        """The bytes of a tensor, which need not be of a kind that can travel."""

    def _trainable(self, value: Any) -> bool:
        return False

    def _memory(self, value: Any) -> Hashable | None:
        """Equal for tensors that are tied."""
        return None

    def _is_buffer(self, name: str, value: Any) -> bool:
        return not self._trainable(value) if self._knows_gradients else _is_statistic(name)

    def evaluating(self) -> AbstractContextManager[None]:
        """Puts back whatever mode an evaluation changes."""
        return nullcontext()

    def read(self, schema: Schema | None = None) -> Weights:
        """A copy of the shared tensors, in the layout `schema` or else in their own."""
        entries, schema = self.tensors_of(self.model), schema or self.schema
        now = self._schema_of(entries)
        if change := now.difference(self.schema) or layout.mismatch(now, schema):
            raise InputError(f"the model has changed since it joined: {change}")
        own = layout.counterparts(layout.all_names(schema), self.schema.spans)
        weights = Weights.zeros(schema)
        for spec in schema.specs:
            self._copy_out(entries[own[spec.name]], weights.view(spec))
        return weights

    def write(self, weights: Weights) -> None:
        """Load the shared tensors, from any layout that fits."""
        holders = layout.all_names(weights.schema)
        theirs = layout.counterparts(self.schema.spans, holders)
        self._store({name: weights.view(holders[other]) for name, other in theirs.items()})

    def restorer(self) -> Callable[[], None]:
        """A function that puts all that training may change back as it is now, local tensors too."""
        saved, entries = {}, self.tensors_of(self.model)
        for name in entries.keys() - self._base:
            try:
                spec = Spec(name, *self._describe(name, entries[name]))
                saved[name] = Weights.zeros(Schema([spec])).view(spec)
            except InputError:
                continue  # It was kept local since it cannot be copied.
            self._copy_out(entries[name], saved[name])
        return lambda: self._store(saved)

    def weights_hash(self) -> str:
        """Of the shared tensors as they are now."""
        return self._hash(self.schema.spans)

    @cached_property
    def frozen_base(self) -> str | None:
        """With `share`: a hash of the frozen tensors, which all clients must have in common."""
        return None if self._selection.share is None else self._hash(self._base)

    def _hash(self, names: Iterable[str]) -> str:
        entries, digest = self.tensors_of(self.model), xxhash.xxh3_128()
        for name in sorted(names, key=layout.plain):
            if (content := self._content(entries[name])) is not None:
                digest.update(f"{layout.plain(name)}\0{content.nbytes}\0".encode())
                digest.update(content.data)
        return digest.hexdigest()

    def _schema_of(self, entries: Mapping[str, Any]) -> Schema:
        shared = {name: value for name, value in entries.items() if name not in self._withheld}
        ties, specs = self._ties(shared), []
        for name, value in shared.items():
            spec = Spec(name, *self._describe(name, value), self._is_buffer(name, value))
            others = tuple(sorted(other for other in ties[name] if other != name))
            specs.append(replace(spec, aliases=others) if others else spec)
        return Schema(specs)

    def _ties(self, entries: Mapping[str, Any]) -> dict[str, list[str]]:
        """For each name, all names of its tensor."""
        groups: dict[Hashable, list[str]] = defaultdict(list)
        for name, value in entries.items():
            groups[self._memory(value) or name].append(name)
        return {name: group for group in groups.values() for name in group}


class ArrayDict(ModelAdapter):
    """A dict of NumPy arrays. Its owner may put new arrays in the place of the old."""

    @staticmethod
    def tensors_of(model: Mapping[str, Any]) -> Mapping[str, Any]:
        return model

    def _describe(self, name: str, value: Any) -> tuple[tuple[int, ...], str]:
        if not (isinstance(value, np.ndarray) and value.flags.writeable):
            kind = type(value).__name__
            raise InputError(f"model[{name!r}] must be a writable NumPy array or a torch tensor, got {kind}")
        if value.dtype.kind == "c":
            return (*value.shape, 2), value.real.dtype.name
        return value.shape, value.dtype.name

    def _copy_out(self, value: Any, into: Array) -> None:
        if value.dtype.kind == "c":
            into[..., 0], into[..., 1] = value.real, value.imag
        else:
            into[...] = value

    def _store(self, arrays: Mapping[str, Array]) -> None:
        for name, values in arrays.items():
            self._copy_in(self.model[name], values)

    def _copy_in(self, value: Any, values: Array) -> None:
        if value.dtype.kind == "c":
            value.real[...], value.imag[...] = values[..., 0], values[..., 1]
        else:
            value[...] = values

    def _content(self, value: Any) -> Array | None:
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return None
        return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def _is_statistic(name: str) -> bool:
    # TensorFlow ends a variable's name with ":0".
    return name.removesuffix(":0").endswith(_STATISTICS)
