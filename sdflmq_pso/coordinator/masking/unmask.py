"""The steps that take the masks off a sum. Once that has begun, no sum of other clients takes its place."""

import logging
from dataclasses import replace

import numpy as np

from sdflmq_pso.aggregation.masking import ranges, tallies
from sdflmq_pso.aggregation.masking.fixed_point import FixedPoint
from sdflmq_pso.aggregation.masking.noise import noisy_exponent
from sdflmq_pso.aggregation.masking.unmasking import Unmasking
from sdflmq_pso.aggregation.masking.vector import CHANGE, TALLIES
from sdflmq_pso.aggregation.mean import RunningMean
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import Steps
from sdflmq_pso.coordinator.masking.key_exchange import KeyExchange
from sdflmq_pso.coordinator.masking.privacy_ledger import PrivacyLedger
from sdflmq_pso.coordinator.masking.stored_sums import MaskedSum, Pools, StoredSums
from sdflmq_pso.coordinator.phases.gathering import Gathering, StartOverError, Step
from sdflmq_pso.coordinator.phases.groups import Groups
from sdflmq_pso.coordinator.phases.poll import Poll
from sdflmq_pso.coordinator.phases.tree_sum import TooFewError
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.masking import Shares, UnmaskRequest
from sdflmq_pso.protocol.messages import Message
from sdflmq_pso.protocol.transfer_messages import contributors_hash
from sdflmq_pso.tensors.weights import Weights

log = logging.getLogger(__name__)


class Unmask(Step):
    """The sum is stored first, so that a resumed coordinator finishes unmasking the same one."""

    def __init__(
        self, state: CoordinatorState, exchange: KeyExchange, sums: StoredSums, ledger: PrivacyLedger | None
    ) -> None:
        super().__init__(state)
        self.sums, self.ledger, self._exchange = sums, ledger, exchange

    def begin(self, round: int) -> None:
        state, schema = self._state, self._state.model.schema
        assert state.pipeline
        if not isinstance(state.pipeline.rule.reducer(schema), RunningMean):
            raise InputError(
                f"masks can only add, so they do not work with the rule {state.job.aggregation!r}"
            )
        if self.ledger and (names := [spec.name for spec in schema.specs if spec.buffer]):
            state.warn(
                f"under --epsilon buffers, such as {names[0]!r:.80}, keep their first values: "
                "use GroupNorm in place of BatchNorm"
            )

    def run(self, gathering: Gathering) -> Steps[None]:
        masked, total, request = self._exchange.masking, gathering.total, gathering.request
        assert gathering.tree
        attempt, masked.contributors = gathering.tree.attempt, list(total.contributors)
        masked.record = {
            "parent": attempt.tree.parent,
            "sites": attempt.sites,
            "attempts": gathering.attempts,
        }
        if not (total.weights and Unmasking(masked.ring, masked.public, masked.contributors).possible):
            raise TooFewError(f"round {request.round} lost too many neighbours of one client to be unmasked")
        yield self.sums.keep(masked, total.weights.pools)
        if (yield from self.unmask(gathering, masked, total.weights.pools)) and not request.only:
            _ask_only(gathering, masked.contributors)
            raise StartOverError

    def conclude(self, gathering: Gathering) -> None:
        request, total = gathering.request, gathering.total
        if request.phase == "train":
            gathering.record |= {"weights": {}, "epsilon": self.ledger.spent if self.ledger else None}
        if not total.contributors:
            log.warning(
                "round %d has no %s sum: too few clients were left for it", request.round, request.phase
            )

    def finish(self) -> Steps[None]:
        yield from self.sums.clear()

    def unmask(self, gathering: Gathering, masked: MaskedSum, pools: Pools) -> Steps[bool]:
        """Sets the gathering's total, which stays empty if too few shares come.

        It also stays empty, and the result is true, if the sum's steps are too coarse for its contributors.
        """
        state, names, round = self._state, masked.contributors, masked.id.round
        gathering.total = Update()
        gathering.record |= masked.record
        if self.ledger and masked.phase == "train":
            yield self.ledger.charge(masked.trial, round)
        unmasking, digest = Unmasking(masked.ring, masked.public, names), contributors_hash(names)

        def question(name: str) -> UnmaskRequest:
            to, around = state.roster.members[name].presence.session, tuple(sorted(unmasking.around(name)))
            return UnmaskRequest(to=to, id=masked.id, contributors=around, count=len(names), digest=digest)

        def settles(name: str, message: Message) -> bool:
            if isinstance(message, Shares) and message.id == masked.id and message.unmasks:
                unmasking.take(name, message.shares)
                return True
            return False

        deadline = state.listened + state.settings.round_timeout
        poll = Poll(state, question, settles, deadline, lambda: unmasking.complete)
        poll.ask_when_present(names)
        yield poll
        if not unmasking.complete:
            gathering.note(poll.lost | dict.fromkeys(poll.waiting, "it gave no shares to unmask the sum"))
            return False
        job, exponents = state.job, masked.exponents
        try:
            sums = unmasking.unmask(Weights(masked.vector_schema(state.model), pools)).pools
            counts, left = np.split(sums[TALLIES], [tallies.length(masked.metrics)])
            examples, metrics = tallies.decode(counts.view(np.int64), masked.metrics, len(names))
        except InputError as error:
            log.warning("the masked sum of round %d is spoilt: %s", round, error)
            return False
        if ranges.too_coarse(left, exponents):
            log.warning("the masked sum of round %d is too coarse, as its largest updates were lost", round)
            return True
        weights = None
        assert state.pipeline
        if len(sums[CHANGE]) and (examples or job.noise):
            scheme = FixedPoint(state.pipeline.origin, job.clip if job.noise else None)
            exponents = (noisy_exponent(job.noise, len(masked.ring)),) if job.noise else exponents
            weights = scheme.decode(sums[CHANGE].view(np.int32), exponents, examples, len(names))
        gathering.total = state.pipeline.decode(Update(weights, examples, metrics, tuple(names)))
        return False


class ResumeUnmasking(Step):
    """The first step. It takes up a sum that an earlier coordinator had begun to unmask."""

    def __init__(self, state: CoordinatorState, unmask: Unmask) -> None:
        super().__init__(state)
        self._unmask = unmask

    def run(self, gathering: Gathering) -> Steps[None]:
        state, request, trial = self._state, gathering.request, self._state.job.trial
        if gathering.starts > 1:
            return
        ledger = self._unmask.ledger if request.phase == "train" else None
        if ledger:
            ledger.check(trial, request.round)
        gathering.began = state.now
        if earlier := self._unmask.sums.find(trial, request.round, request.phase, state.model):
            yield from self._unmask.unmask(gathering, *earlier)
            # A second sum would spend more epsilon.
            gathering.complete = bool(gathering.total.contributors or ledger)
            _ask_only(gathering, earlier[0].contributors)
        elif ledger and ledger.charged(trial, request.round):
            gathering.complete = True


def _ask_only(gathering: Gathering, same: list[str]) -> None:
    """A second sum of the very same clients singles out none of them."""
    gathering.request = replace(
        gathering.request,
        names=same,
        quorum=len(same),
        groups=Groups(),
        patient=True,
        only=True,
        optional=True,
    )
