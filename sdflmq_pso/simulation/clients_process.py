"""The child process that hosts local clients. It tells its parent what they print, and how each ends."""

import io
import logging
import os
import pickle
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from sdflmq_pso.brokers.children import allow_many_files, read_commands
from sdflmq_pso.simulation.crowding import make_room
from sdflmq_pso.simulation.launcher import LocalClient
from sdflmq_pso.simulation.shipping import Stored

_FUNCTION_FILE = "_SDFLMQ_FUNCTION_FILE"


class _Parent(io.RawIOBase):
    """The pipe to the parent, which also serves as the stream under `sys.stdout`."""

    def __init__(self) -> None:
        self._pipe, self._lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
        # What a library writes straight to the descriptor must not get between the messages.
        os.dup2(2, 1)

    def send(self, *news: object) -> None:
        with self._lock, suppress(OSError):
            pickle.dump(news, self._pipe)
            self._pipe.flush()

    def write(self, printed: Any) -> int:
        self.send("printed", str(printed, errors="replace"))
        return len(printed)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1


def _host(client: LocalClient, parent: _Parent) -> None:
    error = client.run()
    with suppress(ValueError):
        sys.stdout.flush()
    parent.send("ended", client.name, error)


def main() -> None:
    # The coordinator already tells what happens to each client.
    logging.getLogger("sdflmq_pso").setLevel(logging.ERROR)
    parent = _Parent()
    placings, function, place, path, argv = read_commands()
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(parent), encoding="utf-8", line_buffering=True)
    if function:
        sys.path[:], sys.argv[:] = path, argv
        os.environ[_FUNCTION_FILE] = str(function.path)
    else:
        sys.stdout = sys.stderr  # A task's own prints are no part of the command's output.
    allow_many_files()
    make_room(len(placings), *place)
    clients = [LocalClient(placing, function) for placing in placings]
    for client in clients:
        threading.Thread(target=_host, args=(client, parent), daemon=True).start()
    # Anything on standard input lets the clients leave, and its end is the end of this process.
    while os.read(0, 1024):
        for client in clients:
            client.dismiss()
    if function:
        shutil.rmtree(function.path.parent, ignore_errors=True)  # The parent may have been killed.
    os._exit(0)  # A thread may be inside torch, where the interpreter's own exit would abort.


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__" and _FUNCTION_FILE in os.environ:
    # A client has spawned a worker, as a DataLoader does. That needs the script's classes and functions too.
    globals().update(Stored(Path(os.environ[_FUNCTION_FILE])).load()[1])
