"""The launcher for this machine: a worker process for each core, each with many clients."""

import codecs
import math
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import CodeType

from sdflmq_pso.brokers.children import spawn
from sdflmq_pso.simulation import clients_process
from sdflmq_pso.simulation.crowding import usable_cores
from sdflmq_pso.simulation.forking import Forked, can_fork
from sdflmq_pso.simulation.launcher import ClientError, ClientFunction, Ends, OnEnd, Placing
from sdflmq_pso.simulation.memory import MemoryNetwork
from sdflmq_pso.simulation.shipping import Stored
from sdflmq_pso.simulation.switchboard import Switchboard

# A user's clients may keep globals, so this many get a process each even on fewer cores.
OWN_PROCESSES = 4
# On a broker a client has up to four descriptors, and many systems allow a process 1,024.
MAX_CONNECTIONS_A_PROCESS = 200
_END_SECONDS = 10

Process = Forked | subprocess.Popen[bytes]


class ProcessLauncher:
    """`modules` are imported here, once, if the workers can inherit them."""

    def __init__(
        self, function: ClientFunction | None = None, workers: int | None = None, modules: Sequence[str] = ()
    ) -> None:
        self._function, self._workers = function, workers
        code = getattr(getattr(function, "func", function), "__code__", None)
        self._modules = [*modules, *(["torch"] if code and _names_torch(code) else [])]

    @contextmanager
    def launch(
        self, placings: Sequence[Placing], on_end: OnEnd, network: MemoryNetwork | None = None
    ) -> Iterator[Callable[[], None]]:
        count, ends = self._count(placings), Ends(placings, on_end)
        # A sum's rounding depends on its threads, so their number must not depend on that of the workers.
        threads = max(1, len(usable_cores()) // len(placings))
        watchers: dict[threading.Thread, Process] = {}
        with ExitStack() as stack:
            function = None
            if self._function:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sdflmq-client-"))
                function = Stored.write(self._function, Path(folder, "function"), placings)
            start = self._starter()
            stack.callback(_await_ends, watchers)
            board = stack.enter_context(closing(Switchboard(count, ends, network)))
            try:
                for index, ticket in enumerate(board.tickets):
                    group, path = list(placings[index::count]), [str(entry) for entry in sys.path]
                    orders = (ticket, group, function, index, count, threads, path, sys.argv)
                    process = start(clients_process.Orders(*orders))
                    watch = partial(_watch, process, index, group, board, ends)
                    watchers[threading.Thread(target=watch, daemon=True)] = process
            finally:
                for watcher in watchers:
                    watcher.start()
            board.open()
            yield board.let_leave

    def _count(self, placings: Sequence[Placing]) -> int:
        clients, count = len(placings), len(usable_cores())
        if placings[0].broker:
            fewest = OWN_PROCESSES if self._function else 1
            count = max(count, fewest, math.ceil(clients / MAX_CONNECTIONS_A_PROCESS))
        elif self._function and clients <= OWN_PROCESSES:
            count = clients
        return min(clients, self._workers or count)

    def _starter(self) -> Callable[[clients_process.Orders], Process]:
        for module in self._modules if can_fork() else ():
            with suppress(Exception):  # The client that needs it will say what is wrong.
                import_module(module)
        if can_fork():
            return lambda orders: Forked(partial(clients_process.work, orders))
        return lambda orders: spawn(
            clients_process.__name__, orders, {"OMP_NUM_THREADS": str(orders.threads)}
        )


def _names_torch(code: CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return any(name.partition(".")[0] == "torch" for name in code.co_names) or any(map(_names_torch, inner))


def _watch(process: Process, index: int, group: Sequence[Placing], board: Switchboard, ends: Ends) -> None:
    printer = threading.Thread(target=_print, args=(process,), daemon=True)
    printer.start()
    status = process.wait()
    # A process that a client has started may outlive the worker, and keep its pipe and its line open.
    board.finish_hearing(index, 1)
    printer.join(1)
    for name in (placing.data.name for placing in group):
        ends.note(name, ClientError(f"the process of {name} ended with status {status}"))
    if isinstance(process, subprocess.Popen) and process.stdin:
        process.stdin.close()


def _print(process: Process) -> None:
    """Through this process's own stream, since that is what a notebook shows."""
    assert process.stdout
    with process.stdout as pipe:
        for text in codecs.iterdecode(iter(partial(os.read, pipe.fileno(), 2**16), b""), "utf-8", "replace"):
            with suppress(OSError, ValueError):
                print(text, end="", flush=True)


def _await_ends(watchers: dict[threading.Thread, Process]) -> None:
    for watcher, process in watchers.items():
        watcher.join(_END_SECONDS)
        if watcher.is_alive():
            process.kill()
            watcher.join()
