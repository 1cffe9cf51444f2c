"""A federation's clients on this machine: a few processes, each with many clients and their connections."""

import math
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

import orjson

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.tasks import Seat
from sdflmq_pso.testbed.children import dismiss, spawn
from sdflmq_pso.testbed.crowding import usable_cores

# Each process pays about 300 MB for torch.
MAX_PROCESSES = 4
# paho waits with select(), which takes descriptors below 1,024 only, and a client has three.
MAX_CLIENTS_A_PROCESS = 250
MAX_CLIENTS = 5_000


@contextmanager
def local_clients(
    broker: str,
    federation: str,
    seats: Sequence[Seat],
    slowdowns: Mapping[str, float],
    on_end: Callable[[str, Error | None], None],
) -> Iterator[None]:
    """`on_end` is called, on some other thread, for each client that ends."""
    cores = len(usable_cores())
    count = max(min(cores, MAX_PROCESSES, len(seats)), math.ceil(len(seats) / MAX_CLIENTS_A_PROCESS))
    # With an arena for each thread, glibc would hold on to much of what the clients free.
    env = {"OMP_NUM_THREADS": str(max(1, cores // count)), "MALLOC_ARENA_MAX": "2"}
    with ExitStack() as stack:
        for index in range(count):
            group = seats[index::count]
            clients = [
                {
                    "name": seat.name,
                    "data": seat.data and str(seat.data),
                    "shard": seat.shard and asdict(seat.shard),
                    "slowdown": slowdowns.get(seat.name, 1.0),
                }
                for seat in group
            ]
            orders = {"broker": broker, "federation": federation, "clients": clients, "place": (index, count)}
            process = spawn("sdflmq_pso.testbed.clients_process", orders, env)
            stack.callback(dismiss, process)
            names = {seat.name for seat in group}
            threading.Thread(target=_watch, args=(process, names, on_end), daemon=True).start()
        yield


def _watch(
    process: subprocess.Popen[bytes], names: set[str], on_end: Callable[[str, Error | None], None]
) -> None:
    assert process.stdout
    with process.stdout as lines:
        for name, reason, bad_input in map(orjson.loads, lines):
            names.remove(name)
            on_end(name, (InputError if bad_input else RunError)(f"{name}: {reason}") if reason else None)
    status = process.wait()
    for name in sorted(names):
        on_end(name, RunError(f"the process of {name} ended with status {status}"))
