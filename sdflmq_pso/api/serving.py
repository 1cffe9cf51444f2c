"""Carries out a service from its settings: what the command and the Python function share."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS
from sdflmq_pso.api.preparing import (
    address_of,
    check_configure,
    draw,
    for_coordinator,
    function_of,
    strategy_of,
    take_hooks,
)
from sdflmq_pso.api.progress import Lines
from sdflmq_pso.api.protections import readers
from sdflmq_pso.api.resuming import Resolved, allowed_changes, check_hooks, stored_settings
from sdflmq_pso.api.serve_settings import resolve_service
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.report import trackers
from sdflmq_pso.runtime.coordination import BaseCoordination
from sdflmq_pso.runtime.queued_driver import BeatingMachine
from sdflmq_pso.service.loop import ServiceLoop
from sdflmq_pso.service.machine import ServiceMachine
from sdflmq_pso.service.observer import Observer
from sdflmq_pso.service.runs import Recipe, Runs
from sdflmq_pso.service.schedule import Calendar
from sdflmq_pso.store.audit import Stored
from sdflmq_pso.store.catalog import Catalog
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.initial import InitialModel
from sdflmq_pso.store.records import Entry, Record
from sdflmq_pso.store.requests import read_requests
from sdflmq_pso.store.service_folder import Commit, Pruned, RunOver, ServiceFolder
from sdflmq_pso.store.service_reading import read_history
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 0.2
# Without `min_clients`, a first run waits this long for clients that start together with the first one.
_SETTLE_SECONDS = 5.0
# Clients that are there get at least this long to read their data and build their model.
_PREPARE_SECONDS = 600.0


@dataclass(frozen=True)
class _News:
    """A round of `run` has ended, or without a `record` the run itself."""

    run: RunFolder
    record: Record | None = None


class _Coordination(BaseCoordination[ServiceFolder, _News]):
    """With `holds_models`, each round's model is held until its news has been heard."""

    def __init__(
        self,
        config: CoordinatorConfig,
        folder: ServiceFolder,
        loop: ServiceLoop,
        observer: Observer,
        holds_models: bool,
    ) -> None:
        super().__init__(config, folder, loop.plan)
        self._loop, self._observer, self._holds_models = loop, observer, holds_models

    def _machine(self, address: Address) -> BeatingMachine:
        return ServiceMachine(super()._machine(address), self._loop)

    def _store(self, entry: Entry) -> _News | None:
        if run := self.folder.run:
            run.held.wanted = self._holds_models
        self.folder.write(entry)
        match entry:
            case Pruned():
                self._observer.remember(entry.run)
            case Record() if run and not self.folder.run_error:
                return _News(run, entry)
            case RunOver() if run and run.exists:
                draw(run.path)  # Before the commit, so that every version has its report.
                return _News(run)
        return None


class Service:
    """Bad settings are refused when this is made. `carry_out` may be called once, on any thread."""

    def __init__(self, config: Path | str | None, arguments: dict[str, Any]) -> None:
        arguments = dict(arguments)
        self._hooks = take_hooks(arguments)
        settings = self.settings = resolve_service(config, arguments)
        check_configure(settings, self._hooks)
        fewest = settings.min_clients or (FEWEST_CLIENTS if settings.masked else 1)
        self._each_run = settings.of_each_run().model_copy(update={"min_clients": fewest})
        self._for_coordinator = for_coordinator(self._each_run, self._hooks, fewest)
        self._address = address_of(settings, str(settings.broker))
        self._strategy = partial(strategy_of, settings, settings.rounds)
        self._strategy()
        for name in settings.trackers:
            trackers.require(name)
        self._lines = Lines(self._each_run)
        # `quiet` leaves out the rounds' lines, and the log still has each run's outcome.
        self._say: Callable[[str], object] = log.info if settings.quiet else self._lines.say
        self._tracking: list[trackers.Tracker] = []

    def carry_out(self, on_round: Callable[[Record], object] | None = None) -> None:
        """Return when an operator stops the service."""
        settings, on_round = self.settings, function_of("on_round", on_round)
        assert settings.out
        with ExitStack() as stack:
            folder = stack.enter_context(closing(ServiceFolder(settings.out.absolute())))
            catalog = folder.open()
            self._check(catalog, folder.path)
            catalog = catalog.changed(starts=catalog.starts + 1, masked=settings.masked)
            loop = self._loop(folder, catalog)
            observer = Observer(loop, self._each_run, settings.federation, time.time)
            observer.recall(*read_history(folder.path, catalog))
            stack.enter_context(self._showing(observer))
            folder.write(Commit(catalog))
            coordination = _Coordination(self._config(catalog), folder, loop, observer, bool(on_round))
            stack.enter_context(_passing_requests(folder.path, coordination))
            stack.callback(self._end_tracking)
            self._introduce(catalog)
            coordination.run(self._address, partial(self._hear, on_round))

    def _check(self, catalog: Catalog, path: Path) -> None:
        settings = self.settings
        if catalog.spent and (not settings.epsilon or settings.delta != catalog.spent.get("delta")):
            raise InputError(
                f"the service in {path} has spent epsilon {catalog.spent.get('epsilon', 0):.3g} of a budget "
                f"that holds for its life: give it --epsilon again, with --delta {catalog.spent.get('delta')}"
            )
        if catalog.masked and not (
            settings.masked or "mask" in {*settings.unset, *settings.model_fields_set}
        ):
            raise InputError(
                f"the service in {path} has masked its updates: give it --mask again, or --unset mask"
            )
        if settings.init and not catalog.live:
            InitialModel(settings.init)

    def _loop(self, folder: ServiceFolder, catalog: Catalog) -> ServiceLoop:
        settings = self.settings
        recipe = Recipe(
            self._for_coordinator,
            self._each_run.stored(),
            self._strategy,
            self._hooks,
            settings.init,
            self._reopen,
        )
        settle = 0 if settings.min_clients else _SETTLE_SECONDS
        return ServiceLoop(catalog, settings, Runs(folder, recipe), Calendar(time.time), self._say, settle)

    def _reopen(self, run: RunFolder) -> Stored:
        """The service may have been started with other settings than its unfinished run has."""
        settings = self._each_run
        changes = allowed_changes(run.path, stored_settings(Settings, run.path), settings)
        check_hooks(settings, run.path, self._hooks.names)
        stored = run.reopen()
        Resolved(settings, changes).note(run.summary, stored.round)
        return stored

    def _config(self, catalog: Catalog) -> CoordinatorConfig:
        settings = self._for_coordinator
        timeout = settings.start_timeout or max(settings.round_timeout, _PREPARE_SECONDS)
        return CoordinatorConfig(
            settings.model_copy(update={"start_timeout": timeout}),
            Topics(settings.federation),
            catalog.id,
            catalog.starts,
            secrets.token_hex(8),
            service=True,
        )

    def _showing(self, observer: Observer) -> AbstractContextManager[object]:
        if not self.settings.http:
            return nullcontext()
        from sdflmq_pso.service.http import serving

        return serving(self.settings.http, observer.snapshot)

    def _introduce(self, catalog: Catalog) -> None:
        settings = self.settings
        live = f"version {catalog.live} is live" if catalog.live else "no version is live yet"
        self._say(f"serving federation {settings.federation!r} at {settings.broker}; {live}")
        self._lines.say(f"who can read a client's update: {readers(settings)}")
        if settings.epsilon and not self._hooks.evaluate:
            log.warning(
                "under --epsilon clients release no figures, so versions cannot be compared: "
                "pass evaluate= to fl.serve, or put them live yourself with `models --promote`"
            )

    def _hear(self, on_round: Callable[[Record], object] | None, news: _News) -> None:
        run, record = news.run, news.record
        if not record:
            run.held.close()
            self._end_tracking()
            return
        self._lines.round(record)
        self._tracking = self._tracking or [
            trackers.Tracker(name, self._each_run.stored()) for name in self.settings.trackers
        ]
        for tracker in self._tracking:
            tracker.add(run.path, record)
        if on_round:
            with run.held.showing(run.path, record.round):
                on_round(record)

    def _end_tracking(self) -> None:
        while self._tracking:
            self._tracking.pop().close()


@contextmanager
def _passing_requests(folder: Path, coordination: _Coordination) -> Iterator[None]:
    """A request's file is removed with the commit of its answer, and one that comes twice counts once."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_REQUEST_SECONDS):
            for request in read_requests(folder):
                coordination.send(request)

    threading.Thread(target=watch, name="sdflmq-requests", daemon=True).start()
    try:
        yield
    finally:
        over.set()
