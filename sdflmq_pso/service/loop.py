"""A service's life as one plan for a coordinator: wait, train, compare, and commit the outcome.

It does no I/O. It reads through `Runs`, and yields what has to be written. Those writes are carried out only
when the plan next waits, so a `ReadClock` comes before anything that reads them back.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, TypeVar

from sdflmq_pso.console import plural
from sdflmq_pso.coordinator.activity import ReadClock, Steps
from sdflmq_pso.coordinator.masking.privacy_ledger import PrivacyLedger
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.coordinator.training.loop import TrainingLoop
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.service import changes
from sdflmq_pso.service.promotion import Verdict, judge, judge_first
from sdflmq_pso.service.runs import Runs, WarmStart
from sdflmq_pso.service.schedule import Calendar, schedule_of
from sdflmq_pso.service.waiting import AwaitUsual, Pause
from sdflmq_pso.settings.service import ServiceSettings
from sdflmq_pso.store.catalog import Catalog, Current, Failure, Version
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.store.records import Checkpoint, Entry, Record, Summary
from sdflmq_pso.store.requests import Request
from sdflmq_pso.store.service_folder import Carried, Commit, Pruned, RunOver

log = logging.getLogger(__name__)

T = TypeVar("T")

# The wall clock may be set at any time, so a wait for the schedule looks at it this often.
_CLOCK_SECONDS = 20.0
# While there is no version, a failed run is tried again after these seconds, doubled each time.
_FIRST_RETRY, _LAST_RETRY = 10.0, 3600.0
# Without `start_timeout`, a run that lacks clients fails at the next scheduled time, but no sooner than this.
_SHORTEST_TIMEOUT = 60.0


@dataclass
class Progress:
    """How far the current run is. `clients` have taken part in it."""

    stage: Literal["waiting", "training", "comparing"] = "waiting"
    latest: Record | None = None
    clients: set[str] = field(default_factory=set)


class ServiceLoop:
    """`say` gets a line for each outcome. A first run waits `settle` seconds for further clients."""

    def __init__(
        self,
        catalog: Catalog,
        settings: ServiceSettings,
        runs: Runs,
        calendar: Calendar,
        say: Callable[[str], object] = log.info,
        settle: float = 0,
    ) -> None:
        self.catalog, self.progress = catalog, Progress()
        self.schedule = schedule_of(settings, calendar, catalog)
        # The coordinator's state, once it holds the federation.
        self.state: CoordinatorState | None = None
        # When the next scheduled run begins, on the wall clock.
        self.next_run: float | None = None
        self._settings, self._runs, self._calendar = settings, runs, calendar
        self._say, self._settle = say, settle
        self._live: LiveVersion | None = None
        self._retry_at, self._retry_pause = -math.inf, _FIRST_RETRY
        self._strategy, self._groups = runs.carried()
        try:
            self._load_live(catalog)
        except InputError as error:
            raise InputError(f"{error}; restore it, or put another version live with `models`") from None

    @property
    def budget_spent(self) -> bool:
        """Whether one more round would pass the privacy budget."""
        settings = self._runs.settings
        if not (settings.epsilon and settings.delta and self.catalog.spent):
            return False
        return not PrivacyLedger(settings.epsilon, settings.delta, 1, self.catalog.spent).allows(0, 0)

    def take(self, request: Request) -> Commit:
        """Carry out a request at once, also in the middle of a run."""

        def check(changed: Catalog) -> None:
            if request.action == "train" and self.budget_spent:
                raise InputError("the privacy budget is spent: to train again, raise the service's --epsilon")
            self._load_live(changed)

        known = request.id in self.catalog.answers
        self.catalog = changes.answered(self.catalog, request, self._calendar.now(), check)
        if not known and (answer := self.catalog.answers[request.id]).taken:
            self._say(f"as asked, {answer.text}")
        return Commit(self.catalog, request)

    def plan(self, state: CoordinatorState) -> Steps[None]:
        self.state = state
        state.set_live(self._live)
        while True:
            state.rest()
            yield from self._prune()
            if not self.catalog.current:
                yield from self._idle(state)
                self.schedule.take(state.now)
                number = self._runs.free_number(self.catalog)
                yield self._commit(changes.begun(self.catalog, number, self._calendar.now()))
            yield ReadClock()
            self.progress, self.next_run = Progress(), None
            yield from self._run(state)

    def _idle(self, state: CoordinatorState) -> Steps[None]:
        if self.budget_spent:
            self._say("the privacy budget is spent, so training has stopped; the live version stays")
            yield Pause(state, math.inf, lambda: False)
        while not self.catalog.train_requested:
            left = self.schedule.left(state.now)
            if not self.catalog.versions_made:
                left = min(left, self._retry_at - state.now)
            if left <= 0:
                return
            self.next_run = self._calendar.now() + left if left < math.inf else None
            if self.schedule.state() != self.catalog.schedule:
                yield self._commit(self.catalog)
            yield Pause(state, min(left, _CLOCK_SECONDS), lambda: self.catalog.train_requested)

    def _run(self, state: CoordinatorState) -> Steps[None]:
        """Whatever goes wrong in a run is that run's failure, and not the service's."""
        try:
            inputs = self._runs.open(self.catalog, self._live)
        except Error as error:
            # A run that cannot be resumed has not had its turn, so a new one takes its place.
            yield from self._fail(state, error, again=self._runs.was_begun(self._current.run))
            return
        try:
            with closing(self._make_version(state, inputs)) as steps:
                version = yield from self._watch(steps, inputs)
            live = self._runs.load(version) if version.promoted else None
        except Exception as error:
            log.debug("the run failed", exc_info=True)
            known = error if isinstance(error, Error) else RunError(f"{type(error).__name__}: {error}")
            yield from self._fail(state, known, again=False)
            return
        yield Carried(self._strategy.state(), self._groups)
        yield RunOver()
        yield self._commit(changes.finished(self.catalog, version, self.progress.clients))
        if live:
            self._set_live(live)
        yield ReadClock()  # The log says only what is on disk.
        outcome = "is live" if live else "is not put live"
        self._say(f"version {version.version} {outcome}: {version.reason}")

    def _make_version(self, state: CoordinatorState, inputs: RunInputs) -> Steps[Version]:
        settings, progress, run = state.settings, self.progress, self._current.run
        yield Summary(self.catalog.spent)
        if inputs.saved:
            self._say(f"run {run} goes on after round {inputs.saved.record.round}")
            progress.latest = inputs.saved.record
            progress.clients.update(*(record.contributors for record in inputs.history))
        else:
            yield from self._await_clients(state)
        progress.stage = "training"
        inputs = replace(
            inputs,
            compared=bool(self._live),
            groups=self._groups,
            rounds_drawn=(run - 1) * settings.rounds,
            planned_rounds=self._settings.epsilon_runs * settings.rounds,
        )
        loop = TrainingLoop(state, self._strategy, inputs)
        try:
            yield from loop.run()
        finally:
            self._groups = loop.policy.groups.state()
        progress.stage = "comparing"
        progress.clients.update(state.roster.ready)
        yield ReadClock()
        digest = self._runs.hash_of(run)
        verdict = yield from self._compare(state, loop, digest)
        return Version(
            version=self.catalog.versions_made + 1,
            run=run,
            started=self._current.started,
            finished=self._calendar.now(),
            rounds=loop.round,
            clients=len(progress.clients),
            hash=digest,
            started_from=self._current.started_from,
            epsilon=self.catalog.spent.get("epsilon"),
            **asdict(verdict),
        )

    def _await_clients(self, state: CoordinatorState) -> Steps[None]:
        run, usual, timeout = self._current.run, self.catalog.absences, self._runs.settings.start_timeout
        if not timeout:
            timeout = max(self.schedule.left(state.now), _SHORTEST_TIMEOUT) if usual else math.inf
        wait = self._settings.wait if usual else min(self._settings.wait, self._settle)
        waiting = AwaitUsual(state, usual or None, wait, timeout)
        if not waiting.done:
            lacking = f", and for {', '.join(waiting.absent):.300}" if waiting.absent else ""
            log.info("run %d waits for %s%s", run, plural(state.settings.min_clients or 1, "client"), lacking)
        yield waiting
        without = f" without {', '.join(waiting.absent):.300}" if waiting.absent else ""
        self._say(f"run {run} begins{without}")
        # Its data is read only now, so the run also stands for the times that passed while it waited.
        self.schedule.take(state.now)
        yield self._commit(self.catalog)

    def _compare(self, state: CoordinatorState, loop: TrainingLoop, digest: str) -> Steps[Verdict]:
        """The verdict is against the version that is live on return, since nothing waits after it."""
        settings = state.settings
        if not self._live:
            return judge_first(settings, loop.scores)
        try:
            comparison = yield from loop.compare()
        except Error as error:
            return Verdict(False, f"the comparison with version {self.catalog.live} failed: {error}")
        if comparison.live is None:
            return judge_first(settings, comparison.candidate)
        live = self.catalog.version(self.catalog.live)
        assert live
        return judge(settings, comparison.candidate, comparison.live, live.version, same=live.hash == digest)

    def _watch(self, steps: Steps[T], inputs: RunInputs) -> Steps[T]:
        """Pass a run's steps on, each after what the catalog has to know of it. A failed write ends them."""
        error: Error | None = None
        while True:
            try:
                step = steps.throw(error) if error else next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            yield from self._note(step, inputs)
            try:
                error = None
                yield step
            except Error as thrown:
                error = thrown
            if unwritten := self._runs.write_error:
                raise unwritten

    def _note(self, step: object, inputs: RunInputs) -> Iterator[Entry]:
        match step:
            case Summary({"privacy": _} as spent) if spent != self.catalog.spent:
                # The budget is the service's, so it must not depend on a run folder that may be lost.
                yield self._commit(self.catalog.changed(spent=dict(spent)))
            case Checkpoint(record=Record(round=1)):
                origin = inputs.init.version if isinstance(inputs.init, WarmStart) else None
                current = self._current.model_copy(update={"started_from": origin})
                yield self._commit(self.catalog.changed(current=current))
            case Record():
                self.progress.latest = step
                self.progress.clients.update(step.contributors)

    def _fail(self, state: CoordinatorState, error: Error, *, again: bool) -> Steps[None]:
        current, now = self._current, self._calendar.now()
        failure = Failure(run=current.run, started=current.started, finished=now, reason=f"{error!s:.1000}")
        catalog = changes.failed(self.catalog, failure)
        yield RunOver(error)
        yield self._commit(catalog.changed(train_requested=again or catalog.train_requested))
        yield ReadClock()
        self._say(f"run {current.run} failed: {failure.reason}")
        self._retry_at = state.now + self._retry_pause
        self._retry_pause = min(2 * self._retry_pause, _LAST_RETRY)

    def _prune(self) -> Iterator[Entry]:
        for run in changes.prunable(self.catalog, self._settings.keep_runs):
            yield Pruned(run.model_copy(update={"pruned": True}))
            yield self._commit(changes.without(self.catalog, run))

    @property
    def _current(self) -> Current:
        assert self.catalog.current
        return self.catalog.current

    def _commit(self, catalog: Catalog) -> Commit:
        self.catalog = catalog.changed(schedule=self.schedule.state())
        return Commit(self.catalog)

    def _load_live(self, catalog: Catalog) -> None:
        version = catalog.version(catalog.live)
        if version and not (self._live and self._live.number == version.version):
            self._set_live(self._runs.load(version))

    def _set_live(self, live: LiveVersion) -> None:
        self._live = live
        if self.state:
            self.state.set_live(live)
