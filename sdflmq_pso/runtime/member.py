"""A client as its user sees it: a loop of steps, on the thread that owns the model."""

import logging
import operator
import queue
import secrets
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import Any, Protocol, Self, SupportsFloat, SupportsIndex

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Command, Load, Loaded, Prepare, Prepared, Work, Worked
from sdflmq_pso.client.machine import DEFAULT_PATIENCE, Client
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.protocol.events import End
from sdflmq_pso.protocol.messages import MAX_EXAMPLES, Job
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime.driver import Driver
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tensors import models
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.site import site_of

log = logging.getLogger(__name__)


class Host(Protocol):
    """Where a member's model comes from: the user, or a built-in task."""

    def survey(self, job: Job) -> dict[str, Any] | None: ...

    def build(self, job: Job) -> Any: ...

    def evaluate(self, split: Split) -> Mapping[str, Metric]: ...


class Step:
    """One round of training. `model` holds the global weights, and `config` the run's hyperparameters.

    In a search, `round` counts from 1 in each trial, and an exception in `with step:` fails only the trial.
    """

    def __init__(
        self,
        round: int,
        model: Any,
        config: dict[str, Any],
        hand_in: Callable[[int, dict[str, Metric]], None],
        give_up: Callable[[Exception], bool],
    ) -> None:
        self.round, self.model, self.config = round, model, config
        self._hand_in: Callable[[int, dict[str, Metric]], None] | None = hand_in
        self._give_up = give_up

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        if not (self._hand_in and isinstance(error, Exception) and self._give_up(error)):
            return False
        self._hand_in = None
        return True

    def submit(
        self, examples: SupportsIndex, metrics: Mapping[str, SupportsFloat | Metric] | None = None
    ) -> None:
        """Send the model as it is now, weighted by `examples`. Plain numbers are averaged likewise."""
        if not self._hand_in:
            raise InputError(f"round {self.round} was already submitted")
        if not (isinstance(examples, SupportsIndex) and 0 <= operator.index(examples) <= MAX_EXAMPLES):
            raise InputError(f"examples must be a whole number from 0 to {MAX_EXAMPLES:,}, got {examples!r}")
        count = operator.index(examples)
        self._hand_in(count, _as_metrics(metrics or {}, count))
        self._hand_in = None


def _as_metrics(given: object, examples: int | None) -> dict[str, Metric]:
    if not isinstance(given, Mapping):
        raise InputError(f"metrics must be a dict by name, got {given!r:.80}")
    metrics = {}
    for name, value in given.items():
        if isinstance(value, Metric):
            metrics[str(name)] = value
        elif examples is None:
            raise InputError(
                f"evaluate must give {name!r} as a Mean, RootMean or Confusion, got {value!r:.80}"
            )
        elif examples:
            try:
                number = float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError):
                raise InputError(f"metric {name!r} must be one number, got {value!r:.80}") from None
            metrics[str(name)] = Mean(number * examples, examples)
    return metrics


def _fit_to_tell(error: BaseException) -> Error:
    """The text of a user's own exception may hold their data, so only its kind is told."""
    return error if isinstance(error, Error) else RunError(f"it raised {type(error).__name__}")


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
    ) -> None:
        self.name = name
        self.model: Any = None
        self.config: dict[str, Any] = {}
        self._host = host
        self._trial = self._rounds_before = 0
        self._schema: Schema | None = None
        self._commands: queue.SimpleQueue[Command | End] = queue.SimpleQueue()
        self._end: End | None = None
        machine = Client(
            name,
            Topics(federation, site_of(address)),
            secrets.token_hex(8),
            aggregates=aggregates,
            patience=patience,
        )
        self._driver = Driver(machine, address, self._take, slowdown, echoes=[machine.echo])
        self._driver.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._driver.close(_fit_to_tell(error) if error else None)

    def close(self) -> None:
        """Leave the federation."""
        self._driver.close()

    def rounds(self) -> Iterator[Step]:
        """A step for each round that this client trains in. Afterwards the model holds the final weights."""
        while not (self._end and self._commands.empty()):
            step = self._carry_out(self._commands.get())
            if step:
                yield step
                if step._hand_in:
                    raise InputError(
                        f"round {step.round} was not submitted; with nothing to add, submit examples=0"
                    )
        self._raise_if_failed()

    def _carry_out(self, order: Command | End) -> Step | None:
        self._raise_if_failed()
        match order:
            case Load(weights):
                models.load(self.model, weights)
                self._driver.dispatch(Loaded())
            case _ if self._end:
                pass
            case Prepare(job):
                self._driver.dispatch(self._prepare(job))
            case Work("train", round):
                own = round - self._rounds_before
                return Step(own, self.model, dict(self.config), self._hand_in, self._give_up)
            case Work("seed"):
                self._hand_in(1, {})
            case Work("sync"):
                self._hand_in(0, {})
            case Work("validation" | "test" as split):
                self._evaluate(split)
        return None

    def _prepare(self, job: Job) -> Prepared:
        self._trial, self._rounds_before = job.trial, job.rounds_before
        try:
            if job.agreed is None:
                return Prepared(survey=self._host.survey(job))
            self.model = None  # Two models at once may not fit a small device.
            self.model, self.config = self._host.build(job), job.params
            self._schema = models.schema_of(self.model)
            return Prepared(schema=self._schema)
        except Exception as error:
            if not self._trial:
                raise
            return Prepared(failure=self._trial_failure(error))

    def _evaluate(self, split: Split) -> None:
        try:
            scores = self._host.evaluate(split)
        except Exception as error:
            if not self._give_up(error):
                raise
        else:
            self._hand_in(0, _as_metrics(scores, None))

    def _give_up(self, error: Exception) -> bool:
        """Fail the trial, if there is one."""
        if not self._trial or self._end:
            return False
        self._driver.dispatch(Worked(Update(failure=self._trial_failure(error))))
        return True

    def _trial_failure(self, error: Exception) -> str:
        log.warning("%s: trial %d failed: %r", self.name, self._trial, error)
        return str(_fit_to_tell(error))

    def _hand_in(self, examples: int, metrics: dict[str, Metric]) -> None:
        self._raise_if_failed()
        assert self._schema
        weights = models.snapshot(self.model, self._schema) if examples else None
        self._driver.dispatch(Worked(Update(weights, examples, metrics)))

    def _take(self, effect: Command | End) -> None:
        if isinstance(effect, End):
            self._end = effect
        self._commands.put(effect)

    def _raise_if_failed(self) -> None:
        if self._end and self._end.error:
            raise self._end.error
