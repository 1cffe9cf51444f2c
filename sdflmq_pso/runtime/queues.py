"""Waiting on a queue for hours, as the main thread of a service or of its client does."""

import queue
import threading
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_WAKE_SECONDS = 1.0


def next_of(items: "queue.SimpleQueue[T]") -> T:
    """A wait without a limit can sleep through a SIGTERM, whose handler runs only when this thread wakes."""
    if threading.current_thread() is not threading.main_thread():
        return items.get()  # It runs no handler, and a simulation has thousands of waiting threads.
    while True:
        with suppress(queue.Empty):
            return items.get(timeout=_WAKE_SECONDS)


class Inbox(Generic[T]):
    """A queue with one reader."""

    def __init__(self) -> None:
        self._items: queue.SimpleQueue[T] = queue.SimpleQueue()
        self.put, self.empty = self._items.put, self._items.empty
        self._awaited = False

    @property
    def waking(self) -> bool:
        """Whether an item has woken the reader's thread, which has yet to run."""
        return self._awaited and not self.empty()

    def next(self) -> T:
        self._awaited = True
        try:
            return next_of(self._items)
        finally:
            self._awaited = False
