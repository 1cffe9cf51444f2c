"""A service's versions of a task's model: when one goes on from another, and which of two is better.

A task may have three methods for this. `continued(live_agreed, agreed)` gives what a run goes by, and whether
it can start warm. `question(model)` gives a value that is equal for versions that can be compared.
`compare(client, candidate, live)` scores both.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.base import ClientData, TaskModel
from sdflmq_pso.tasks.baseline import losses
from sdflmq_pso.tasks.params import Checked

Scores = dict[str, Metric]

# Nobody is there to correct a row at night, and last night's test rows must be tonight's too.
_SERVICE_PARAMS = {"bad_rows": "skip", "split": "stable"}
_SHAPING = ("layers", "neurons", "lags")


class Start(NamedTuple):
    agreed: dict[str, Any]
    warm: bool  # whether the run starts from the live version's weights


def service_params(task: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's params, with a service's defaults for those that the task has."""
    found = get_task(task)
    known = found.schema.model_fields if isinstance(found, Checked) else {}
    return {name: value for name, value in _SERVICE_PARAMS.items() if name in known} | dict(given)


def continued(
    live: TaskModel | None, task: str, params: Mapping[str, Any], agreed: Mapping[str, Any]
) -> Start:
    """What a run goes by, given what its own survey settled.

    It starts warm, and with the live version's scaling, if columns, classes and network are the same.
    """
    if live is None or live.task != task or live.agreed.get("generated") != agreed.get("generated"):
        return Start(dict(agreed), warm=False)
    if any(live.params.get(name) != params.get(name) for name in _SHAPING):
        return Start(dict(agreed), warm=False)
    found = get_task(task)
    if hasattr(found, "continued"):
        return Start(*found.continued(live.agreed, agreed))
    return Start(dict(agreed), warm=live.agreed == agreed)


def comparable(candidate: TaskModel, live: TaskModel) -> bool:
    """Whether the two answer the same question."""
    if candidate.task != live.task or candidate.agreed.get("generated") != live.agreed.get("generated"):
        return False
    task = get_task(candidate.task)
    return not hasattr(task, "question") or bool(task.question(candidate) == task.question(live))


def compare(client: ClientData, candidate: TaskModel, live: TaskModel) -> tuple[Scores, Scores | None]:
    """Both versions' scores on the same test rows. The live one has none if it is not `comparable`."""
    if not comparable(candidate, live):
        return _tested(client, candidate), None
    task = get_task(candidate.task)
    if hasattr(task, "compare"):
        new, old = task.compare(client, candidate, live)
        return new, old
    return _tested(client, candidate), _tested(client, live)


def below_baseline(figures: Mapping[str, Any]) -> str | None:
    """Why a first version must not go live, if there is a reason."""
    return ("; ".join(losses(figures)) or None) if figures else "no client had a row to test it on"


def _tested(client: ClientData, model: TaskModel) -> Scores:
    from sdflmq_pso.tensors.models import load_into

    learner = get_task(model.task).learner(client, model.params, 0, model.agreed)
    load_into(learner.model, model.weights)
    return learner.evaluate("test")
