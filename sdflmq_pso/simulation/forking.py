"""Starts a worker as a copy of this process, which has imported torch and the user's modules already."""

import gc
import os
import signal
import stat
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# Threads of the memory allocator in Arrow, and of Jupyter's sockets. Both mind a fork.
_HARMLESS = ("jemalloc", "ZMQbg")


def can_fork() -> bool:
    """False if a library has threads that a copy would lack and wait for, as CUDA, JAX and Polars do.

    Such threads have names of their own. Those of OpenMP and BLAS have none, and a copy makes new ones.
    """
    if sys.platform != "linux" or "jax" in sys.modules or "tensorflow" in sys.modules:
        return False
    names = {}
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            names[int(task.name)] = (task / "comm").read_text(errors="replace")
    own = {names.get(thread.native_id or 0) for thread in threading.enumerate()}
    return bool(names) and all(name in own or name.startswith(_HARMLESS) for name in names.values())


class Forked:
    """A copy of this process that calls `work` and ends. It is used as `children.spawn`'s process is."""

    def __init__(self, work: Callable[[], object]) -> None:
        reading, writing = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # `can_fork` has looked at the threads.
            self.pid = os.fork()
        if not self.pid:
            try:
                os.dup2(writing, 1)
                os.close(reading)
                os.close(writing)
                _part_from_parent()
                work()
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(writing)
        self.stdout = os.fdopen(reading, "rb")

    def wait(self) -> int:
        """Only one thread may call this."""
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # The program ignores SIGCHLD.
            return 0

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)


def _part_from_parent() -> None:
    # A collection would copy every page of the parent's objects, and run their finalisers.
    gc.freeze()
    # A session of its own keeps the terminal's Ctrl-C from the child, so the parent can end it in order.
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    _reopen(0, os.devnull)
    # Workers would move each other's place in a file that a module keeps open, as `np.load` does.
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            if stat.S_ISREG(link.stat().st_mode) and not link.lstat().st_mode & stat.S_IWUSR:
                place = os.lseek(descriptor := int(link.name), 0, os.SEEK_CUR)
                _reopen(descriptor, link)
                os.lseek(descriptor, place, os.SEEK_SET)


def _reopen(descriptor: int, path: Path | str) -> None:
    opened = os.open(path, os.O_RDONLY)
    if opened != descriptor:
        os.dup2(opened, descriptor, inheritable=descriptor == 0)
        os.close(opened)
