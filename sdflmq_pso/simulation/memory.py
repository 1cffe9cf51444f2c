"""A federation without a broker. All state machines are in this process, and only the models are in workers.

A client's state machine sends its commands to the worker, and gets the results back. Results of work are
taken in the order in which the work was given, whoever is done first. So every sum adds the same numbers in
the same order, however many workers there are.
"""

import logging
import math
import queue
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Load, Loaded, Work, Worked
from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol.events import End, Quit
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime.client_driver import client_machine
from sdflmq_pso.runtime.driver import Running, StateMachine
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.simulation.bus import Bus, Party
from sdflmq_pso.tensors.weights import Weights

_CLIENTS_LOG = logging.getLogger("sdflmq_pso.client")


@dataclass(eq=False)
class Remote:
    """A client whose model is in a worker. `send` takes a command there, and a model to load first."""

    settings: ClientSettings
    send: Callable[[Weights | None, object], None]
    party: Party | None = None
    # The latest global model is loaded only when the client has something to do with it.
    unloaded: Weights | None = None
    # What the worker has said, while others' work is awaited first.
    results: deque[object] = field(default_factory=deque)


class MemoryNetwork:
    """Results wait at most `patience` seconds for those of earlier work. Any thread may call any method."""

    _bus: Bus

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="sdflmq-rounds", daemon=True)
        # The clients that have been given work: lately, and in order, each with the end of the wait for it.
        self._asked: list[Remote] = []
        self._working: OrderedDict[Remote, float] = OrderedDict()
        self._model: tuple[object, Weights] | None = None

    def host(self, coordinator: StateMachine, perform: Callable[[Any], None]) -> Running:
        self._bus = Bus(coordinator, perform)
        return self

    def start(self) -> None:
        self._thread.start()

    def dispatch(self, event: object) -> None:
        """An event for the coordinator."""
        self._tasks.put(partial(self._bus.give, self._bus.coordinator, event))

    def close(self, error: Error | None = None) -> None:
        self.dispatch(Quit(error))
        self._tasks.put(None)
        self._thread.join()

    def join(self, remote: Remote) -> None:
        self._tasks.put(partial(self._join, remote))

    def hear(self, remote: Remote, result: object) -> None:
        self._tasks.put(partial(self._hear, remote, result))

    def _serve(self) -> None:
        # The coordinator already tells what happens to each client.
        _CLIENTS_LOG.setLevel(logging.ERROR)
        try:
            while self._take_tasks():
                self._take_results()
                self._bus.tick()
                self._line_up()
        except BaseException as error:
            self._bus.coordinator.perform(End("failed", RunError(f"{type(error).__name__}: {error}")))
        finally:
            _CLIENTS_LOG.setLevel(logging.NOTSET)

    def _take_tasks(self) -> bool:
        """Wait for a task or a deadline, and do the tasks that there are. False when it is time to end."""
        self._settle()
        left = min(self._bus.deadline, next(iter(self._working.values()), math.inf)) - time.monotonic()
        try:
            tasks = [self._tasks.get(timeout=min(max(0, left), threading.TIMEOUT_MAX))]
        except queue.Empty:
            return True
        for task in tasks + [self._tasks.get() for _ in range(self._tasks.qsize())]:
            if not task:
                return False
            task()
            self._settle()
        return True

    def _take_results(self) -> None:
        while self._working:
            remote, until = next(iter(self._working.items()))
            if not remote.results and time.monotonic() < until:
                return
            del self._working[remote]
            self._pass_on(remote)
            self._settle()

    def _settle(self) -> None:
        self._bus.settle()
        self._line_up()

    def _line_up(self) -> None:
        for remote in sorted(self._asked, key=lambda remote: remote.settings.name):
            self._working[remote] = self._bus.now + self._patience
        self._asked.clear()

    def _join(self, remote: Remote) -> None:
        settings = remote.settings
        try:
            machine = client_machine(settings, Topics(settings.federation, settings.site))
        except Error as error:
            remote.send(None, End("failed", error))
            return
        remote.party = Party(machine, partial(self._command, remote))
        self._bus.connect(remote.party)

    def _hear(self, remote: Remote, result: object) -> None:
        remote.results.append(result)
        if remote not in self._working:
            self._pass_on(remote)

    def _pass_on(self, remote: Remote) -> None:
        while remote.results and remote.party:
            self._bus.give(remote.party, remote.results.popleft())

    def _command(self, remote: Remote, command: object) -> None:
        assert remote.party
        match command:
            case Load(weights):
                remote.unloaded = self._common(weights)
                self._bus.give(remote.party, Loaded())
            case Work("sync"):
                self._bus.give(remote.party, Worked(Update()))
            case _:
                if isinstance(command, Work):
                    self._asked.append(remote)
                remote.send(remote.unloaded, command)
                remote.unloaded = None

    def _common(self, weights: Weights) -> Weights:
        """The one copy of a global model. The client's state machine is left with a view of it."""
        key = weights.schema.fingerprint, weights.digest()
        if not self._model or self._model[0] != key:
            self._model = key, Weights(weights.schema, dict(weights.pools))
        for pool, values in self._model[1].pools.items():
            weights.pools[pool] = values.view()
            weights.pools[pool].flags.writeable = False
        return self._model[1]
