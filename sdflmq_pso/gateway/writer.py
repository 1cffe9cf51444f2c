"""The thread that stores readings, many in one commit, and deletes those that are too old."""

import logging
import threading
import time
from collections.abc import Callable

from sdflmq_pso.errors import RunError
from sdflmq_pso.gateway.store import Reading, Store

log = logging.getLogger(__name__)

# Beyond this backlog the gateway stops reading its socket, and the broker does the queueing.
_MOST_WAITING_BYTES, _BYTES_OF_A_READING = 16 * 2**20, 1000
_TICK_SECONDS = 0.5
_PATIENCE_SECONDS = 5.0
# After this machine's clock has jumped, nothing expires until the clock has stayed there for so long.
_JUMP_SECONDS = 3600


class Writer:
    """`on_turn` is called after each commit, and twice a second."""

    def __init__(self, store: Store, keep: float, last_id: int, on_turn: Callable[[], None]) -> None:
        self._store, self._keep, self._on_turn = store, keep, on_turn
        # The id up to which all readings are on disk, and how many have got there since the start.
        self.stored, self.count = last_id, 0
        self.failure = ""
        self._readings: list[Reading] = []
        self._alarms: list[int] = []
        self._bytes = 0
        self._changed, self._closing = threading.Condition(), threading.Event()
        # The wall clock less the steady one, and when the two last agreed on that.
        self._offset, self._agreed = time.time() - time.monotonic(), time.monotonic()
        self._next_expiry = 0.0

    @property
    def horizon(self) -> int:
        """Readings that were heard before this time have expired."""
        return round((min(time.time(), self._offset + time.monotonic()) - self._keep) * 1e6)

    def put(self, reading: Reading, size: int) -> None:
        with self._changed:
            self._readings.append(reading)
            self._bytes += size + _BYTES_OF_A_READING
            self._changed.notify_all()

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._bytes < _MOST_WAITING_BYTES or self._closing.is_set())

    def mark(self, alarms: list[int]) -> None:
        with self._changed:
            self._alarms += alarms
            self._changed.notify_all()

    def wait_for(self, id: int) -> None:
        """Return once the readings up to this id are stored, or cannot be for now."""
        with self._changed:
            self._changed.wait_for(lambda: self.stored >= id or self.failure, _PATIENCE_SECONDS)

    def close(self) -> None:
        """`run` then stores what is waiting, and returns."""
        with self._changed:
            self._closing.set()
            self._changed.notify_all()

    def run(self) -> None:
        while True:
            with self._changed:
                if not (self._readings or self._alarms or self._closing.is_set()):
                    self._changed.wait(_TICK_SECONDS if self._next_expiry else 0)
                last = self._closing.is_set()
                readings, alarms, size = self._readings[:], self._alarms[:], self._bytes
            try:
                if readings or alarms:
                    self._store.add(readings, alarms)
                    self._done(readings, len(alarms), size)
                self._expire()
            except RunError as error:
                if not self.failure:
                    log.warning("%s; until that is mended, the broker must keep the readings", error)
                self.failure = str(error)
                self._closing.wait(_TICK_SECONDS)
            else:
                self.failure = ""
            self._on_turn()
            if last:
                return

    def _done(self, readings: list[Reading], alarms: int, size: int) -> None:
        with self._changed:
            del self._readings[: len(readings)], self._alarms[:alarms]
            self._bytes -= size
            self.stored = readings[-1].id if readings else self.stored
            self.count += len(readings)
            self._changed.notify_all()

    def _expire(self) -> None:
        if (now := time.monotonic()) >= self._next_expiry:
            self._follow_clock(now)
            self._next_expiry = 0.0 if self._store.expire(self.horizon) else now + 2 * _TICK_SECONDS

    def _follow_clock(self, now: float) -> None:
        """A clock that is years ahead for a moment must not expire the whole store."""
        offset = time.time() - now
        if abs(offset - self._offset) < _JUMP_SECONDS:
            self._offset, self._agreed = offset, now
        elif now - self._agreed > _JUMP_SECONDS:
            self._offset = offset
