"""What a run is told to do, and which round policy and way of gathering follow from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS
from sdflmq_pso.aggregation.optimisers import Optimiser
from sdflmq_pso.coordinator.gathering import Gathering
from sdflmq_pso.coordinator.hooks import Hooks
from sdflmq_pso.coordinator.masked_gathering import MaskedGathering
from sdflmq_pso.coordinator.policy import RandomFraction, RoundPolicy
from sdflmq_pso.coordinator.privacy_ledger import PrivacyLedger
from sdflmq_pso.coordinator.selection import SelectionConfig
from sdflmq_pso.coordinator.stand_ins import StandIns
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.timely_gathering import TimelyGathering
from sdflmq_pso.store.initial import InitialModel
from sdflmq_pso.store.pending import Pending


@dataclass(frozen=True)
class RunConfig:
    rounds: int
    min_clients: int
    task: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    quorum: int | None = None
    fraction: float = 1.0
    evaluate_every: int = 1
    optimiser: str | Optimiser = "fedavg"
    server_lr: float | None = None
    start_timeout: float | None = None
    init: InitialModel | None = None
    hooks: Hooks = field(default_factory=Hooks)
    selection: SelectionConfig = field(default_factory=SelectionConfig)
    grace: float | None = None
    staleness: int | None = None
    round_budget: float | None = None
    train_timeout: float | None = None
    clip: float | None = None
    max_examples: int | None = None
    aggregators: Sequence[str] | None = None
    mask: bool = False
    epsilon: float | None = None
    delta: float | None = None
    # The rounds that the privacy budget has to last for, if not `rounds`.
    planned_rounds: int | None = None
    # What an earlier coordinator of the run has left.
    pending: Sequence[Pending] = ()
    summary: Mapping[str, Any] = field(default_factory=dict)

    @property
    def masked(self) -> bool:
        return self.mask or bool(self.epsilon)

    @property
    def policy(self) -> RoundPolicy:
        closing: dict[str, Any] = {
            "grace": self.grace,
            "staleness": self.staleness,
            "budget": self.round_budget,
            "train_timeout": self.train_timeout,
            "fewest": FEWEST_CLIENTS if self.masked else 1,
        }
        if self.fraction < 1:
            return RandomFraction(self.quorum, self.fraction, self.seed, **closing)
        return RoundPolicy(self.quorum, **closing)

    def gathering(self, state: CoordinatorState) -> Gathering:
        if self.masked:
            ledger, planned = None, self.planned_rounds or self.rounds
            if self.epsilon and self.delta:
                ledger = PrivacyLedger(self.epsilon, self.delta, planned, self.summary)
            return MaskedGathering(state, self.policy, ledger, self.pending)
        if not self.policy.watches_work:
            return Gathering(state)
        if self.staleness and isinstance(self.optimiser, str) and self.optimiser != "fedavg":
            state.warn(
                f"{self.optimiser} adds momentum to stand-ins that already repeat: if the model oscillates, "
                "use --round-budget in place of --staleness"
            )
        stand_ins = StandIns(self.staleness, self.pending, state.warn) if self.staleness else None
        return TimelyGathering(state, self.policy, stand_ins)
