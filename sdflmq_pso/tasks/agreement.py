"""How a client and the coordinator use any task: what leaves the client, and who may train together."""

from collections.abc import Mapping, Sequence
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.base import ClientData, Learner, MixedDataError, Task, TaskModel
from sdflmq_pso.tasks.stored import upgraded, was_generated
from sdflmq_pso.tasks.versions import continued

Surveys = Mapping[str, Mapping[str, Any]]

# By whether the run is on generated data.
_MISFIT = {
    False: "this run trains on real data, so a client with generated data cannot take part: give it --data",
    True: "this run began on generated data, so a client with real data cannot take part: start a new run",
}


def survey(
    task: Task, client: ClientData, params: Mapping[str, Any], *, masked: bool, noisy: bool
) -> dict[str, Any]:
    """A client's answer to a job without `agreed`. Under noise, its data is not even opened."""
    kind = {"generated": client.generated} | ({} if client.source is None else {"topics": True})
    _check_source(task, client)
    if noisy:
        return kind | {"noisy": True}
    found = task.survey(client, params)
    if masked and hasattr(task, "coarse"):
        found = task.coarse(found)
    return kind | {"data": found}


def learner(
    task: Task, client: ClientData, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]
) -> Learner:
    if agreed.get("generated", client.generated) != client.generated:
        raise MixedDataError(_MISFIT[agreed["generated"]])
    _check_source(task, client)
    return task.learner(client, params, seed, agreed)


def _check_source(task: Task, client: ClientData) -> None:
    if client.source is not None and task is not get_task("csv"):
        raise InputError("readings from sensors train the task csv alone, and the coordinator names another")


class Agreement:
    """The coordinator's side. A resumed run gives its `summary` and `records`, and keeps its kind of data.

    A service gives its `live` version. After `settle`, `warm` says whether the run can start from that.
    """

    def __init__(
        self,
        name: str,
        summary: Mapping[str, Any] = {},
        records: Sequence[Any] = (),
        live: TaskModel | None = None,
    ) -> None:
        self._name, self._task, self._live, self.warm = name, get_task(name), live, False
        self._generated = was_generated(name, summary, records[0]) if records else None
        if live and not live.agreed.get("generated"):
            self._generated = False  # a model of real data is never replaced by one of generated data

    def misfits(self, surveys: Surveys) -> dict[str, str]:
        """The clients to refuse, and why. In a new run, real data wins."""
        if self._generated is None and not all(own.get("generated") for own in surveys.values()):
            self._generated = False
        kind = self._generated is not False
        return {name: _MISFIT[kind] for name, own in surveys.items() if own.get("generated") != kind}

    def settle(self, surveys: Surveys, params: Mapping[str, Any]) -> dict[str, Any]:
        """The run's `agreed`, from surveys among which there is no misfit."""
        self._generated = bool(surveys) and all(own["generated"] for own in surveys.values())
        topics = {"topics": True} if any(own.get("topics") for own in surveys.values()) else {}
        if topics:
            params = {**params, "time": params.get("time") or "time"}  # every reading has one
        if not any(own.get("noisy") for own in surveys.values()):
            agreed = self._task.agree({name: own["data"] for name, own in surveys.items()}, params)
        elif hasattr(self._task, "assume"):
            agreed = self._task.assume(params)
        else:
            raise InputError(f"with noise no survey is sent, so {self._name!r} needs a method assume(params)")
        agreed = {**agreed, **topics, "generated": self._generated}
        agreed, self.warm = continued(self._live, self._name, params, agreed)
        return agreed

    def for_clients(self, agreed: Mapping[str, Any]) -> dict[str, Any]:
        """What a job, or an exported model, holds of `agreed`."""
        shared = upgraded(self._name, agreed)
        if hasattr(self._task, "for_clients"):
            shared = self._task.for_clients(shared)
        generated = agreed.get("generated") if self._generated is None else self._generated
        return shared if generated is None else shared | {"generated": generated}
