"""The step in which the clients that have done their work agree on masks."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sdflmq_pso.aggregation.masking import graph, keys, tallies
from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS
from sdflmq_pso.aggregation.masking.vector import ModularSum, vector_schema
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import Steps
from sdflmq_pso.coordinator.masking.stored_sums import MaskedSum
from sdflmq_pso.coordinator.phases.gathering import Gathering, Step
from sdflmq_pso.coordinator.phases.poll import Poll
from sdflmq_pso.coordinator.phases.request import Request
from sdflmq_pso.coordinator.phases.tree_sum import TooFewError
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.protocol.fields import MetricShape
from sdflmq_pso.protocol.masking import Masking, ShareRequest, Shares
from sdflmq_pso.protocol.messages import Message, UpdateReady


class KeyExchange(Step):
    """`masking` describes the sum that follows. `grace` gives the seconds to wait for the last shares."""

    masking: MaskedSum

    def __init__(self, state: CoordinatorState, grace: Callable[[Request, float], float]) -> None:
        super().__init__(state)
        self._grace = grace

    def run(self, gathering: Gathering) -> Steps[None]:
        state, answers = self._state, self._hiders(gathering)
        if gathering.complete:
            return
        request, began, id = gathering.request, state.listened, next(iter(answers.values())).id
        ring, public = graph.draw_ring(answers), {name: own.keys for name, own in answers.items() if own.keys}
        neighbours, quorum = graph.neighbours(ring), max(request.quorum, graph.quorums(len(ring)).fewest)
        given: dict[str, Mapping[str, bytes]] = {}

        def question(name: str) -> ShareRequest:
            theirs = {other: public[other] for other in sorted(neighbours[name])}
            return ShareRequest(to=answers[name].session, id=id, clients=len(ring), keys=theirs)

        def settles(name: str, message: Message) -> bool:
            if not (isinstance(message, Shares) and message.id == id and not message.unmasks):
                return False
            if message.shares.keys() == neighbours[name]:
                given[name] = message.shares
            else:
                gathering.note({name: "it gave no usable shares"}, [name])
            return True

        poll = Poll(
            state, question, settles, began + state.settings.round_timeout, lambda: len(given) >= quorum
        )
        poll.ask(sorted(answers))
        yield poll
        poll.deadline = min(poll.deadline, state.listened + self._grace(request, state.listened - began))
        poll.enough = lambda: False
        yield poll
        gathering.note(poll.lost | dict.fromkeys(poll.waiting, "it gave no shares in time"))
        gone = [name for name in given if not state.roster.knows(name, answers[name].session)]
        gathering.note(dict.fromkeys(gone, "it was lost while shares were exchanged"))
        shapes = self._common_metrics(answers, quorum)
        self.masking = MaskedSum(
            id=id,
            trial=state.job.trial,
            phase=request.phase,
            model=state.model.digest(),
            ring=ring,
            public={name: public[name] for name in given},
            metrics=shapes,
        )

        def fields(name: str) -> dict[str, Any]:
            shares = {other: given[other][name] for other in sorted(neighbours[name] & given.keys())}
            return {"masking": Masking(id=id, shares=shares, metrics=shapes)}

        schema = vector_schema(self.masking.size(state.model) + tallies.length(shapes))
        gathering.narrowed |= {"names": sorted(given.keys() - gone), "quorum": quorum, "only": True}
        gathering.role_fields, gathering.reducer = fields, lambda: ModularSum(schema)

    def _hiders(self, gathering: Gathering) -> dict[str, UpdateReady]:
        """The clients that hide each other. One with nothing to add hides nobody, but is in the quorum."""
        state, request, answers = self._state, gathering.request, gathering.answers
        empty = [name for name, own in answers.items() if not own.keys]
        unusable = (name for name, own in answers.items() if own.keys and not keys.usable(own.keys))
        refused = dict.fromkeys(unusable, "it gave no usable keys")
        if request.phase == "train":
            lengths = {name: 10.0**own.excess for name, own in answers.items() if own.keys}
            refused |= state.outliers.find(lengths, {}, lambda: 0)
            request.groups.sit_out(request.round, empty)
            gathering.note(dict.fromkeys(empty, "it has no examples, so it hides nobody"), empty)
            # A lack of examples in the first round is likely to last, and would leave the model untrained.
            if empty and request.round - state.job.rounds_before > 1:
                gathering.request = replace(gathering.request, optional=True)
        for name, why in refused.items():
            state.warn(f"round {request.round} leaves out {name}: {why}")
        gathering.note(refused, refused)
        quorum = max(FEWEST_CLIENTS, request.quorum - len(empty))
        hiders = request.groups.whole(
            name for name, own in answers.items() if own.keys and name not in refused
        )
        gathering.request = replace(gathering.request, quorum=quorum)
        if len(hiders) >= quorum:
            return {name: answers[name] for name in hiders}
        if request.phase != "train":
            if hiders:
                state.warn("an evaluation is left out: too few clients give metrics to hide each one's")
            gathering.finish(Update(contributors=() if hiders else tuple(sorted(answers))))
            return {}
        raise TooFewError(
            state.roster.shortfall(request.round, len(hiders), quorum, gathering.request.failed)
        )

    def _common_metrics(self, answers: Mapping[str, UpdateReady], quorum: int) -> tuple[MetricShape, ...]:
        """Those that at least three clients have in any sum that may be unmasked."""
        counts = Counter(shape for own in answers.values() for shape in set(own.metrics))
        needed = len(answers) - quorum + FEWEST_CLIENTS
        common: dict[str, MetricShape] = {}
        for own in answers.values():
            for shape in own.metrics:
                if counts[shape] >= needed and counts[shape] > counts[common.get(shape[0], ("", "mean", -1))]:
                    common[shape[0]] = shape
        for name in sorted({shape[0] for shape in counts} - common.keys()):
            self._state.warn(f"metric {name!r:.80} is left out: too few clients give it to hide each one's")
        return tuple(common.values())
