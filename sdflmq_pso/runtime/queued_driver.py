"""A driver for a machine whose steps can take long: a swarm's search, a checkpoint, a user's hook."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from sdflmq_pso.errors import Error
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.runtime.driver import Driver, StateMachine
from sdflmq_pso.transport.address import Address

# Credits keep far fewer on their way. Past this, the broker has to hold on to them.
MAX_QUEUED_EVENTS = 5000


class BeatingMachine(StateMachine, Protocol):
    def heartbeats(self) -> Sequence[Publish]: ...


class QueuedDriver(Driver):
    """The machine has a thread of its own, so the network's thread and the heartbeats never wait for it."""

    def __init__(
        self, machine: BeatingMachine, address: Address, perform: Callable[[Any], None], heartbeat: float
    ) -> None:
        super().__init__(machine, address, perform)
        self._coordinator, self._heartbeat = machine, heartbeat
        self._events: queue.Queue[object] = queue.Queue(MAX_QUEUED_EVENTS)
        # When the event under way was taken up.
        self._busy_since: float | None = None

    def start(self) -> None:
        # As in `Driver.start`, but for the copies of the model that each checkpoint makes.
        bytes(2**24)
        threading.Thread(target=self._work, name="sdflmq-rounds", daemon=True).start()
        try:
            super().start()
        except BaseException:
            self._events.put(None)
            raise
        threading.Thread(target=self._beat_meanwhile, name="sdflmq-heartbeat", daemon=True).start()

    def close(self, error: Error | None = None) -> None:
        try:
            super().close(error)
        finally:
            self._events.put(None)

    def _deliver(self, event: object) -> None:
        if not self._ended.is_set():
            self._events.put(event)

    def _beat_meanwhile(self) -> None:
        while not self._ended.wait(self._heartbeat):
            if (since := self._busy_since) is not None and time.monotonic() - since > self._heartbeat / 2:
                for heartbeat in self._coordinator.heartbeats():
                    self._publish(heartbeat)

    def _work(self) -> None:
        while (event := self._events.get()) is not None:
            self._busy_since = time.monotonic()
            self.dispatch(event)
            self._busy_since = None
