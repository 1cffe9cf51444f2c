"""The model adapter: a model's schema, and the copying of its weights out and back in, in place."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors import layout, nested
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.sharing import TRAINABLE, Sharing, is_statistic
from sdflmq_pso.tensors.weights import Array, Weights


class ModelAdapter:
    """For NumPy's or JAX's arrays in dicts, lists and tuples. Their owner may replace them with new ones.

    An array that cannot be written to is replaced, and so is a tuple around it. If that reaches the outermost
    container, `model` is a new object.

    `schema` has the shared tensors under their own names. Each other tensor is either part of the frozen
    base, which all clients have in common, or `personal`: this client trains it for itself.
    """

    def __init__(self, model: Any, sharing: Sharing | None = None) -> None:
        self.model, self.sharing = model, sharing or Sharing()
        entries = self.tensors_of(self.model)
        trainable = {name for name, value in entries.items() if self._trainable(value)}
        shared, local = self.sharing.split(entries, trainable)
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
        if TRAINABLE in (self.sharing.share or ()):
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

    def take(self, other: "ModelAdapter") -> None:
        """Copy the tensors of `other`, a model of the same form."""
        own, given = self.tensors_of(self.model), other.tensors_of(other.model)
        source = layout.counterparts(self.schema.spans, other.schema.spans)
        # Arithmetic often changes the precision of a float, which need not change the model's.
        offered = Schema(_as_float(spec) for spec in other.schema.specs)
        wanted = Schema(replace(_as_float(s), name=source.get(s.name, s.name)) for s in self.schema.specs)
        if change := offered.difference(wanted):
            raise InputError(f"step.model was replaced by a model of another form: {change}")
        source = layout.counterparts(own, given)
        new = {theirs: name for name, theirs in source.items() if given[theirs] is not own[name]}
        self.restore({new[theirs]: values for theirs, values in other.copy(new).items()})

    def places(self) -> set[int]:
        """The ids of the objects that loading changes. Two clients must have none in common."""
        changed = (
            [value] if not _is_immutable(value) else list(filter(nested.is_mutable, containers))[-1:]
            for name, value, containers in nested.walk(self.model)
            if name in self.schema.spans
        )
        return {id(place) for places in changed for place in places}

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
        return None if self.sharing.share is None else _combined(self._base_hashes)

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
        shared = {n: v for n, v in entries.items() if n not in self._withheld and not nested.is_empty(v)}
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
        return nested.flatten(model)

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
        if not _is_array(value):
            raise InputError(
                f"{name!r} in the model must be a NumPy array, a JAX array of numbers or a torch tensor, "
                f"got {type(value).__name__}: convert it, or keep it out with local="
            )
        if value.dtype.kind == "c":
            return (*value.shape, 2), value.real.dtype.name
        return value.shape, value.dtype.name

    def _copy_out(self, value: Any, into: Array) -> None:
        if value.dtype.kind == "c":
            into[..., 0], into[..., 1] = value.real, value.imag
        else:
            into[...] = value

    def _store(self, arrays: Mapping[str, Array]) -> None:
        entries, successors = self.tensors_of(self.model), {}
        for name, values in arrays.items():
            if not _is_immutable(own := entries[name]):
                self._copy_in(own, values)
                continue
            new = np.empty(own.shape, own.dtype)
            self._copy_in(new, values)
            successors[name] = _beside(own, new) if _is_jax(own) else new
        if successors:
            self.model = nested.replace(self.model, successors)

    def _copy_in(self, value: Any, values: Array) -> None:
        if value.dtype.kind == "c":
            value.real[...], value.imag[...] = values[..., 0], values[..., 1]
        else:
            value[...] = values

    def _content(self, value: Any) -> Array | None:
        """The bytes of a tensor, which need not be of a kind that can travel."""
        if not _is_array(value) or value.dtype.hasobject:
            return None
        return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def _as_float(spec: Spec) -> Spec:
    return replace(spec, dtype="float32") if "float" in spec.dtype else spec


def _is_jax(value: Any) -> bool:
    # Whoever has a JAX array has imported JAX. Its random keys are arrays too, but have no NumPy dtype.
    kind: Any = getattr(sys.modules.get("jax"), "Array", ())
    return isinstance(value, kind) and isinstance(value.dtype, np.dtype)


def _is_array(value: Any) -> bool:
    """Arithmetic on a NumPy array of no dimensions gives a NumPy scalar."""
    return isinstance(value, np.ndarray | np.generic) or _is_jax(value)


def _is_immutable(value: Any) -> bool:
    return not value.flags.writeable if isinstance(value, np.ndarray) else _is_array(value)


def _beside(old: Any, values: Array) -> Any:
    """A JAX array on the devices of `old`. It is committed to them only if `old` was."""
    return sys.modules["jax"].device_put(values, old.sharding if old.committed else None)


def _combined(hashes: Mapping[str, bytes]) -> str:
    named = sorted(f"{layout.plain(name)}\0".encode() + digest for name, digest in hashes.items())
    return xxhash.xxh3_128_hexdigest(b"".join(named))
