"""A phase under masks: keys, shares, a masked sum through the tree, and its one opening."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sdflmq_pso.aggregation.masking import graph, keys, tallies
from sdflmq_pso.aggregation.masking.fixed_point import FixedPoint
from sdflmq_pso.aggregation.masking.unmasking import Unmasking
from sdflmq_pso.aggregation.masking.vector import POOL, ModularSum, vector_schema
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activities import RoundError, Steps
from sdflmq_pso.coordinator.gathering import Gathered
from sdflmq_pso.coordinator.hold_phase import HoldPhase, Request
from sdflmq_pso.coordinator.masked_sum import Masked, MaskedSums
from sdflmq_pso.coordinator.policy import RoundPolicy
from sdflmq_pso.coordinator.privacy_ledger import PrivacyLedger
from sdflmq_pso.coordinator.round_phase import RoundPhase, TooFewError
from sdflmq_pso.coordinator.share_exchange import ShareExchange
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.timely_gathering import TimelyGathering
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.fields import MetricShape
from sdflmq_pso.protocol.masking import Masking, Neighbours, Opening
from sdflmq_pso.protocol.messages import MASK, contributors_hash
from sdflmq_pso.store.pending import Pending
from sdflmq_pso.tensors.weights import Array, Weights

log = logging.getLogger(__name__)

# When too few are left of a masking, its sum stays shut, and the rest mask their updates anew.
MAX_MASKINGS = 6


class MaskedGathering(TimelyGathering):
    """Once shares of a sum have been asked for, no sum of other clients is made for that round and phase."""

    def __init__(
        self,
        state: CoordinatorState,
        policy: RoundPolicy,
        ledger: PrivacyLedger | None,
        saved: Sequence[Pending],
    ) -> None:
        super().__init__(state, policy, None)
        self._ledger, self._sums = ledger, MaskedSums(list(saved))

    @property
    def job_fields(self) -> dict[str, Any]:
        return {"needs": (MASK,), "noise": self._ledger.noise if self._ledger else None}

    @property
    def _trial(self) -> int:
        return self._state.roster.job.trial if self._state.roster.job else 0

    def begin(self, round: int, model: Weights) -> Steps[None]:
        if self._ledger and (names := [spec.name for spec in model.schema.specs if spec.buffer]):
            self._state.warn(
                f"under --epsilon buffers, such as {names[0]!r:.80}, keep their first values: "
                "use GroupNorm in place of BatchNorm"
            )
        yield from ()

    def may_train(self, round: int) -> bool:
        return not self._ledger or self._ledger.allows(self._trial, round)

    def gather(self, request: Request) -> Steps[Gathered]:
        began, ledger = self._state.now, self._ledger if request.phase == "train" else None
        if ledger:
            ledger.check(self._trial, request.round)
        gathered = None
        if earlier := self._sums.find(self._trial, request.round, request.phase):
            total = yield from self._open(*earlier)
            gathered = Gathered(total or Update(), None, 0.0, fields=earlier[0].record)
            if not (total or ledger):
                # A second sum of the very same clients singles out none of them.
                names = earlier[0].contributors
                same = replace(request, names=names, quorum=len(names), patient=True)
                gathered = (yield from self._try(same)) or gathered
        elif ledger and ledger.charged(self._trial, request.round):
            gathered = Gathered(Update(), None, 0.0)
        elif request.quorum < graph.FEWEST_CLIENTS:
            # The last evaluation is not worth the run.
            gathered = (yield from self._try(request)) or Gathered(Update(), None, 0.0)
        gathered = gathered or (yield from self._gather_anew(request))
        if not gathered.total.contributors:
            log.warning(
                "round %d has no %s sum: too few clients were left to open it", request.round, request.phase
            )
        fields: dict[str, Any] = gathered.fields | {
            "weights": {},
            "epsilon": ledger.spent if ledger else None,
        }
        return replace(gathered, delay=self._state.now - began, fields=fields)

    def next_clients(self, answered: Collection[str]) -> list[str]:
        return super().next_clients(answered or self._state.roster.available())

    def finish(self) -> Steps[None]:
        yield from self._sums.clear()

    def _try(self, request: Request) -> Steps[Gathered | None]:
        """With those who are named and here, or not at all."""
        try:
            return (yield from self._gather_anew(replace(request, only=True)))
        except RoundError:
            return None

    def _gather_anew(self, request: Request) -> Steps[Gathered]:
        began = self._state.now
        failed: dict[str, str] = {}
        attempts, request = 0, replace(request, quorum=max(request.quorum, graph.FEWEST_CLIENTS))
        for _ in range(MAX_MASKINGS):
            held = yield from self._hold(request)
            failed |= held.failed
            request = replace(request, barred={*request.barred, *held.barred})
            if request.phase != "train" and not any(own.metrics for own in held.answers.values()):
                return Gathered(Update(contributors=tuple(sorted(held.answers))), None, 0.0)
            if keyless := {n for n, own in held.answers.items() if not (own.keys and keys.usable(own.keys))}:
                failed |= dict.fromkeys(keyless, "it gave no usable keys")
                request = replace(request, barred={*request.barred, *keyless}, failed=failed)
                continue
            masked, phase = yield from self._exchange_shares(request, held)
            try:
                yield phase
            except TooFewError:
                continue
            finally:
                failed, attempts = failed | phase.failed, attempts + phase.attempts
                request = replace(request, barred={*request.barred, *phase.barred}, failed=failed)
            masked.contributors, tree = list(phase.total.contributors), phase.attempt
            masked.record = {"parent": tree.tree.parent, "sites": tree.sites, "attempts": attempts}
            if not (
                phase.total.weights and Unmasking(masked.ring, masked.public, masked.contributors).possible
            ):
                continue
            if request.phase == "train":
                self._note_tree(phase)
            yield self._sums.keep(masked, values := phase.total.weights.pools[POOL])
            total = yield from self._open(masked, values)
            return Gathered(total or Update(), phase, 0.0, phase.began - began, failed, masked.record)
        causes = "; ".join(f"{name}: {why}" for name, why in list(failed.items())[:3])
        raise RoundError(f"round {request.round} lost too many clients in {MAX_MASKINGS} maskings ({causes})")

    def _exchange_shares(self, request: Request, held: HoldPhase) -> Steps[tuple[Masked, RoundPhase]]:
        """Gives the phase that sums the updates of those who have shared."""
        state, began, ring = self._state, self._state.now, graph.draw_ring(held.answers)
        public = {name: own.keys for name, own in held.answers.items() if own.keys}
        neighbours, quorum = graph.neighbours(ring), max(request.quorum, graph.quorums(len(ring)).fewest)
        given: dict[str, Mapping[str, bytes]] = {}

        def question(name: str, incarnation: str) -> Neighbours:
            theirs = {other: public[other] for other in sorted(neighbours[name])}
            return Neighbours(to=incarnation, id=held.id, clients=len(ring), keys=theirs)

        def take(name: str, shares: Mapping[str, bytes]) -> float:
            if shares.keys() == neighbours[name]:
                given[name] = shares
            return self._grace(request)(state.now - began) if len(given) >= quorum else math.inf

        yield ShareExchange(state, set(ring), question, take, returning=False)
        masked = Masked(
            id=held.id,
            trial=self._trial,
            phase=request.phase,
            ring=ring,
            public={name: public[name] for name in given},
            metrics=self._common_metrics(held, quorum),
        )

        def extras(name: str) -> dict[str, Any]:
            shares = {other: given[other][name] for other in sorted(neighbours[name] & given.keys())}
            return {"masking": Masking(id=held.id, shares=shares, metrics=masked.metrics)}

        schema = vector_schema(self._size(masked) + tallies.length(masked.metrics))
        names = [n for n in sorted(given) if state.roster.knows(n, held.answers[n].incarnation)]
        narrowed = replace(self._narrowed(request, held), names=names, quorum=quorum, only=True)
        return masked, self._tree_phase(narrowed, extras=extras, masked=lambda: ModularSum(schema))

    def _common_metrics(self, held: HoldPhase, quorum: int) -> tuple[MetricShape, ...]:
        """Those that at least three clients have in any sum that may be opened."""
        counts = Counter(shape for own in held.answers.values() for shape in set(own.metrics))
        needed = len(held.answers) - quorum + graph.FEWEST_CLIENTS
        common: dict[str, MetricShape] = {}
        for own in held.answers.values():
            for shape in own.metrics:
                if counts[shape] >= needed and counts[shape] > counts[common.get(shape[0], ("", "mean", -1))]:
                    common[shape[0]] = shape
        for name in sorted({shape[0] for shape in counts} - common.keys()):
            self._state.warn(f"metric {name!r:.80} is left out: too few clients give it to hide each one's")
        return tuple(common.values())

    def _size(self, masked: Masked) -> int:
        return self._state.model.schema.size if self._state.model and masked.phase == "train" else 0

    def _open(self, masked: Masked, values: Array) -> Steps[Update | None]:
        state, names = self._state, masked.contributors
        if self._ledger and masked.phase == "train":
            yield self._ledger.charge(masked.trial, masked.id.round)
        unmasking, digest = Unmasking(masked.ring, masked.public, names), contributors_hash(names)

        def question(name: str, incarnation: str) -> Opening:
            around = tuple(sorted(unmasking.around(name)))
            return Opening(to=incarnation, id=masked.id, contributors=around, count=len(names), digest=digest)

        def take(name: str, shares: Mapping[str, bytes]) -> float:
            unmasking.take(name, shares)
            return 0 if unmasking.complete else math.inf

        yield ShareExchange(state, set(names), question, take, returning=True)
        if not unmasking.complete:
            return None
        size, job = self._size(masked), state.roster.job
        try:
            sums = unmasking.unmask(values).view(np.int64)
            examples, metrics = tallies.decode(sums[size:], masked.metrics, len(names))
        except InputError as error:
            log.warning("the masked sum of round %d is spoilt: %s", masked.id.round, error)
            return None
        weights = None
        if size and state.model and job and (examples or job.noise):
            form = FixedPoint(state.model, job.clip, private=bool(job.noise))
            weights = form.decode(sums[:size], examples, len(names))
        return Update(weights, examples, metrics, tuple(names))
