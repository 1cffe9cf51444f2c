"""Emulates a slower processor."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paced(slowdown: float) -> Iterator[None]:
    """Make the computing inside the block take `slowdown` times as long, by sleeping after it."""
    began = time.thread_time() if slowdown > 1 else 0
    yield
    if slowdown > 1:
        time.sleep((slowdown - 1) * (time.thread_time() - began))
