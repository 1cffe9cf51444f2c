"""First weights from a safetensors file or a run folder."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.reading import MODEL, SUMMARY, read_summary
from sdflmq_pso.store.service_reading import run_folder
from sdflmq_pso.store.tensor_files import UNREADABLE, read_tensors
from sdflmq_pso.tensors.layout import counterparts
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Array, Weights

log = logging.getLogger(__name__)


class InitialModel:
    """The file is read at once, so that a bad one is refused before any client is started."""

    def __init__(self, source: Path) -> None:
        self._path = run_folder(source) / MODEL if source.is_dir() else source
        if not self._path.is_file():
            raise InputError(
                f"init must be a .safetensors file or a run folder, but there is no {self._path}"
            )
        try:
            self._arrays, about = read_tensors(self._path)
        except UNREADABLE as error:
            raise InputError(
                f"cannot start from {self._path}: it is damaged, or not a safetensors file ({error!s:.100}); "
                "write one with safetensors.torch.save_model(model, path)"
            ) from error
        of_a_run = "round" in about and self._path.with_name(SUMMARY).is_file()
        self._summary = read_summary(self._path.parent) if of_a_run else {}

    def weights(self, schema: Schema, offers: Iterable[Schema]) -> Weights:
        """The tensors of `schema`. `offers` are the clients' own, which say what other names each has."""
        aliases = {spec.name: spec.aliases for offer in set(offers) for spec in offer.specs}
        names = {*schema.spans, *(alias for own in aliases.values() for alias in own)}
        source = counterparts(names, self._arrays)
        chosen = {}
        for spec in schema.specs:
            found = [source[name] for name in (spec.name, *aliases.get(spec.name, ())) if name in source]
            if not found:
                raise self._misfit(f"tensor {spec.name!r} is missing")
            chosen[spec.name] = self._checked(spec, self._arrays[found[0]])
        if extra := sorted(self._arrays.keys() - source.values()):
            log.warning(
                "%d tensors of %s are not used, since the clients do not share them; the first is %r",
                *(len(extra), self._path, extra[0]),
            )
        log.info("the first weights are those of %s", self._path)
        return Weights.of(chosen, schema)

    def compare(self, agreed: dict[str, Any]) -> None:
        """A built-in task's weights mean something only with the scaling and classes that they learnt."""
        earlier = self._summary.get("agreed") or {}
        if differing := [key for key in agreed if key in earlier and earlier[key] != agreed[key]]:
            log.warning(
                "%s was trained on data that differs in its %.200s, so it may fit this run badly at first",
                *(self._path, ", ".join(differing)),
            )

    def _checked(self, spec: Spec, array: Array) -> Array:
        if array.shape != spec.shape:
            raise self._misfit(f"tensor {spec.name!r} has shape {array.shape}, not {spec.shape}")
        if array.dtype.name != spec.dtype and not ("float" in array.dtype.name and "float" in spec.dtype):
            raise self._misfit(f"tensor {spec.name!r} has dtype {array.dtype.name}, not {spec.dtype}")
        if np.isnan(array).any():
            raise InputError(f"cannot start from {self._path}: tensor {spec.name!r} holds NaN")
        return array

    def _misfit(self, why: str) -> InputError:
        return InputError(f"{self._path} does not fit the clients' model: {why}")
