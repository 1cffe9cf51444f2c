"""The launcher for this machine: a few processes, each with many clients and their connections."""

import math
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sdflmq_pso.brokers.children import dismiss, spawn
from sdflmq_pso.simulation.crowding import usable_cores
from sdflmq_pso.simulation.launcher import ClientError, ClientFunction, OnEnd, Placing
from sdflmq_pso.simulation.shipping import Stored

# Each process pays about 300 MB for torch.
MAX_PROCESSES = 4
# A client has up to four descriptors, and many systems allow a process 1,024.
MAX_CLIENTS_A_PROCESS = 200
MAX_CLIENTS = 5_000


class ProcessLauncher:
    def __init__(self, function: ClientFunction | None = None) -> None:
        self._function = function

    @contextmanager
    def launch(self, placings: Sequence[Placing], on_end: OnEnd) -> Iterator[Callable[[], None]]:
        cores = len(usable_cores())
        # A user's clients may sleep or keep globals, so a few get a process each even on few cores.
        wanted = MAX_PROCESSES if self._function else min(cores, MAX_PROCESSES)
        count = max(min(wanted, len(placings)), math.ceil(len(placings) / MAX_CLIENTS_A_PROCESS))
        # With an arena for each thread, glibc would hold on to much of what the clients free.
        env = {"OMP_NUM_THREADS": str(max(1, cores // count)), "MALLOC_ARENA_MAX": "2"}
        processes = []
        with ExitStack() as stack:
            function = None
            if self._function:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sdflmq-client-"))
                function = Stored.write(self._function, Path(folder, "function"))
            for index in range(count):
                group = placings[index::count]
                work = (group, function, (index, count), [str(entry) for entry in sys.path], sys.argv)
                processes.append(process := spawn("sdflmq_pso.simulation.clients_process", work, env))
                stack.callback(dismiss, process)
                names = {placing.data.name for placing in group}
                threading.Thread(target=_watch, args=(process, names, on_end), daemon=True).start()
            yield lambda: _let_leave(processes)


def _let_leave(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        assert process.stdin
        with suppress(OSError):
            process.stdin.write(b"\n")
            process.stdin.flush()


def _watch(process: subprocess.Popen[bytes], names: set[str], on_end: OnEnd) -> None:
    assert process.stdout
    # A process that is killed may leave half a message.
    with process.stdout as news, suppress(EOFError, pickle.UnpicklingError):
        while True:
            match pickle.load(news):
                case ("printed", text):
                    # Through this process's own stream, since that is what a notebook shows.
                    with suppress(OSError, ValueError):
                        print(text, end="", flush=True)
                case ("ended", name, error):
                    names.remove(name)
                    on_end(name, error)
    status = process.wait()
    for name in sorted(names):
        on_end(name, ClientError(f"the process of {name} ended with status {status}"))
