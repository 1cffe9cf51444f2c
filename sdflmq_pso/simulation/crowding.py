"""Lets hundreds of clients, each with threads of its own, share one Python interpreter."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

CROWD = 20
_M_ARENA_MAX = -8
# PR_FUTEX_HASH and PR_FUTEX_HASH_SET_SLOTS. An older kernel refuses them.
_SET_FUTEX_SLOTS = 78, 1


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def make_room(clients: int, process: int, processes: int) -> None:
    """Call this before the threads start, in the `process`-th of `processes` that host clients."""
    if clients < CROWD:
        return
    # Each thread that waits for the GIL wakes once an interval. At 200 clients the default 5 ms leaves
    # no time for anything else, and heartbeats stop.
    sys.setswitchinterval(clients / 4000)
    # Handing the GIL to a thread on another core costs more than the work between two handovers.
    if hasattr(os, "sched_setaffinity"):
        cores = usable_cores()
        os.sched_setaffinity(0, cores[process % len(cores) :: processes])


def limit_threads(threads: int) -> None:
    """Have torch and BLAS compute on so many threads, unless `OMP_NUM_THREADS` says how many."""
    from threadpoolctl import threadpool_limits

    given = os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    threads = max(1, int(given)) if given.isdecimal() else threads
    threadpool_limits(threads, user_api="blas")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    # With an arena for each thread, glibc would hold on to much of what the clients free.
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def widen_futex_table(clients: int) -> None:
    """Recent Linux sizes a process's table of waiting threads by its cores, which slows every lock."""
    if sys.platform == "linux" and clients >= CROWD:
        ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (*_SET_FUTEX_SLOTS, 2 << clients.bit_length(), 0, 0)))


def free_thread_buffers() -> None:
    """The MKL in torch keeps megabytes for each thread that has multiplied matrices, until it is told."""
    library = getattr(sys.modules.get("torch._C"), "__file__", None)
    if library and (free := _mkl_free(library)):
        free()


@cache
def _mkl_free(library: str) -> Callable[[], object] | None:
    return getattr(ctypes.PyDLL(library), "MKL_Thread_Free_Buffers", None)
