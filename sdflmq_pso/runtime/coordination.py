"""Runs a coordinator against a broker and a run folder."""

import queue
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from sdflmq_pso.coordinator.activity import Steps
from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.machine import Coordinator
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol.events import End, Quit
from sdflmq_pso.protocol.messages import Ending
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.runtime.driver import Running
from sdflmq_pso.runtime.probe import largest_chunk
from sdflmq_pso.runtime.queued_driver import BeatingMachine, QueuedDriver
from sdflmq_pso.runtime.queues import next_of
from sdflmq_pso.security.seal.key_files import Revocations, load_keys
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.records import Entry, Record
from sdflmq_pso.store.trials import Trial, TrialResult
from sdflmq_pso.transport.address import Address

# Puts a coordinator among clients that it reaches through memory. The function gets what it has to store.
Memory = Callable[[Coordinator, Callable[[Entry | End], None]], Running]


class _Closing(Protocol):
    def close(self, status: Ending, error: Error | None = None) -> None: ...


Folder = TypeVar("Folder", bound=_Closing)
News = TypeVar("News")


class BaseCoordination(ABC, Generic[Folder, News]):
    """`plan` makes the coordinator's steps. `run` may be called once."""

    def __init__(
        self, config: CoordinatorConfig, folder: Folder, plan: Callable[[CoordinatorState], Steps[None]]
    ) -> None:
        self._config, self.folder, self._plan = config, folder, plan
        self._news: queue.SimpleQueue[News | Quit | End] = queue.SimpleQueue()
        self._running: Running | None = None

    def stop(self, error: Error | None = None) -> None:
        """End the run as stopped, or as failed with `error`. Any thread may call this."""
        self._news.put(Quit(error))

    def send(self, event: object) -> bool:
        """Hand the state machine an event, from any thread. False if it has not started yet."""
        if running := self._running:
            running.dispatch(event)
        return bool(running)

    def run(self, network: Address | Memory, on_news: Callable[[News], None]) -> None:
        """Return when the run has finished or was stopped. `on_news` is called on this thread."""
        end = End("stopped")
        try:
            driver = self._driver(network)
            driver.start()
            self._running = driver
            try:
                end = self._follow(driver, on_news)
            except BaseException as caught:
                error = (
                    RunError(f"{type(caught).__name__}: {caught}") if isinstance(caught, Exception) else None
                )
                driver.dispatch(Quit(error))
                end = self._follow(driver, lambda _: None)
                raise
            finally:
                driver.close()
        finally:
            self.folder.close(end.status, end.error)
        if end.error:
            raise end.error

    def _driver(self, network: Address | Memory) -> Running:
        if isinstance(network, Address):
            return QueuedDriver(self._machine(network), network, self._perform, self._config.heartbeat)
        settings = self._config.settings
        if settings.codec == "auto":
            settings = settings.model_copy(update={"codec": "binary"})
        config = replace(self._config, settings=settings, timed=False)
        return network(self._coordinator(config), self._perform)

    def _machine(self, address: Address) -> BeatingMachine:
        keys = load_keys(address.credentials, COORDINATOR) if self._config.settings.seal else None
        chunk_bytes = largest_chunk(address, self._config.topics, secrets.token_hex(8))
        config = replace(self._config, chunk_bytes=chunk_bytes, few_messages=bool(address.publish_rate))
        if not (keys and address.credentials):
            return self._coordinator(config)
        from sdflmq_pso.security.seal.coordinator import SealedCoordinator, sealed_config

        machine = self._coordinator(sealed_config(config))
        return SealedCoordinator(machine, config, keys, Revocations(address.credentials))

    def _coordinator(self, config: CoordinatorConfig) -> Coordinator:
        state = CoordinatorState(config)
        return Coordinator(state, self._plan(state))

    def _follow(self, driver: Running, on_news: Callable[[News], None]) -> End:
        while not isinstance(news := next_of(self._news), End):
            if isinstance(news, Quit):
                driver.dispatch(news)
            else:
                on_news(news)
        return news

    def _perform(self, effect: Entry | End) -> None:
        if news := effect if isinstance(effect, End) else self._store(effect):
            self._news.put(news)

    @abstractmethod
    def _store(self, entry: Entry) -> News | None:
        """Write the entry. What this returns goes to `on_news`."""


class Coordination(BaseCoordination[RunFolder, Record | Trial]):
    """Of one run or search."""

    def _store(self, entry: Entry) -> Record | Trial | None:
        self.folder.write(entry)
        if isinstance(entry, TrialResult):
            return entry.trial
        return entry if isinstance(entry, Record) else None
