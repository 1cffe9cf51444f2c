"""Users' clients that share a process compute in turns, each with its own global random state.

So `torch.manual_seed` means what it does in a process of one's own, and only one client holds activations.
A client that blocks loses its turn, and takes it again before it executes another instruction.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sdflmq_pso.runtime.random_state import RandomState
from sdflmq_pso.runtime.threads import Onlooker

# The holder is looked at ever more rarely while it computes.
_SHORTEST_LOOK, _LONGEST_LOOK = 0.0001, 0.01
# While other threads compute, they may be working for the holder. It then keeps its turn for this long.
_HELPED_SECONDS = 0.25


class _Client:
    """Made on the client's own thread."""

    def __init__(self, seed: int | None) -> None:
        self.random, self.thread = RandomState(seed), Onlooker(lambda: _turn.regain(self))
        self.before_turn: Callable[[], None] = lambda: None
        self.after_turn: Callable[[], None] = lambda: None
        # True while it may be ousted, and from then until it asks for the turn again.
        self.computing = self.ousted = False
        self.granted = threading.Lock()
        self.granted.acquire()


class _Turn:
    def __init__(self) -> None:
        self._holder: _Client | None = None
        self._line: deque[_Client] = deque()
        self._watched = False
        # `regain` can interrupt a thread anywhere, also where it holds this.
        self._lock = threading.RLock()

    def take(self, client: _Client, *, first: bool = False) -> None:
        with self._lock:
            (self._line.appendleft if first else self._line.append)(client)
            if not self._holder:
                self._pass_on()
            elif not self._watched:
                self._watched = True
                threading.Thread(target=self._watch, name="sdflmq-turns", daemon=True).start()
        client.granted.acquire()
        client.random.restore()
        client.before_turn()
        client.computing = True

    def give_up(self, client: _Client) -> None:
        client.computing = False
        try:
            client.random.save()
            client.after_turn()
        finally:
            with self._lock:
                self._pass_on()

    def regain(self, client: _Client) -> None:
        with self._lock:
            ousted, client.ousted = client.ousted, False
        if ousted:
            # It goes first, or all who wait on a file would be in mid-step at once.
            self.take(client, first=True)

    def _pass_on(self) -> None:
        self._holder = self._line.popleft() if self._line else None
        if self._holder:
            self._holder.granted.release()

    def _watch(self) -> None:
        look, busy_at = _SHORTEST_LOOK, time.monotonic()
        while True:
            with self._lock:
                if not (self._line and (holder := self._holder)):
                    self._watched = False
                    return
            # The thread may have ended meanwhile, and its clock with it.
            with suppress(OSError):
                if not _rests(holder.thread.cpu_seconds, look):
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > _HELPED_SECONDS or _rests(_others_cpu_seconds, look):
                    look = _SHORTEST_LOOK / 2 if self._oust(holder) else look
            look = min(2 * look, _LONGEST_LOOK)

    def _oust(self, client: _Client) -> bool:
        with self._lock:
            # The thread cannot clear `computing` unnoticed once it is halted, so that is read again.
            if not (client.computing and client.thread.halt_if_blocked() and client.computing):
                return False
            client.computing, client.ousted = False, True
            client.random.save()
            self._pass_on()
            return True


def _rests(cpu_seconds: Callable[[], float], look: float) -> bool:
    began, before = time.monotonic(), cpu_seconds()
    time.sleep(look)
    return cpu_seconds() - before < (time.monotonic() - began) / 4


def _others_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()


_turn = _Turn()
_thread = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_turn=_Turn()))


@contextmanager
def taking_turns(seed: int | None = None) -> Iterator[None]:
    """Run a client's function, whose global random generators begin at `seed`."""
    _turn.take(client := _Client(seed))
    _thread.client = client
    try:
        yield
    finally:
        _thread.client = None
        _turn.give_up(client)


def around_each_turn(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Call `before` now and whenever this thread has the turn again, and `after` when it gives it up."""
    if client := getattr(_thread, "client", None):
        client.before_turn, client.after_turn = before, after
    before()


@contextmanager
def waiting() -> Iterator[None]:
    """Give up the turn for a wait that is known to come."""
    if not (client := getattr(_thread, "client", None)):
        yield
        return
    _turn.give_up(client)
    try:
        yield
    finally:
        _turn.take(client)


@contextmanager
def keeping() -> Iterator[None]:
    """Keep the turn even when blocked, so as not to wait for it with a lock that other threads need."""
    if not ((client := getattr(_thread, "client", None)) and client.computing):
        yield
        return
    client.computing = False
    try:
        yield
    finally:
        client.computing = True
