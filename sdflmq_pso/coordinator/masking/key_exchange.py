"""The step in which the clients that have done their work agree on masks, and on the steps of their sum."""

from collections import Counter
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from sdflmq_pso.aggregation.masking import graph, keys, ranges
from sdflmq_pso.aggregation.masking.fixed_point import FixedPoint
from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS
from sdflmq_pso.aggregation.masking.vector import ModularSum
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

_LOST = "it was lost while shares were exchanged"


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
        request, id = gathering.request, next(iter(answers.values())).id
        ring, public = graph.draw_ring(answers), {name: own.keys for name, own in answers.items() if own.keys}
        neighbours, quorum = graph.neighbours(ring), max(request.quorum, graph.quorums(len(ring)).fewest)
        assert state.pipeline
        ranged = request.phase == "train" and not state.job.noise
        groups = FixedPoint(state.pipeline.origin).groups if ranged else 0

        def questions(turn: int, asked: Set[str]) -> dict[str, ShareRequest]:
            return {
                name: ShareRequest(
                    to=answers[name].session,
                    id=id,
                    clients=len(ring),
                    keys={other: public[other] for other in sorted(neighbours[name])},
                    turn=turn,
                    absent=tuple(sorted(neighbours[name] - asked)),
                )
                for name in sorted(asked)
            }

        # The pads on the ranges cancel only if all who were asked have answered.
        asked = set(ring)
        for turn in count():
            given = yield from self._collect(gathering, questions(turn, asked), quorum, groups)
            if not groups or len(given) == len(asked) or len(given) < quorum:
                break
            asked = set(given)
        total = sum((np.frombuffer(own.ranges, "<u8") for own in given.values()), np.zeros(groups, np.uint64))
        exponents = ranges.exponents_for(total)
        gone = [name for name in given if not state.roster.knows(name, answers[name].session)]
        gathering.note(dict.fromkeys(gone, _LOST))
        shapes = self._common_metrics(answers, quorum)
        self.masking = MaskedSum(
            id=id,
            trial=state.job.trial,
            phase=request.phase,
            model=state.model.digest(),
            ring=ring,
            public={name: public[name] for name in given},
            metrics=shapes,
            exponents=exponents,
        )

        def fields(name: str) -> dict[str, Any]:
            shares = {other: given[other].shares[name] for other in sorted(neighbours[name] & given.keys())}
            return {"masking": Masking(id=id, shares=shares, metrics=shapes, exponents=exponents)}

        schema = self.masking.vector_schema(state.model)
        gathering.narrowed |= {"names": sorted(given.keys() - gone), "quorum": quorum, "only": True}
        gathering.role_fields, gathering.reducer = fields, lambda: ModularSum(schema)

    def _collect(
        self, gathering: Gathering, questions: Mapping[str, ShareRequest], quorum: int, groups: int
    ) -> Steps[dict[str, Shares]]:
        """The usable answers to one turn's `questions`. Each has the ranges of so many `groups`."""
        state, began = self._state, self._state.listened
        given: dict[str, Shares] = {}

        def settles(name: str, message: Message) -> bool:
            asked = questions[name]
            if not isinstance(message, Shares) or message.unmasks:
                return False
            if (message.id, message.turn) != (asked.id, asked.turn):
                return False
            if message.shares.keys() == asked.keys.keys() and len(message.ranges) == 8 * groups:
                given[name] = message
            else:
                gathering.note({name: "it gave no usable shares"}, [name])
            return True

        deadline = began + state.settings.round_timeout
        poll = Poll(state, questions.__getitem__, settles, deadline, lambda: len(given) >= quorum)
        present = [name for name, asked in questions.items() if state.roster.knows(name, asked.to)]
        gathering.note(dict.fromkeys(sorted(questions.keys() - present), _LOST))
        poll.ask(present)
        yield poll
        poll.deadline = min(deadline, state.listened + self._grace(gathering.request, state.listened - began))
        poll.enough = lambda: False
        yield poll
        gathering.note(poll.lost | dict.fromkeys(poll.waiting, "it gave no shares in time"))
        return given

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
