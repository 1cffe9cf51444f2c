"""What every command does around its work: output, signals, and errors as one line and a status."""

import errno
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from sdflmq_pso.errors import Error, InputError, RunError

INTERRUPTED = 130
# A closed pipe, the same on Windows, a closed terminal and a closed descriptor.
_GONE = (errno.EPIPE, errno.EINVAL, errno.EIO, errno.EBADF)


def write(line: object, to: Literal["stdout", "stderr"] = "stdout") -> None:
    """Print a line. A reader or a terminal that has gone is no reason to fail."""
    # A progress bar replaces the streams while it is shown, so each line looks its own up.
    if not (stream := getattr(sys, to)) or stream.closed:
        return
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        # Python would try the buffered text again at exit, and change the exit status.
        with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        if to == "stdout" and error.errno not in _GONE:
            raise RunError(f"cannot write the output: {error.strerror}") from None


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write(self.format(record), "stderr")


@contextmanager
def command() -> Iterator[None]:
    # If a standard stream is closed, the next socket or pipe would take its number, also in child processes.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    handler = _Handler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("sdflmq_pso")
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if os.environ.get("SDFLMQ_DEBUG") else logging.INFO)
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        # A closing terminal sends SIGHUP twice, and the second must not cut the orderly stop short.
        if not received or number in (signal.SIGINT, signal.SIGTERM):
            received.append(number)
            raise KeyboardInterrupt

    # A shell starts background jobs with SIGINT ignored, and Python would leave it so.
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, interrupt)
    try:
        yield
    except Error as error:
        write(f"error: {error}", "stderr")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BaseException as error:
        # A library that is interrupted while it loads may raise any error in place of KeyboardInterrupt.
        if isinstance(error, KeyboardInterrupt) or (received and not isinstance(error, SystemExit)):
            sys.exit(INTERRUPTED)
        raise
    finally:
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
