"""A run's model against the live version: both are scored in one phase, by the same clients."""

from dataclasses import dataclass
from typing import Any

from sdflmq_pso.coordinator.activity import Activity, Steps
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.hooks import Hooks
from sdflmq_pso.coordinator.training.rounds import Rounds
from sdflmq_pso.errors import RunError
from sdflmq_pso.metrics import figures
from sdflmq_pso.protocol.messages import COMPARED, LIVE
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks import TaskModel
from sdflmq_pso.tasks.versions import comparable
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.weights import Weights

Figures = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """Both versions' figures, pooled over `clients`. They are empty if too few clients could give them.

    `live` is None if the live version cannot be run any more. `candidate` then has the run's own figures.
    """

    candidate: Figures
    live: Figures | None
    clients: list[str]


class AwaitLive(Activity):
    """Waits until the clients that evaluate have the live version, or for a round timeout."""

    def __init__(self, state: CoordinatorState) -> None:
        self._state, self._deadline = state, state.listened + state.settings.round_timeout
        self._names = [name for name in state.roster.ready if "test" in state.roster.members[name].evaluates]

    @property
    def done(self) -> bool:
        while self._names and not self._lacks(self._names[-1]):
            self._names.pop()
        return not self._names or self._state.past(self._deadline)

    def _lacks(self, name: str) -> bool:
        member = self._state.roster.members.get(name)
        return bool(member and LIVE in member.presence.features and not self._state.has_live(name))


def compare(
    state: CoordinatorState, rounds: Rounds, round: int, hooks: Hooks, agreed: dict[str, Any]
) -> Steps[Comparison | None]:
    """Score the global model and the live version. None if there is none, or it cannot be run any more."""
    while True:
        yield AwaitLive(state)
        if not ((delivery := state.delivery) and _same_question(state, agreed, delivery.version)):
            return None
        total = yield from rounds.compare(round, delivery.digest)
        if state.delivery is delivery:  # Otherwise a rollback has come in between.
            break
    candidate, live = (
        figures(
            {name.removeprefix(side): own for name, own in total.metrics.items() if name.startswith(side)}
        )
        for side in COMPARED
    )
    # Under masks no client's own figures are known, but one without any is in no sum.
    clients = [name for name in total.contributors if total.clients.get(name, state.settings.masked and live)]
    weights = Weights.of(delivery.version.weights)
    reshaped = not state.job.task and not layout.same_tensors(weights.schema, state.model.schema)
    try:
        live = hooks.scores(weights, live)
    except RunError:
        if not reshaped:
            raise
        return None
    # The coordinator's own `evaluate=` may take a model that the clients cannot.
    metric = (state.settings.best or "").rpartition(":")[0].lower()
    decides = metric in map(str.lower, live) if metric else bool(live)
    if reshaped and total.contributors and not (clients or decides):
        return None
    return Comparison(hooks.scores(state.model, candidate), live, sorted(clients))


def _same_question(state: CoordinatorState, agreed: dict[str, Any], live: LiveVersion) -> bool:
    job = state.job
    if not (job.task and live.task):
        return job.task == live.task
    candidate = TaskModel(job.task, job.params, agreed, state.model.arrays())
    return comparable(candidate, TaskModel(live.task, live.params, live.agreed, live.weights))
