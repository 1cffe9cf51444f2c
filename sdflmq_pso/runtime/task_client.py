"""A client that trains whichever built-in task the coordinator names."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

from sdflmq_pso.client.machine import DEFAULT_PATIENCE
from sdflmq_pso.client.requirements import Require
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.metrics import Metric
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.runtime.member import Member
from sdflmq_pso.tasks import BudgetedLearner, Learner, Seat, Task, Trained, get_task
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.models import adapt
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)

# Clients that share a process compute one at a time: together they would only fight over the interpreter,
# and each would hold its own gradients and activations.
_COMPUTING = threading.Lock()


class TaskHost:
    keeps_model = False

    def __init__(self, seat: Seat) -> None:
        if seat.data and not seat.data.exists():
            raise InputError(f"there is no data at {seat.data}")
        self._seat = seat
        self._learner: Learner | None = None

    def survey(self, job: Job) -> dict[str, Any]:
        with _COMPUTING:
            task = _task_of(job)
            return task.survey(self._seat, task.params(job.params))

    def build(self, job: Job) -> ModelAdapter:
        with _COMPUTING:
            task, self._learner = _task_of(job), None
            self._learner = task.learner(self._seat, task.params(job.params), job.seed, job.agreed or {})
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


def _task_of(job: Job) -> Task:
    if job.task is None:
        raise InputError(
            "the coordinator names no built-in task: start it with --task, or use sdflmq_pso.join"
        )
    return get_task(job.task)


def serve(
    address: Address,
    federation: str,
    seat: Seat,
    *,
    aggregates: bool = True,
    patience: float = DEFAULT_PATIENCE,
    slowdown: float = 1.0,
    require: Require = None,
) -> None:
    """Take part in one run, and return when it is over."""
    host = TaskHost(seat)
    with Member(
        address,
        federation,
        seat.name,
        host,
        aggregates=aggregates,
        patience=patience,
        slowdown=slowdown,
        require=require,
    ) as member:
        log.info(
            "%s is connected to federation %r, with %s", seat.name, federation, seat.data or "generated data"
        )
        train(member, host)


def train(member: Member, host: TaskHost) -> None:
    try:
        for step in member.rounds():
            with step:
                examples, metrics, steps = host.train(step.round, step.deadline)
                step.submit(examples, metrics, steps=steps)
                log.info("round %d: trained on %d examples", step.round, examples)
    except Error:
        raise
    except Exception as error:
        log.debug("the task failed", exc_info=True)
        raise RunError(f"the task failed with {type(error).__name__}: {error}".splitlines()[0]) from error
