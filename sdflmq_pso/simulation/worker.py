"""A worker: it runs a group of clients, each on a thread, in a child process or in an executor's task."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import count
from typing import Any

from sdflmq_pso.client.commands import Load, Loaded
from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol.events import End, Quit
from sdflmq_pso.runtime import turns
from sdflmq_pso.runtime.client_driver import Connect, client_driver
from sdflmq_pso.runtime.driver import Running
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.simulation.channel import Channel
from sdflmq_pso.simulation.crowding import free_thread_buffers
from sdflmq_pso.simulation.launcher import ClientFunction, LocalClient, OnEnd, Placing

# Each thread that waits for the GIL wakes every 5 ms, and hundreds of them leave no time for anything else.
_MOST_WAKING, _PAUSE_SECONDS = 8, 0.0002


class Group:
    """A worker's clients. `on_end` is called on each one's own thread."""

    def __init__(
        self,
        placings: Sequence[Placing],
        function: ClientFunction | None,
        on_end: OnEnd,
        connect: Connect = client_driver,
    ) -> None:
        self._clients = {own.data.name: LocalClient(own, function, connect) for own in placings}
        self._woken: deque[LocalClient] = deque()
        self._on_end = on_end

    def run(self) -> None:
        """The first client runs on this thread, where an executor keeps its context. Returns when it ends."""
        first, *others = self._clients.values()
        for client in others:
            try:
                threading.Thread(target=self._run, args=(client,), name=client.name, daemon=True).start()
            except RuntimeError as error:
                self._on_end(client.name, RunError(f"{client.name} gets no thread ({error}): add workers"))
        self._run(first)

    def dismiss(self) -> None:
        for name, client in self._clients.items():
            client.dismiss()
            self.pace(name)

    def pace(self, name: str) -> None:
        """This client has been woken. Wait until those that were woken some way before it have run."""
        if client := self._clients.get(name):
            self._woken.append(client)
        if len(self._woken) > _MOST_WAKING:
            earlier = self._woken.popleft()
            while earlier.waking:
                time.sleep(_PAUSE_SECONDS)

    def _run(self, client: LocalClient) -> None:
        self._on_end(client.name, client.run())


class Worker:
    """A group on the run's own machine, at the end of a channel."""

    def __init__(
        self, channel: Channel, placings: Sequence[Placing], function: ClientFunction | None
    ) -> None:
        self._channel, self._group = channel, Group(placings, function, self._report, self._connect)
        self._proxies: dict[int, _Proxy] = {}
        self._numbers = count()
        self._decided, self._wanted = threading.Event(), False

    def run(self) -> None:
        """Start the clients, once all workers are there. Another thread has to `obey` meanwhile."""
        self._decided.wait()
        if self._wanted:
            self._group.run()

    def obey(self) -> None:
        """Carry out the run's orders, until it closes the channel."""
        with closing(self._channel):
            for order in self._channel:
                match order:
                    case ("model", weights):
                        load = Load(weights)
                    case ("command", number, loads, command):
                        self._proxies[number].perform([load, command] if loads else [command])
                        self._group.pace(self._proxies[number].name)
                    case ("go",):
                        self._wanted = True
                        self._decided.set()
                    case ("leave",) if self._wanted:
                        self._group.dismiss()
                    case ("leave",):
                        break
        self._decided.set()

    def dismiss(self) -> None:
        self._group.dismiss()

    def _report(self, name: str, error: Error | None) -> None:
        self._channel.send("ended", name, error)

    def _connect(self, settings: ClientSettings, perform: Callable[[Any], None]) -> Running:
        if settings.broker:
            return client_driver(settings, perform)
        number = next(self._numbers)
        proxy = self._proxies[number] = _Proxy(self._channel, number, settings, perform)
        return proxy


class _Proxy:
    """Stands for a client's state machine, which is in the run's own process."""

    def __init__(
        self, channel: Channel, number: int, settings: ClientSettings, perform: Callable[[Any], None]
    ) -> None:
        self._channel, self._number, self._settings, self._perform = channel, number, settings, perform
        self.name = settings.name
        self._ended, self._lock = False, threading.Lock()

    def start(self) -> None:
        self._channel.send("joined", self._number, self._settings)

    def dispatch(self, event: object) -> None:
        # The state machine took a model for loaded when it came.
        if not (self._ended or isinstance(event, Loaded)):
            self._channel.send("result", self._number, event)
            free_thread_buffers()

    def close(self, error: Error | None = None) -> None:
        self.dispatch(Quit(error))
        self.perform([End("failed" if error else "stopped", error)])

    def perform(self, commands: Sequence[object]) -> None:
        with turns.keeping(), self._lock:
            for command in () if self._ended else commands:
                self._ended = isinstance(command, End)
                self._perform(command)
