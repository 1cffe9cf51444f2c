"""A masked sum with all that it takes to open it. It is stored first, so that a resume opens the same one."""

from typing import Any

from pydantic import BaseModel

from sdflmq_pso.protocol.fields import MessageId, MetricShape, PublicKeys
from sdflmq_pso.protocol.messages import Phase
from sdflmq_pso.store.pending import Pending
from sdflmq_pso.tensors.weights import Array

_KEY = "masked-sum/"


class Masked(BaseModel):
    """`public` has the keys of those on the `ring` who gave shares. `record` has fields of the round's."""

    id: MessageId
    trial: int
    phase: Phase
    ring: list[str]
    public: dict[str, PublicKeys]
    metrics: tuple[MetricShape, ...]
    contributors: list[str] = []
    record: dict[str, Any] = {}


class MaskedSums:
    """The latest of each phase."""

    def __init__(self, saved: list[Pending]) -> None:
        self._sums: dict[Phase, tuple[Masked, Array]] = {}
        for own in saved:
            if own.key.startswith(_KEY) and own.arrays:
                masked = Masked.model_validate(own.about)
                self._sums[masked.phase] = (masked, own.arrays["sum"])

    def find(self, trial: int, round: int, phase: Phase) -> tuple[Masked, Array] | None:
        found = self._sums.get(phase)
        return found if found and (found[0].trial, found[0].id.round) == (trial, round) else None

    def keep(self, masked: Masked, values: Array) -> Pending:
        self._sums[masked.phase] = (masked, values)
        return Pending(_KEY + masked.phase, {"sum": values}, masked.model_dump(mode="json"))

    def clear(self) -> list[Pending]:
        phases, self._sums = list(self._sums), {}
        return [Pending(_KEY + phase) for phase in phases]
