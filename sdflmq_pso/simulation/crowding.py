"""Lets hundreds of clients, with three threads each, share one Python interpreter."""

import os
import sys

CROWD = 20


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
