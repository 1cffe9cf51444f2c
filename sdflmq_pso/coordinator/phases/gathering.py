"""How a phase gets its sum: by a list of steps, each of which takes up what the one before has left."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.robust.base import Combiner
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.activity import RoundError, Steps
from sdflmq_pso.coordinator.phases.request import Request
from sdflmq_pso.coordinator.phases.tree_sum import TooFewError, TreeSum
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.placement.buckets import FEWEST_SUBTREES
from sdflmq_pso.protocol.messages import UpdateReady

MAX_STARTS = 6


class StartOverError(Exception):
    """A step has changed the request, which has to go through all steps again."""


@dataclass
class Gathering:
    """One phase on its way through the steps."""

    request: Request
    # How often the steps have been started, when the first one was, and how many trees they have tried.
    starts: int = 0
    began: float | None = None
    attempts: int = 0
    # If the clients work before there is a tree: what each said when it was done.
    answers: dict[str, UpdateReady] = field(default_factory=dict)
    # How the tree's request departs from `request`, further fields of each role, and a masked sum's reducer.
    narrowed: dict[str, Any] = field(default_factory=dict)
    role_fields: Callable[[str], dict[str, Any]] = lambda _: {}
    reducer: Callable[[], Reducer] | None = None
    tree: TreeSum | None = None
    total: Update = field(default_factory=Update)
    # Further fields of the round's record.
    record: dict[str, Any] = field(default_factory=dict)
    # A step sets this to skip the rest.
    complete: bool = False

    def note(self, failed: Mapping[str, str], barred: Collection[str] = ()) -> None:
        request = self.request
        self.request = replace(
            request, failed={**request.failed, **failed}, barred={*request.barred, *barred}
        )

    def finish(self, total: Update) -> None:
        self.total, self.complete = total, True


class Step:
    """A step lasts for the whole run. One that raises `TooFewError` has the steps start over."""

    def __init__(self, state: CoordinatorState) -> None:
        self._state = state

    def begin(self, round: int) -> None:
        """A job has published its first model, after `round`."""

    def run(self, gathering: Gathering) -> Steps[None]:
        raise NotImplementedError

    def conclude(self, gathering: Gathering) -> None:
        """The phase is over."""

    def release(self) -> None:
        """No more updates are wanted for this job's models."""

    def finish(self) -> Steps[None]:
        """The run is over."""
        yield from ()


class Sum(Step):
    """One tree adds up the updates. A client that has not done its work yet does it now."""

    def run(self, gathering: Gathering) -> Steps[None]:
        request = replace(gathering.request, **gathering.narrowed)
        tree = TreeSum(self._state, request, gathering.role_fields, gathering.reducer)
        try:
            yield tree
        finally:
            gathering.note(tree.failed, tree.barred)
            gathering.attempts += tree.attempts
        gathering.tree, gathering.total = tree, tree.total
        if tree.attempt.combiner and tree.total.weights:
            gathering.record["weights"] = self._combine(tree.attempt.combiner, tree)
        if self._state.pipeline and not gathering.reducer:
            gathering.total = self._state.pipeline.decode(tree.total)
        if gathering.began is None:
            gathering.began = tree.began

    def _combine(self, combiner: Combiner, summed: TreeSum) -> dict[str, float]:
        """Apply the robust rule, once no attempt can follow. Returns each client's share in the result."""
        if (
            isinstance(rule := self._state.settings.aggregate, str)
            and len(combiner.examples) < FEWEST_SUBTREES
        ):
            self._state.warn(
                f"--aggregate {rule} needs {FEWEST_SUBTREES} updates to tell a bad one, and got fewer"
            )
        tree, counts = summed.attempt.tree, summed.total.counts
        shares = {
            name: round(share * counts.get(name, 0) / combiner.examples[root], 6)
            for root, share in combiner.finish().items()
            for name in tree.under([root]).order
        }
        return {name: shares.get(name, 0.0) for name in sorted(tree.order)} if shares else {}


def gather(steps: Sequence[Step], request: Request) -> Steps[Gathering]:
    gathering = Gathering(request)
    while not gathering.complete:
        gathering.starts += 1
        gathering.narrowed, gathering.tree = {}, None
        try:
            for step in steps:
                if not gathering.complete:
                    yield from step.run(gathering)
            gathering.complete = True
        except StartOverError:
            continue
        except RoundError as error:
            may_retry = isinstance(error, TooFewError) and not gathering.request.only
            if may_retry and gathering.starts < MAX_STARTS:
                continue
            if not gathering.request.optional:
                raise
            gathering.tree = None
            gathering.finish(Update())
    for step in steps:
        step.conclude(gathering)
    return gathering
