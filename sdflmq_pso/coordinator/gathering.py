"""How a phase gets its sum. Slow clients and masks each have a subclass."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activities import Steps
from sdflmq_pso.coordinator.hold_phase import Request
from sdflmq_pso.coordinator.round_phase import RoundPhase
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.tensors.weights import Weights


@dataclass(frozen=True)
class Gathered:
    """`phase` is the one whose tree made `total`, `ahead` seconds into the `delay`.

    It is None if no tree was needed, or an earlier coordinator ran it. `fields` are for the round's record.
    """

    total: Update
    phase: RoundPhase | None
    delay: float
    ahead: float = 0.0
    failed: dict[str, str] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)


class Gathering:
    """One tree does the work and sums it, and waits for every client in it."""

    def __init__(self, state: CoordinatorState) -> None:
        self._state = state

    @property
    def job_fields(self) -> dict[str, Any]:
        return {}

    def begin(self, round: int, model: Weights) -> Steps[None]:
        """A job starts from `model`, after `round`."""
        yield from ()

    def may_train(self, round: int) -> bool:
        return True

    def gather(self, request: Request) -> Steps[Gathered]:
        phase = self._tree_phase(request)
        yield phase
        return Gathered(phase.total, phase, phase.delay, failed=phase.failed)

    def sync(self, request: Request) -> Steps[list[str]]:
        """Who has loaded the global model."""
        return list((yield from self.gather(request)).total.contributors)

    def next_clients(self, answered: Collection[str]) -> list[str]:
        """Whose the next round is, after an evaluation by those who have `answered`."""
        return list(answered)

    def dismiss(self) -> None:
        """No more updates are wanted for this job's models."""

    def finish(self) -> Steps[None]:
        yield from ()

    def _tree_phase(self, request: Request, **options: Any) -> RoundPhase:
        return RoundPhase(
            self._state,
            request.phase,
            request.round,
            request.names,
            quorum=request.quorum,
            place=request.place,
            reserve=request.reserve,
            config=request.config,
            only=request.only,
            **options,
        )
