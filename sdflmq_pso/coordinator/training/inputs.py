"""What a run is given beside its settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from sdflmq_pso.coordinator.training.hooks import Hooks
from sdflmq_pso.store.pending import Pending
from sdflmq_pso.store.records import Checkpoint, Record
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights


class Agreement(Protocol):
    """Settles the surveys of a built-in task."""

    def misfits(self, surveys: Mapping[str, Any]) -> dict[str, str]:
        """The clients to refuse, and why."""

    def settle(self, surveys: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]: ...

    def for_clients(self, agreed: Mapping[str, Any]) -> dict[str, Any]: ...


class FirstWeights(Protocol):
    def weights(self, schema: Schema, offers: Iterable[Schema]) -> Weights | None:
        """The tensors of `schema`, or None to start afresh. `offers` are the clients' own schemas."""

    def compare(self, agreed: dict[str, Any]) -> None:
        """Warn if they were trained on other columns or another scaling."""


@dataclass(frozen=True)
class RunInputs:
    agreement: Agreement | None = None
    init: FirstWeights | None = None
    hooks: Hooks = field(default_factory=Hooks)
    # The rounds that the privacy budget has to last for, if not those of the settings.
    planned_rounds: int | None = None
    # What an earlier coordinator of the run has left. `history` has the rounds whose figures are known.
    saved: Checkpoint | None = None
    history: Sequence[Record] = ()
    pending: Sequence[Pending] = ()
    summary: Mapping[str, Any] = field(default_factory=dict)
    best_model: Weights | None = None
    # Under a service: this run's own id and epoch, and whether a comparison with the live version follows it.
    run: str | None = None
    epoch: int = 1
    compared: bool = False
    # What its earlier runs have left: the groups of masked sums, and for how many rounds clients were drawn.
    groups: Sequence[Sequence[str]] = ()
    rounds_drawn: int = 0
