"""A client as its user sees it: a loop of steps, on the thread that owns the model."""

import atexit
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from typing import Any, Self

import xxhash

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Command, Install, Load, Loaded, Prepare, Prepared, Work, Worked
from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.metrics import Metric
from sdflmq_pso.protocol.events import End, Quit
from sdflmq_pso.protocol.messages import COMPARED, Job
from sdflmq_pso.runtime import turns
from sdflmq_pso.runtime.client_driver import Connect, client_driver
from sdflmq_pso.runtime.discretion import without_data
from sdflmq_pso.runtime.live_keeper import LiveKeeper, OnLive
from sdflmq_pso.runtime.model_source import ModelSource, metrics_of
from sdflmq_pso.runtime.pace import paced
from sdflmq_pso.runtime.privacy_budget import PrivacyBudget
from sdflmq_pso.runtime.queues import Inbox
from sdflmq_pso.runtime.step import Step
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks.base import MixedDataError, Split
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.models import adapt
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights

__all__ = ["Member", "Step", "undo_training"]

log = logging.getLogger(__name__)

# By a model's id, the member whose training may still be in that model.
_TRAINING: dict[int, "Member"] = {}


class Member:
    """A connected client. It aggregates behind the loop, and errors from there surface at the next call.

    Training leaves a client only as a step's update. So the global weights are put back into the model before
    it is evaluated, sent as first weights, trained again, or left to the user at the end.
    """

    _job: Job

    def __init__(
        self,
        settings: ClientSettings,
        source: ModelSource,
        connect: Connect = client_driver,
        on_live: OnLive | None = None,
    ) -> None:
        self.name = settings.name
        # The model as it was built. Loading replaces an immutable one, and `model` is then another object.
        self._built: Any = None
        self.config: dict[str, Any] = {}
        self._source, self._slowdown, self._budget = source, settings.slowdown, PrivacyBudget(settings)
        self._adapter: ModelAdapter | None = None
        # Updates go out in the layout that the global model came in.
        self._layout: Schema | None = None
        self._global: Weights | None = None
        # True while the model may differ from the global one.
        self._changed = False
        self._fresh = True
        self._examples = 0
        self._pace = ExitStack()
        self.inbox: Inbox[Command | End] = Inbox()
        self._end: End | None = None
        self._ended = threading.Event()
        # The loop has the model from each command until it waits for the next. A user's `on_live` waits.
        self._model_lock, self._model_in_use = threading.Lock(), ExitStack()
        self._on_live, self._keeper = on_live, LiveKeeper(settings, self._go_live)
        restored = self._keeper.restore()
        # True if it has a use without its hub, and so connects in the background.
        self.stays = settings.stays or bool(restored)
        self._driver = connect(settings.model_copy(update={"stays": self.stays}), self._take)
        if restored:
            self._driver.dispatch(restored)
        self._driver.start()
        # A script without a `with` may end right after its last `submit`.
        atexit.register(self.close)

    @property
    def model(self) -> Any:
        """The model of the latest step. After the loop it holds the last global weights."""
        return self._adapter.model if self._adapter else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if error:
            self._leave(error)
        else:
            self.close()

    def close(self) -> None:
        """Leave the federation, once an update that was submitted has been delivered."""
        try:
            if self._changed and not self._end:
                self._driver.dispatch(Quit(finish=True))
                with turns.waiting():
                    self._ended.wait()
        finally:
            self._leave()

    def abandon(self, error: Error | None = None) -> None:
        """Leave at once. Any thread may call this."""
        atexit.unregister(self.close)
        self._driver.close(error)

    def rounds(self) -> Iterator[Step]:
        """A step for each round that this client trains in. Afterwards the model holds the global weights.

        Under a service the loop goes on from run to run, until you leave it.
        """
        step = None
        while step := self._next_step(step):
            yield step
        self._global = None

    def _next_step(self, previous: Step | None) -> Step | None:
        try:
            if previous and previous._hand_in:
                hint = "with nothing to add, submit examples=0"
                raise InputError(f"round {previous.round} was not submitted; {hint}")
            while not (self._end and self.inbox.empty()):
                self._model_in_use.close()
                with turns.waiting() if self.inbox.empty() else nullcontext():
                    command = self.inbox.next()
                self._model_in_use.enter_context(self._model_lock)
                if step := self._carry_out(command):
                    return step
            self._raise_if_failed()
            self._put_back()
            self._model_in_use.close()
            return None
        except BaseException as error:
            # Without a `with`, the heartbeats would go on, and the coordinator wait out the round.
            self._leave(error)
            raise

    def _leave(self, error: BaseException | None = None) -> None:
        self.abandon(without_data(error) if isinstance(error, Exception) else None)
        try:
            self._put_back()
        except Exception as failure:  # It must not hide the error that ended the loop.
            log.warning("%s: the model still holds its own training: %r", self.name, failure)
        self._model_in_use.close()

    def _carry_out(self, command: Command | End) -> Step | None:
        self._raise_if_failed()
        if isinstance(command, Load):
            self._load(command.weights)
            self._driver.dispatch(Loaded())
        if self._end or not isinstance(command, Prepare | Work):
            return None
        self._put_back()
        match command:
            case Prepare(job) if job.idle:
                self._driver.dispatch(self._rest(job))
            case Prepare(job):
                self._driver.dispatch(self._prepare(job))
            case Work("train"):
                return self._begin_step(command)
            case Work("seed"):
                if self._changed:
                    self._prepare(self._job)  # A built-in task has no copy to put back, and builds anew.
                self._hand_in(Update(self._read(), 1))
            case Work("validation" | "test" as split) if split in self._source.splits and not self._changed:
                self._evaluate(split, command)
            case _:
                self._hand_in(Update())
        return None

    def _rest(self, job: Job) -> Prepared:
        self._job, self._global = job, None
        self._source.rest()
        if not self._source.keeps_model:
            self._built = self._adapter = self._layout = None
            self._changed = False
        return Prepared()

    def _prepare(self, job: Job) -> Prepared:
        self._budget.admit(job)
        self._job = job
        try:
            if job.agreed is None:
                return Prepared(survey=self._source.survey(job))
            # Two models at once may not fit a small device.
            self._built = self._adapter = self._layout = self._global = None
            adapter = self._adapter = self._source.build(job)
            self._built, self.config, self._fresh, self._changed = adapter.model, job.params, True, False
            return Prepared(
                schema=adapter.schema,
                first_weights=adapter.weights_hash(),
                frozen_base=adapter.frozen_base,
                weights=adapter.read() if job.codec == "compact" else None,
                evaluates=self._source.splits,
            )
        except Exception as error:
            if not self._outlasts_errors or (job.trial and isinstance(error, MixedDataError)):
                raise
            return Prepared(failure=self._failure(error))

    def _load(self, weights: Weights) -> None:
        assert self._adapter
        self._adapter.write(weights)
        self._layout, self._changed = weights.schema, False
        self._global = weights if self._source.keeps_model else None
        _TRAINING.pop(id(self._built), None)

    def _note_change(self) -> None:
        """Call this before the model goes to code that may change it."""
        self._changed = True
        if self._source.keeps_model:
            self._global = self._global or self._read()
            _TRAINING[id(self._built)] = self

    def _put_back(self) -> None:
        if self._changed and self._global:
            self._load(self._global)

    def _begin_step(self, work: Work) -> Step | None:
        try:
            self._budget.charge(self._job, commit=False)
        except InputError as error:
            if self._job.trial or not self._give_up(error):
                raise
            return None
        self._note_change()
        round = work.round - self._job.rounds_before
        seed = xxhash.xxh32_intdigest(f"{self._job.seed}/{self.name}/{round}".encode())
        self._pace = ExitStack()
        self._pace.enter_context(paced(self._slowdown))
        fresh, self._fresh = self._fresh, False
        # An emulated slow device computes at full speed, and then waits out the rest of its time.
        deadline = time.monotonic() + work.budget / self._slowdown if work.budget else None
        config = self.config | work.config
        return Step(round, self.model, config, self._submit, self._give_up, seed, fresh, deadline)

    def _submit(self, model: Any, examples: int, metrics: dict[str, Metric], steps: int | None) -> None:
        assert self._adapter
        self._note_change()  # Another thread may have closed this member in mid-step.
        if model is not self.model:
            self._adapter.take(adapt(model, self._adapter.sharing))
        if self._slowdown > 1:
            with turns.waiting():
                self._pace.close()
        self._raise_if_failed()
        if self._job.noise and (name := self._adapter.unfrozen()):
            raise InputError(f"under epsilon, tensor {name!r} cannot be trained: it was frozen at the start")
        update = Update(self._read() if examples else None, examples, metrics, steps=steps)
        if not self._end:
            self._budget.charge(self._job, commit=True)
        self._hand_in(update)
        self._examples = examples or self._examples

    def _evaluate(self, split: Split, work: Work) -> None:
        if self._source.keeps_model:
            self._note_change()  # A user's scorer moves BatchNorm's statistics if it forgets `eval()`.
        examples = self._examples or work.mean_examples or 1
        try:
            if work.compare:
                metrics = self._compare(work.compare, examples)
            else:
                metrics = metrics_of(self._source.evaluate(split), examples)
        except Exception as error:
            if not self._give_up(error):
                raise
            return
        self._hand_in(Update(metrics=metrics))

    def _compare(self, digest: str, examples: int) -> dict[str, Metric]:
        """Each metric is given for both versions or for neither, so that both pool over the same clients."""
        live = self._keeper.version(digest)
        if not (live and (scores := self._source.compare(self._job, live))):
            return {}
        sides = [metrics_of(own, examples) for own in scores]
        common = [name for name in sides[0] if name in sides[1]]
        return {side + name: own[name] for side, own in zip(COMPARED, sides, strict=True) for name in common}

    @property
    def _outlasts_errors(self) -> bool:
        """Whether an error costs this client only its part in a trial or a run, and does not end it."""
        return bool(self._job.trial or self._job.service or self.stays)

    def _give_up(self, error: Exception) -> bool:
        """Tell the coordinator that the work has failed, unless the error is to end this client."""
        if not self._outlasts_errors or self._end:
            return False
        self._driver.dispatch(Worked(Update(failure=self._failure(error))))
        return True

    def _failure(self, error: Exception) -> str:
        if self._job.trial:
            log.warning("%s: trial %d failed: %r", self.name, self._job.trial, error)
        else:
            cause = error if isinstance(error, Error) else repr(error)
            log.warning("%s cannot do its part in this run: %s", self.name, cause)
            log.debug("the traceback", exc_info=error)
        return str(without_data(error))

    def _go_live(self, version: LiveVersion) -> None:
        if not self._on_live:
            return
        with self._model_lock if self._source.keeps_model else nullcontext():
            if self._global:
                self._note_change()  # The user may load the version into the model that is being trained.
            self._on_live(version)

    def _read(self) -> Weights:
        assert self._adapter
        return self._adapter.read(self._layout)

    def _hand_in(self, update: Update) -> None:
        self._raise_if_failed()
        self._driver.dispatch(Worked(update))

    def _take(self, effect: Command | Install | End) -> None:
        if isinstance(effect, Install):
            self._keeper.install_in_background(effect.content, self._driver.dispatch)
            return
        if isinstance(effect, End):
            self._end = effect
            self._ended.set()
        self.inbox.put(effect)

    def _raise_if_failed(self) -> None:
        if self._end and self._end.error:
            raise self._end.error


def undo_training(model: object) -> None:
    """Put the global weights back into a model whose earlier member was left in mid-round and not closed."""
    if member := _TRAINING.get(id(model)):
        member._put_back()
