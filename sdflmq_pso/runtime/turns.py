"""Users' clients that share a process compute in turns, each with its own global random state.

So `torch.manual_seed` means what it does in a process of one's own, and only one client holds activations.
"""

import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

# A holder that computes so little in so long a time is asleep, or waits for another client.
_IDLE_SECONDS, _WATCH_SECONDS = 0.003, 0.25


def _computed(thread: int) -> float:
    """A thread's CPU seconds, or its whole process's on a system that tells no more."""
    if hasattr(time, "pthread_getcpuclockid"):
        return time.clock_gettime(time.pthread_getcpuclockid(thread))
    return time.process_time()


class _Turn:
    def __init__(self) -> None:
        self._holder: int | None = None
        self._freed = threading.Condition()
        # Only the first in line watches the holder.
        self._line = threading.Lock()

    def take(self) -> None:
        with self._line, self._freed:
            while holder := self._holder:
                before = _computed(holder)
                self._freed.wait(_WATCH_SECONDS)
                if self._holder and _computed(holder) - before < _IDLE_SECONDS:
                    break
            self._holder = threading.get_ident()

    def give_up(self) -> None:
        with self._freed:
            if self._holder == threading.get_ident():
                self._holder = None
                self._freed.notify()


_turn = _Turn()
_thread = threading.local()


@contextmanager
def taking_turns() -> Iterator[None]:
    """Run a client's function: it has the turn, except while it is `waiting`."""
    _turn.take()
    _thread.takes_turns, _thread.prepare = True, []
    try:
        yield
    finally:
        _thread.takes_turns = False
        _turn.give_up()


def at_each_turn(prepare: Callable[[], None]) -> None:
    """Call `prepare` now, and whenever this thread has the turn again."""
    _thread.prepare = [prepare]
    prepare()


@contextmanager
def waiting() -> Iterator[None]:
    if not getattr(_thread, "takes_turns", False):
        yield
        return
    restorers = _random_states() + _thread.prepare
    _turn.give_up()
    try:
        yield
    finally:
        _turn.take()
        for restore in restorers:
            restore()


def _random_states() -> list[Callable[[], None]]:
    restorers: list[Callable[[], None]] = [partial(random.setstate, random.getstate())]
    for module, get, put in (
        ("numpy.random", "get_state", "set_state"),
        ("torch", "get_rng_state", "set_rng_state"),
    ):
        # Another client may be in the middle of importing it.
        if hasattr(loaded := sys.modules.get(module), get) and hasattr(loaded, put):
            restorers.append(partial(getattr(loaded, put), getattr(loaded, get)()))
    return restorers
