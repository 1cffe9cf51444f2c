"""A masked sum with all that it takes to unmask it, as `pending/` holds it."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from sdflmq_pso.aggregation.masking import tallies
from sdflmq_pso.aggregation.masking.vector import vector_schema
from sdflmq_pso.protocol.fields import Exponents, MessageId, MetricShape, PublicKeys
from sdflmq_pso.protocol.messages import Phase
from sdflmq_pso.store.pending import Pending
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Array, Weights

_KEY = "masked-sum/"

Pools = dict[str, Array]


class MaskedSum(BaseModel):
    """`public` has the keys of those on the `ring` who gave shares. `record` has fields of the round's."""

    id: MessageId
    trial: int
    phase: Phase
    # The digest of the global model that the sum is of.
    model: str | None = None
    ring: list[str]
    public: dict[str, PublicKeys]
    metrics: tuple[MetricShape, ...]
    exponents: Exponents = ()
    contributors: list[str] = []
    record: dict[str, Any] = {}

    def vector_schema(self, model: Weights) -> Schema:
        """Of the vector. Its tallies end with a range for each exponent."""
        size = model.schema.size if self.phase == "train" else 0
        return vector_schema(size, tallies.length(self.metrics) + len(self.exponents))


class StoredSums:
    """The latest of each phase."""

    def __init__(self, saved: Iterable[Pending]) -> None:
        self._sums: dict[Phase, tuple[MaskedSum, Pools]] = {}
        for own in saved:
            if own.key.startswith(_KEY) and own.arrays:
                # The id of a sum that protocol 1 stored has no session.
                masked = MaskedSum.model_validate(own.about | {"id": {"session": "-"} | own.about["id"]})
                self._sums[masked.phase] = (masked, own.arrays)

    def find(self, trial: int, round: int, phase: Phase, model: Weights) -> tuple[MaskedSum, Pools] | None:
        found = self._sums.get(phase)
        if not found or (found[0].trial, found[0].id.round) != (trial, round):
            return None
        return found if phase == "train" or found[0].model in (None, model.digest()) else None

    def keep(self, masked: MaskedSum, pools: Pools) -> Pending:
        self._sums[masked.phase] = (masked, pools)
        return Pending(_KEY + masked.phase, pools, masked.model_dump(mode="json"))

    def clear(self) -> list[Pending]:
        phases, self._sums = list(self._sums), {}
        return [Pending(_KEY + phase) for phase in phases]
