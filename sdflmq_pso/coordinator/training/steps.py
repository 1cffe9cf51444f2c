"""The steps by which each phase of a run gets its sum."""

from collections.abc import Sequence

from sdflmq_pso.coordinator.masking.privacy_ledger import PrivacyLedger
from sdflmq_pso.coordinator.phases.gathering import Step, Sum
from sdflmq_pso.coordinator.phases.policy import RoundPolicy
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.stragglers.stand_ins import StandIns
from sdflmq_pso.coordinator.stragglers.work_first import WorkFirst
from sdflmq_pso.store.pending import Pending


def steps_of(
    state: CoordinatorState, policy: RoundPolicy, ledger: PrivacyLedger | None, pending: Sequence[Pending]
) -> list[Step]:
    """`pending` is what an earlier coordinator of the run has left."""
    if not policy.works_first:
        return [Sum(state)]
    stand_ins = StandIns(state, pending) if state.settings.staleness else None
    work = WorkFirst(state, policy, stand_ins)
    if not state.settings.masked:
        return [work, Sum(state), *([stand_ins] if stand_ins else [])]
    # `cryptography` is slow to import.
    from sdflmq_pso.coordinator.masking.key_exchange import KeyExchange
    from sdflmq_pso.coordinator.masking.stored_sums import StoredSums
    from sdflmq_pso.coordinator.masking.unmask import ResumeUnmasking, Unmask

    exchange = KeyExchange(state, work.grace)
    unmask = Unmask(state, exchange, StoredSums(pending), ledger)
    return [ResumeUnmasking(state, unmask), work, exchange, Sum(state), unmask]
