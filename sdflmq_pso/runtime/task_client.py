"""A client that trains whichever built-in task the coordinator names."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.metrics import Metric, figures
from sdflmq_pso.protocol.messages import MASK, Job
from sdflmq_pso.runtime.client_driver import Connect, client_driver
from sdflmq_pso.runtime.live_keeper import OnLive
from sdflmq_pso.runtime.member import Member
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks import (
    BudgetedLearner,
    ClientData,
    Learner,
    Task,
    TaskModel,
    Trained,
    agreement,
    get_task,
)
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tasks.versions import compare
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.models import adapt

log = logging.getLogger(__name__)

# Clients that share a process compute one at a time: together they would only fight over the interpreter,
# and each would hold its own gradients and activations.
_COMPUTING = threading.Lock()


class TaskHost:
    keeps_model = False
    splits: tuple[Split, ...] = ("validation", "test")

    def __init__(self, data: ClientData) -> None:
        if data.data and not data.data.exists():
            raise InputError(f"there is no data at {data.data}")
        self._data = data
        self._learner: Learner | None = None

    def survey(self, job: Job) -> dict[str, Any]:
        with _COMPUTING:
            task, masked, noisy = _task_of(job), MASK in job.needs, job.noise is not None
            return agreement.survey(task, self._data, task.params(job.params), masked=masked, noisy=noisy)

    def build(self, job: Job) -> ModelAdapter:
        with _COMPUTING:
            task, self._learner = _task_of(job), None
            params = task.params(job.params)
            self._learner = agreement.learner(task, self._data, params, job.seed, job.agreed or {})
            return adapt(self._learner.model)

    def train(self, round: int, deadline: float | None = None) -> Trained:
        """The wait for other clients of this process does not count against `deadline`."""
        assert self._learner
        asked = time.monotonic()
        with _COMPUTING:
            if deadline is None or not isinstance(self._learner, BudgetedLearner):
                return Trained(*self._learner.train(round))
            return self._learner.train_until(round, deadline + time.monotonic() - asked)

    def evaluate(self, split: Split) -> Mapping[str, Metric]:
        assert self._learner
        with _COMPUTING:
            return self._learner.evaluate(split)

    def compare(
        self, job: Job, live: LiveVersion
    ) -> tuple[Mapping[str, Metric], Mapping[str, Metric]] | None:
        assert self._learner
        if not (job.task and live.task):
            return None
        with _COMPUTING:
            weights = adapt(self._learner.model).read().arrays()
            candidate = TaskModel(job.task, job.params, job.agreed or {}, weights)
            own, other = compare(
                self._data, candidate, TaskModel(live.task, live.params, live.agreed, live.weights)
            )
        return None if other is None else (own, other)

    def rest(self) -> None:
        self._learner = None


def _task_of(job: Job) -> Task:
    if job.task is None:
        raise InputError(
            "the coordinator names no built-in task: start it with --task, or use sdflmq_pso.join"
        )
    return get_task(job.task)


def serve(
    settings: ClientSettings,
    data: ClientData,
    on_join: Callable[[Member], object] = id,
    connect: Connect = client_driver,
    *,
    on_live: OnLive | None = None,
    stays: bool = False,
) -> None:
    """Take part in one run, and return when it is over. Under a service, or with `stays`, go on for ever."""
    host, name = TaskHost(data), settings.name
    settings = settings.model_copy(update={"stays": True}) if stays else settings
    try:
        with Member(settings, host, connect, on_live) as member:
            on_join(member)
            source = data.origin
            link = "connects" if member.stays else "is connected"
            log.info("%s %s to federation %r, with %s", name, link, settings.federation, source)
            train(member, host)
        if log.isEnabledFor(logging.INFO) and member._layout and member._job.noise and not member._changed:
            # Under ε no metric leaves a client, so this is the only place to see how good the model is.
            scores = figures(host.evaluate("test"))
            shown = ", ".join(f"{key} {own:.4g}" for key, own in scores.items() if isinstance(own, float))
            log.info("%s: on its own test data, the last model has %s", name, shown or "no score")
    except Error:
        raise
    except Exception as error:
        # The member has left by now, so this text stays here.
        log.debug("the task failed", exc_info=True)
        raise RunError(f"the task failed with {type(error).__name__}: {error}".splitlines()[0]) from error


def train(member: Member, host: TaskHost) -> None:
    for step in member.rounds():
        with step:
            examples, metrics, steps = host.train(step.round, step.deadline)
            step.submit(examples, metrics, steps=steps)
            log.info("round %d: trained on %d examples", step.round, examples)
