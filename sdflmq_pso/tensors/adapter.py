"""The model adapter: a model's schema, and the copying of its weights out and back in, in place."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import xxhash

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.sharing import TRAINABLE, Sharing, is_statistic
from sdflmq_pso.tensors.weights import Array, Weights


class ModelAdapter:
    """For a dict of NumPy arrays, whose owner may put new arrays in the place of the old.

    `schema` has the shared tensors under their own names. Each other tensor is either part of the frozen
    base, which all clients have in common, or `personal`: this client trains it for itself.
    """

    def __init__(self, model: Any, sharing: Sharing | None = None) -> None:
        self.model, self._sharing = model, sharing or Sharing()
        entries = self.tensors_of(self.model)
        if odd := [name for name in entries if not isinstance(name, str)]:
            raise InputError(f"the model's keys must be names, got {odd[0]!r:.80}")
        trainable = {name for name, value in entries.items() if self._trainable(value)}
        shared, local = self._sharing.split(entries, trainable)
        # Two names for one tensor cannot go different ways.
        ties = self._ties(entries)
        shared, local = ({tied for name in names for tied in ties[name]} for names in (shared, local))
        if entries and not shared - local:
            raise InputError("share and local leave no tensor to send")
        self._withheld = entries.keys() - (shared - local)
        # peft keeps the random first weights of a head that it trains, unused, as `original_module`.
        self._base = {
            name
            for name in self._withheld - local - trainable
            if not is_statistic(name) and "original_module" not in name.split(".")
        }
        self.personal = self._withheld - self._base
        self._has_trainable = bool(trainable)
        self.schema = self._schema_of(entries)

    def read(self, schema: Schema | None = None) -> Weights:
        """A copy of the shared tensors, in the layout `schema` or else in their own."""
        entries, schema = self.tensors_of(self.model), schema or self.schema
        now = self._schema_of(entries)
        if change := now.difference(self.schema) or layout.mismatch(now, schema):
            raise InputError(f"the model has changed since it joined: {change}")
        if TRAINABLE in (self._sharing.share or ()):
            self._check_base()
        own = layout.counterparts(layout.all_names(schema), self.schema.spans)
        weights = Weights.zeros(schema)
        for spec in schema.specs:
            self._copy_out(entries[own[spec.name]], weights.view(spec))
        return weights

    def write(self, weights: Weights) -> None:
        """Load the shared tensors, from any layout that fits. Half floats are rounded to nearest."""
        holders = layout.all_names(weights.schema)
        theirs = layout.counterparts(self.schema.spans, holders)
        self._store({name: weights.view(holders[other]) for name, other in theirs.items()})

    def copy(self, names: Iterable[str]) -> dict[str, Array]:
        """Copies of these tensors, for `restore`. One that cannot be copied, as a sparse one, is left out."""
        copies, entries = {}, self.tensors_of(self.model)
        for name in names:
            with suppress(InputError):
                spec = Spec(name, *self._describe(name, entries[name]))
                copies[name] = Weights.zeros(Schema([spec])).view(spec)
                self._copy_out(entries[name], copies[name])
        return copies

    def restore(self, copies: Mapping[str, Array]) -> None:
        """Put back those copies that fit. A model that was built from other params may have other shapes."""
        entries = self.tensors_of(self.model)
        shapes = {name: self._describe(name, entries[name])[0] for name in copies.keys() & entries.keys()}
        self._store({name: copies[name] for name in shapes if copies[name].shape == shapes[name]})

    def unfrozen(self) -> str | None:
        """The name of a shared tensor that was frozen when the schema was made, and no longer is."""
        entries = self.tensors_of(self.model)
        frozen = (spec.name for spec in self.schema.specs if spec.buffer)
        return next((name for name in frozen if self._trainable(entries[name])), None)

    def weights_hash(self) -> str:
        """A hash of the shared tensors as they are now."""
        return _combined(self._hashes(self.schema.spans))

    @property
    def frozen_base(self) -> str | None:
        """With `share`: a hash of the frozen base."""
        return None if self._sharing.share is None else _combined(self._base_hashes)

    @cached_property
    def _base_hashes(self) -> dict[str, bytes]:
        return self._hashes(self._base)

    def _check_base(self) -> None:
        """A layer that is unfrozen in mid-run would differ at each client, and be in no stored model."""
        now = self._hashes(self._base)
        if moved := sorted(name for name, digest in self._base_hashes.items() if now.get(name) != digest):
            raise InputError(
                f'tensor {moved[0]!r} has changed, but share="trainable" took it for frozen when the run '
                "began: add a pattern for it to share=, or to local= to keep it at this client"
            )

    def _hashes(self, names: Iterable[str]) -> dict[str, bytes]:
        entries = self.tensors_of(self.model)
        contents = ((name, self._content(entries.get(name))) for name in names)
        return {name: xxhash.xxh3_128_digest(own.data) for name, own in contents if own is not None}

    def _is_frozen(self, value: Any) -> bool:
        """True for a parameter that is not trained now."""
        return False

    def _schema_of(self, entries: Mapping[str, Any]) -> Schema:
        shared = {name: value for name, value in entries.items() if name not in self._withheld}
        ties, specs = self._ties(shared), []
        for name, value in shared.items():
            spec = Spec(
                name,
                *self._describe(name, value),
                self._is_buffer(name, value),
                frozen=self._is_frozen(value),
            )
            others = tuple(sorted(other for other in ties[name] if other != name))
            specs.append(replace(spec, aliases=others) if others else spec)
        return Schema(specs)

    def _ties(self, entries: Mapping[str, Any]) -> dict[str, list[str]]:
        """For each name, all names of its tensor."""
        groups: dict[Hashable, list[str]] = defaultdict(list)
        for name, value in entries.items():
            groups[self._memory(value) or name].append(name)
        return {name: group for group in groups.values() for name in group}

    # Another kind of model overrides the methods from here on.

    @staticmethod
    def tensors_of(model: Any) -> Mapping[str, Any]:
        """The model's tensors by name, as they are now and without a copy."""
        return cast(Mapping[str, Any], model)

    def evaluating(self) -> AbstractContextManager[None]:
        """Puts back whatever mode an evaluation changes."""
        return nullcontext()

    def _trainable(self, value: Any) -> bool:
        return False

    def _memory(self, value: Any) -> Hashable | None:
        """Equal for tensors that are tied."""
        return None

    def _is_buffer(self, name: str, value: Any) -> bool:
        return is_statistic(name)

    def _describe(self, name: str, value: Any) -> tuple[tuple[int, ...], str]:
        """Shape and dtype, or an `InputError`. A complex number counts as two reals, in a last axis."""
        if not isinstance(value, np.ndarray):
            kind = type(value).__name__
            raise InputError(f"model[{name!r}] must be a NumPy array or a torch tensor, got {kind}")
        if not (value.flags.writeable or isinstance(self.model, MutableMapping)):
            raise InputError(f"model[{name!r}] is read-only, and so is the mapping: pass a dict")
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
            if isinstance(own := self.model[name], np.ndarray) and not own.flags.writeable:
                self.model[name] = own.copy()  # JAX gives read-only arrays.
            self._copy_in(self.model[name], values)

    def _copy_in(self, value: Any, values: Array) -> None:
        if value.dtype.kind == "c":
            value.real[...], value.imag[...] = values[..., 0], values[..., 1]
        else:
            value[...] = values

    def _content(self, value: Any) -> Array | None:
        """The bytes of a tensor, which need not be of a kind that can travel."""
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return None
        return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def _combined(hashes: Mapping[str, bytes]) -> str:
    named = sorted(f"{layout.plain(name)}\0".encode() + digest for name, digest in hashes.items())
    return xxhash.xxh3_128_hexdigest(b"".join(named))
