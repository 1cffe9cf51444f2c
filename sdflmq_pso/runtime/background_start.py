"""The start of a client that has work to do without its broker, such as using a stored version."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol.events import End
from sdflmq_pso.runtime.driver import Driver
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection, outage_pause
from sdflmq_pso.transport.failures import DoubtfulError

log = logging.getLogger(__name__)


class BackgroundStart:
    """It takes a driver's place, and makes and starts drivers until one reaches the broker."""

    def __init__(self, address: Address, make: Callable[[], Driver], perform: Callable[[End], None]) -> None:
        self._address, self._make, self._perform = address, make, perform
        self._driver: Driver | None = None
        # The events from before the start, which each driver gets first.
        self._early: list[object] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        # Set when the broker has answered, or when there is no need to wait for that any more.
        self._news = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._keep_trying, name="sdflmq-connect", daemon=True).start()

    def dispatch(self, event: object) -> None:
        if self._driver:
            self._driver.dispatch(event)
        else:
            self._early.append(event)

    def close(self, error: Error | None = None) -> None:
        with self._lock:
            was_open = not self._closed.is_set()
            self._closed.set()
            self._news.set()
        if self._driver:
            self._driver.close(error)
        elif was_open:
            self._perform(End("failed" if error else "stopped", error))

    def _keep_trying(self) -> None:
        began, told = time.monotonic(), False
        while True:
            try:
                self._attempt()
                return
            except (RunError, DoubtfulError) as error:
                if not (told or self._closed.is_set()):
                    log.warning("%s; still trying", error)
                told = True
            except Exception as error:
                self.close(
                    error if isinstance(error, Error) else RunError(f"{type(error).__name__}: {error}")
                )
                return
            if self._closed.wait(outage_pause(time.monotonic() - began)):
                return
            self._await_broker()

    def _await_broker(self) -> None:
        """A start tries many times in a few seconds, but a connection in the background ever more rarely."""

        def note(*_: object) -> None:
            self._news.set()

        self._news.clear()
        with closing(Connection(self._address, [], on_message=note, on_state=note, on_error=note)) as probe:
            if not self._closed.is_set():
                probe.open_in_background()
                self._news.wait()

    def _attempt(self) -> None:
        if self._closed.is_set():
            return
        driver = self._make()
        with self._lock:
            if self._closed.is_set():
                return
            self._driver = driver
        for event in self._early:
            driver.dispatch(event)
        driver.start()
