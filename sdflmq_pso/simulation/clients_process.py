"""The child process that is a worker. It is forked from the run's process, or started as this module."""

import io
import logging
import os
import shutil
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import module_from_spec
from pathlib import Path
from typing import NoReturn

from sdflmq_pso.brokers.children import allow_many_files, read_commands
from sdflmq_pso.simulation.channel import Channel, Ticket
from sdflmq_pso.simulation.crowding import limit_threads, make_room, widen_futex_table
from sdflmq_pso.simulation.launcher import Placing
from sdflmq_pso.simulation.shipping import Stored
from sdflmq_pso.simulation.worker import Worker

_FUNCTION_FILE = "_SDFLMQ_FUNCTION_FILE"
# What a forked worker has replaced. Freeing it could flush or close something of the parent's.
_inherited: list[object] = []


@dataclass(frozen=True)
class Orders:
    """For the `index`-th of `count` workers. Each of its clients computes on `threads` threads."""

    ticket: Ticket
    placings: list[Placing]
    function: Stored | None
    index: int
    count: int
    threads: int
    path: list[str]
    argv: list[str]


def work(orders: Orders) -> NoReturn:
    _inherited.extend((sys.stdout, sys.stderr, sys.modules["__main__"]))
    function = orders.function
    if function:
        sys.path[:], sys.argv[:] = orders.path, orders.argv
        os.environ[_FUNCTION_FILE] = str(function.path)
    else:
        os.dup2(2, 1)  # A task's own prints are no part of the command's output.
    sys.stdout, sys.stderr = _text_stream(1), _text_stream(2)
    # A process that a client spawns runs `__main__` again, and the user's script may have no guard.
    sys.modules["__main__"] = module_from_spec(__spec__)
    # The coordinator already tells what happens to each client.
    log = logging.getLogger("sdflmq_pso")
    log.handlers = []
    log.setLevel(logging.ERROR)
    allow_many_files()
    limit_threads(orders.threads)
    widen_futex_table(len(orders.placings))
    if orders.placings[0].broker:
        make_room(len(orders.placings), orders.index, orders.count)
    with suppress(OSError):  # The run may be over already.
        worker = Worker(Channel.dial(orders.ticket), orders.placings, function)
        threading.Thread(target=worker.run, daemon=True).start()
        worker.obey()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    if function:
        shutil.rmtree(function.path.parent, ignore_errors=True)  # The parent may have been killed.
    os._exit(0)  # A thread may be inside torch, where the interpreter's own exit would abort.


def _text_stream(descriptor: int) -> io.TextIOWrapper:
    return open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)


if __name__ == "__main__":
    work(read_commands())
elif __name__ == "__mp_main__" and _FUNCTION_FILE in os.environ:
    # A client has spawned a worker, as a DataLoader does. That needs the script's classes and functions too.
    globals().update(Stored(Path(os.environ[_FUNCTION_FILE])).load(0).defined)
