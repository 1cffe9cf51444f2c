"""A job's global models under a lossy codec: each is rounded, and kept as its difference from the last."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sdflmq_pso.aggregation.differences import distance
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.transfer.chunks import chunk_spans
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.compact.effort import next_effort
from sdflmq_pso.tensors.compact.encoder import compact, effort_for, roundable
from sdflmq_pso.tensors.compact.first_model import compact_first
from sdflmq_pso.tensors.compact.payload import MAX_DIFFERENCES, ZEROS, model_id, raw_bytes
from sdflmq_pso.tensors.weights import Array, Weights

log = logging.getLogger(__name__)

# The names of what a checkpoint keeps, beside the optimiser's arrays.
SAVED = "__compact__/"
_EFFORT, _REMAINDER = SAVED + "effort", SAVED + "remainder/"
# The effort follows the coordinator's remainder. There would be none if a lone root's sum fitted as it is.
_ONLY_ROOT = 1.35


class Difference(NamedTuple):
    """What leads from the model whose id is `base` to the next. Only `compact` has a `payload`."""

    base: int
    payload: bytes = b""


class ModelPacker:
    def __init__(self) -> None:
        # The factor on the bits that everyone spends under `compact`, and the last that the user was told.
        self._effort = self._told = 1.0
        # What the latest model lacks, and what the one before it lacked.
        self._remainder: Weights | None = None
        self._earlier: Weights | None = None
        # They lead to the model whose id is `_latest`, and together take fewer bytes than it does.
        self._differences: list[Difference] = []
        self._latest: int | None = None

    def effort_of(self, codec: Codec, *, only_root: bool = False) -> float | None:
        """The `effort` of a role in this codec."""
        return round(self._effort * (_ONLY_ROOT if only_root else 1), 2) if codec == "compact" else None

    def pack_first(self, weights: Weights) -> Weights:
        """Under `compact`, a first model that few clients hold, exactly as they will have it."""
        packed = compact_first(weights)
        self._add(Difference(ZEROS, packed.payload), packed.weights)
        return packed.weights

    def pack(
        self, weights: Weights, model: Weights, total: Update, codec: Codec, chunk_bytes: int
    ) -> lossy.Packed:
        """The model after `model`, which the sum `total` has led to, exactly as the clients will have it."""
        if codec == exact(codec):
            return lossy.Packed(weights, {})
        if codec != "compact":
            rounded = lossy.pack(weights, model, chunk_spans(weights.schema, codec, chunk_bytes), codec)
            self._differences = [Difference(model_id(model))] if rounded.bodies else []
            self._latest = model_id(rounded.weights)
            return rounded
        if self._remainder:
            stride = _stride(total, model)
            self._effort = next_effort(self._effort, stride, weights, model, self._remainder, self._earlier)
            if self._effort >= 2 * self._told:
                log.info(
                    "compact now spends %.0f times its usual bits, so as not to fall behind", self._effort
                )
                self._told = self._effort
        packed = compact(weights, model, self._effort * effort_for(len(total.contributors)), self._remainder)
        self._remainder, self._earlier = packed.remainder, self._remainder
        self._add(Difference(model_id(model), packed.payload), packed.weights)
        return lossy.Packed(packed.weights, {})

    def differences_to(self, model: int) -> list[Difference]:
        """Those that lead to the model with this id, oldest first."""
        return list(self._differences) if model == self._latest else []

    def state(self) -> dict[str, Array]:
        if not (remainder := self._remainder):
            return {}
        owed = {_REMAINDER + spec.name: remainder.view(spec) for spec in roundable(remainder.schema)}
        return owed | {_EFFORT: np.array([self._effort])}

    def restore(self, saved: Mapping[str, Array], model: Weights) -> None:
        if _EFFORT in saved:
            self._effort, self._remainder = float(saved[_EFFORT][0]), Weights.zeros(model.schema)
            for spec in roundable(model.schema):
                self._remainder.view(spec)[...] = saved.get(_REMAINDER + spec.name, 0)

    def _add(self, difference: Difference, model: Weights) -> None:
        kept = [*(self._differences if difference.base == self._latest else ()), difference]
        size = sum(len(own.payload) for own in kept)
        while kept and (size >= raw_bytes(model.schema) or len(kept) > MAX_DIFFERENCES):
            size -= len(kept.pop(0).payload)
        self._differences, self._latest = kept, model_id(model)


def _stride(total: Update, model: Weights) -> float:
    """The length of the mean change as it arrived, over the mean of the lengths that the clients trained."""
    if not (total.weights and (examples := sum(total.counts.get(name, 0) for name in total.norms))):
        return 0
    trained = sum(norm * total.counts.get(name, 0) for name, norm in total.norms.items()) / examples
    return distance(total.weights, model) / max(trained, 1e-30)
