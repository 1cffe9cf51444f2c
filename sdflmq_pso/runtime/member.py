"""A client as its user sees it: a loop of steps, on the thread that owns the model."""

import atexit
import logging
import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Protocol, Self, SupportsIndex

import xxhash

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Command, Load, Loaded, Prepare, Prepared, Work, Worked
from sdflmq_pso.client.machine import DEFAULT_PATIENCE
from sdflmq_pso.client.requirements import Require, requirements
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.metrics import Metric
from sdflmq_pso.protocol.events import End, Quit
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.runtime import turns
from sdflmq_pso.runtime.client_driver import client_driver
from sdflmq_pso.runtime.pace import paced
from sdflmq_pso.runtime.step import Metrics, Step, as_count, as_metrics
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights
from sdflmq_pso.transport.address import Address

__all__ = ["Host", "Member", "Scores", "Step"]

log = logging.getLogger(__name__)

# An evaluation's metrics, alone or after the number of examples that they are over.
Scores = Metrics | tuple[SupportsIndex, Metrics]


class Host(Protocol):
    """Where a member's model comes from: the user, or a built-in task."""

    @property
    def keeps_model(self) -> bool:
        """Whether anyone looks at the model after the run. Then the global weights are worth a copy."""

    def survey(self, job: Job) -> dict[str, Any] | None: ...

    def build(self, job: Job) -> ModelAdapter: ...

    def evaluate(self, split: Split) -> Scores: ...


class Member:
    """A connected client. It aggregates behind the loop, and errors from there surface at the next call."""

    def __init__(
        self,
        address: Address,
        federation: str,
        name: str,
        host: Host,
        *,
        aggregates: bool = True,
        patience: float = DEFAULT_PATIENCE,
        slowdown: float = 1.0,
        require: Require = None,
    ) -> None:
        # Finding the site connects to the broker, so a bad name is refused first.
        self.name = check_name(name)
        check_name(federation, "federation")
        self.model: Any = None
        self.config: dict[str, Any] = {}
        self._host, self._slowdown = host, slowdown
        self._trial = self._rounds_before = self._seed = 0
        self._adapter: ModelAdapter | None = None
        # Updates go out in the layout that the global model came in.
        self._layout: Schema | None = None
        self._global: Weights | None = None
        # Whether a step has had the model since the last global one was loaded.
        self._trained = False
        self._fresh = True
        self._examples = 1
        self._pace = ExitStack()
        self._commands: queue.SimpleQueue[Command | End] = queue.SimpleQueue()
        self._end: End | None = None
        self._ended = threading.Event()
        self._driver = client_driver(
            address,
            federation,
            name,
            self._take,
            aggregates=aggregates,
            patience=patience,
            slowdown=slowdown,
            require=requirements(os.environ.get("SDFLMQ_REQUIRE") if require is None else require),
        )
        self._driver.start()
        # A script without a `with` may end right after its last `submit`.
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error:
            self.abandon(_fit_to_tell(error))
        else:
            self.close()

    def close(self) -> None:
        """Leave the federation, once an update that was submitted has been delivered."""
        try:
            if self._trained and not self._end:
                self._driver.dispatch(Quit(finish=True))
                with turns.waiting():
                    self._ended.wait()
        finally:
            self.abandon()

    def abandon(self, error: Error | None = None) -> None:
        """Leave at once. Any thread may call this."""
        atexit.unregister(self.close)
        self._driver.close(error)

    def rounds(self) -> Iterator[Step]:
        """A step for each round that this client trains in. Afterwards the model holds the global weights."""
        while not (self._end and self._commands.empty()):
            try:
                step = self._carry_out(self._next_command())
            except Exception as error:
                # Without a `with`, the heartbeats would go on, and the coordinator wait out the round.
                self.abandon(_fit_to_tell(error))
                raise
            if step:
                yield step
                if step._hand_in:
                    raise InputError(
                        f"round {step.round} was not submitted; with nothing to add, submit examples=0"
                    )
        self._raise_if_failed()
        if self._trained and self._global:
            # The run was stopped in a round that this client had trained for.
            self._load(self._global)
        self._global = None

    def _next_command(self) -> Command | End:
        with turns.waiting():
            return self._commands.get()

    def _carry_out(self, command: Command | End) -> Step | None:
        self._raise_if_failed()
        match command:
            case Load(weights):
                self._load(weights)
                self._driver.dispatch(Loaded())
            case _ if self._end:
                pass
            case Prepare(job):
                self._driver.dispatch(self._prepare(job))
            case Work("train"):
                return self._begin_step(command)
            case Work("seed"):
                self._hand_in(1, {})
            case Work("sync"):
                self._hand_in(0, {})
            case Work("validation" | "test" as split):
                self._evaluate(split)
        return None

    def _prepare(self, job: Job) -> Prepared:
        self._trial, self._rounds_before, self._seed = job.trial, job.rounds_before, job.seed
        try:
            if job.agreed is None:
                return Prepared(survey=self._host.survey(job))
            # Two models at once may not fit a small device.
            self.model = self._adapter = self._layout = self._global = None
            adapter = self._adapter = self._host.build(job)
            self.model, self.config, self._fresh = adapter.model, job.params, True
            return Prepared(
                schema=adapter.schema, first_weights=adapter.weights_hash(), frozen_base=adapter.frozen_base
            )
        except Exception as error:
            if not self._trial:
                raise
            return Prepared(failure=self._trial_failure(error))

    def _load(self, weights: Weights) -> None:
        assert self._adapter
        self._adapter.write(weights)
        self._layout, self._trained = weights.schema, False
        self._global = weights if self._host.keeps_model else None

    def _begin_step(self, work: Work) -> Step:
        round = work.round - self._rounds_before
        seed = xxhash.xxh32_intdigest(f"{self._seed}/{self.name}/{round}".encode())
        self._trained, self._pace = True, ExitStack()
        self._pace.enter_context(paced(self._slowdown))
        fresh, self._fresh = self._fresh, False
        # An emulated slow device computes at full speed, and then waits out the rest of its time.
        deadline = time.monotonic() + work.budget / self._slowdown if work.budget else None
        config = self.config | work.config
        return Step(round, self.model, config, self._submit, self._give_up, seed, fresh, deadline)

    def _submit(self, examples: int, metrics: dict[str, Metric], steps: int | None) -> None:
        if self._slowdown > 1:
            with turns.waiting():
                self._pace.close()
        self._hand_in(examples, metrics, steps)
        self._examples = examples or self._examples

    def _evaluate(self, split: Split) -> None:
        try:
            scores = self._host.evaluate(split)
        except Exception as error:
            if not self._give_up(error):
                raise
        else:
            match scores:
                case (examples, metrics):
                    self._hand_in(0, as_metrics(metrics, as_count(examples)))
                case _:
                    self._hand_in(0, as_metrics(scores, self._examples))

    def _give_up(self, error: Exception) -> bool:
        """Fail the trial, if there is one."""
        if not self._trial or self._end:
            return False
        self._driver.dispatch(Worked(Update(failure=self._trial_failure(error))))
        return True

    def _trial_failure(self, error: Exception) -> str:
        log.warning("%s: trial %d failed: %r", self.name, self._trial, error)
        return str(_fit_to_tell(error))

    def _hand_in(self, examples: int, metrics: dict[str, Metric], steps: int | None = None) -> None:
        self._raise_if_failed()
        assert self._adapter
        weights = self._adapter.read(self._layout) if examples else None
        self._driver.dispatch(Worked(Update(weights, examples, metrics, steps=steps)))

    def _take(self, effect: Command | End) -> None:
        if isinstance(effect, End):
            self._end = effect
            self._ended.set()
        self._commands.put(effect)

    def _raise_if_failed(self) -> None:
        if self._end and self._end.error:
            raise self._end.error


def _fit_to_tell(error: BaseException) -> Error:
    """The text of a user's own exception may hold their data, so only its kind is told."""
    if isinstance(error, ImportError) and error.name:
        return RunError(f"it raised {type(error).__name__} for {error.name!r}")
    return error if isinstance(error, Error) else RunError(f"it raised {type(error).__name__}")
