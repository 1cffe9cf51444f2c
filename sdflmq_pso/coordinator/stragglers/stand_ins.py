"""The latest update of each late client, and in which rounds it counts."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from sdflmq_pso.aggregation.stand_in import StandIn, mean_with
from sdflmq_pso.aggregation.straggler_rules import MAX_STAND_IN_SHARE, outweighed, stand_in_weight
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import Steps
from sdflmq_pso.coordinator.membership.attendance import weight_shares
from sdflmq_pso.coordinator.phases.gathering import Gathering, Step
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.store.pending import Pending
from sdflmq_pso.tensors.weights import Weights

_KEY = "stand-in/"
_FIELDS = ("examples", "round", "clipped", "capped")


class StandIns(Step):
    """The last step: it adds the stand-ins to the mean. `saved` is what an earlier coordinator stored."""

    def __init__(self, state: CoordinatorState, saved: Iterable[Pending]) -> None:
        super().__init__(state)
        self._staleness, self._warn = state.settings.staleness or 0, state.warn
        if isinstance(optimiser := state.settings.optimiser, str) and optimiser != "fedavg":
            state.warn(
                f"{optimiser} adds momentum to stand-ins that already repeat: if the model oscillates, "
                "use --round-budget in place of --staleness"
            )
        self._saved = {own.key.removeprefix(_KEY): own for own in saved if own.key.startswith(_KEY)}
        self._kept: dict[str, StandIn] = {}
        # An update takes the place of its client's former one only after the round that it was too late for.
        self._arrived: dict[str, StandIn] = {}
        self._trial = 0
        # Those whose file is not as it should be.
        self._changed = set(self._saved)

    def begin(self, round: int) -> None:
        """Only the updates of the job's own trial stay."""
        trial, model = self._state.job.trial, self._state.model
        if trial != self._trial:
            self._changed.update(self._kept)
            self._kept, self._arrived = {}, {}
        self._trial = trial
        for name, own in self._saved.items():
            sizes = {pool: len(values) for pool, values in (own.arrays or {}).items()}
            if (own.about["trial"], sizes) == (trial, model.schema.pools) and own.about["round"] <= round:
                change = Weights(model.schema, own.arrays or {})
                self._kept[name] = StandIn(change, *(own.about[field] for field in _FIELDS))
                self._changed.discard(name)
        self._saved = {}

    def keep(self, name: str, stand_in: StandIn) -> None:
        if former := self._arrived.get(name):
            self._replace(name, former)
        self._arrived[name] = stand_in

    def run(self, gathering: Gathering) -> Steps[None]:
        state, request = self._state, gathering.request
        if request.phase != "train":
            return
        # The update of a client that has gone would push on, with no later one to correct it.
        wanted = state.roster.members.keys() - (set(request.reserve) - set(request.names))
        gathering.total, fields = self._add_to(gathering.total, state.model, request.round, wanted)
        gathering.record |= fields
        # Each update is written once, however often it counts.
        names, self._changed = sorted(self._changed), set()
        yield from map(self._stored, names)

    def _add_to(
        self, total: Update, model: Weights, round: int, wanted: Collection[str]
    ) -> tuple[Update, dict[str, Any]]:
        """The sum with the stand-ins of the `wanted`, and what the record says of them."""
        for name, own in list(self._arrived.items()):
            if own.round < round or name in total.contributors:
                self._replace(name, self._arrived.pop(name))
        for name, own in list(self._kept.items()):
            too_old = round - own.round > self._staleness
            if too_old and not own.uses and name in wanted and name not in total.contributors:
                self._warn(f"an update of {name} came too late to count: raise --staleness")
            if too_old or name in total.contributors:
                del self._kept[name]
                self._changed.add(name)
        kept = {n: own for n, own in sorted(self._kept.items()) if n in wanted}
        asked = {n: stand_in_weight(own.examples, round - own.round, own.uses) for n, own in kept.items()}
        weights = outweighed(asked, total.examples)
        if weights != asked:
            self._warn(
                "late clients hold so many examples that their stand-ins are lowered to "
                f"{MAX_STAND_IN_SHARE:.0%} of a round's weight: --round-budget would count them in full"
            )
        if not (kept := {name: own for name, own in kept.items() if weights[name]}):
            return total, {}
        for own in kept.values():
            own.uses += 1
        whole = replace(
            total,
            weights=mean_with(total, [(own, weights[name]) for name, own in kept.items()], model),
            examples=total.examples + sum(own.examples for own in kept.values()),
            contributors=tuple(sorted((*total.contributors, *kept))),
            clipped=(*total.clipped, *(name for name, own in kept.items() if own.clipped)),
            capped=(*total.capped, *(name for name, own in kept.items() if own.capped)),
        )
        return whole, {
            "late": {name: round - own.round for name, own in kept.items()},
            "weights": weight_shares(total, {name: weights[name] for name in kept}),
        }

    def _replace(self, name: str, stand_in: StandIn) -> None:
        self._kept[name] = stand_in
        self._changed.add(name)

    def _stored(self, name: str) -> Pending:
        if not (own := self._kept.get(name)):
            return Pending(_KEY + name)
        about = {field: getattr(own, field) for field in _FIELDS} | {"trial": self._trial}
        return Pending(_KEY + name, own.change.pools, about)
