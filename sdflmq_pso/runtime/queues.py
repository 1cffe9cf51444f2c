"""Waiting on a queue for hours, as the main thread of a service or of its client does."""

import queue
import threading
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_WAKE_SECONDS = 1.0


def next_of(items: "queue.SimpleQueue[T]") -> T:
    """A wait without a limit can sleep through a SIGTERM, whose handler runs only when this thread wakes."""
    if threading.current_thread() is not threading.main_thread():
        return items.get()  # It runs no handler, and a simulation has thousands of waiting threads.
    while True:
        with suppress(queue.Empty):
            return items.get(timeout=_WAKE_SECONDS)
