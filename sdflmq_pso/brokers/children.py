"""Child processes that cannot outlive their parent: each ends when its standard input does."""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_MANY_FILES = 65_536


def spawn(module: str, orders: Any, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
    # A session of its own keeps the terminal's Ctrl-C from the child, so the parent can end it in order.
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**(env or {}), **os.environ},
        start_new_session=True,
    )
    assert child.stdin
    pickle.dump(orders, child.stdin)
    child.stdin.flush()
    return child


def dismiss(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    with suppress(OSError):
        child.stdin.close()
    try:
        child.wait(10)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def read_commands() -> Any:
    """In the child: what `spawn` was given."""
    return pickle.load(sys.stdin.buffer)


def allow_many_files() -> None:
    """In the child: raise the limit on open files, often 1,024, as far as the system lets any process."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = _MANY_FILES if hard == resource.RLIM_INFINITY else min(hard, _MANY_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def wait_for_dismissal() -> None:
    """In the child: return when the parent has dismissed it, or has died."""
    while os.read(0, 1024):
        pass
