"""What every command does around its work: log lines, signals, and errors as one line and a status."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sdflmq_pso.errors import Error, InputError


class _CurrentStderr(logging.Handler):
    """Looks the stream up for each line, since a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


@contextmanager
def command() -> Iterator[None]:
    handler = _CurrentStderr()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("sdflmq_pso")
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if os.environ.get("SDFLMQ_DEBUG") else logging.INFO)
    # A shell starts background jobs with SIGINT ignored, and Python would leave it so.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
