"""Writes and reads single files so that a crash leaves each one whole, and other users can read none."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Windows refuses to replace a file that a reader or a virus scanner has open, and to open one being replaced.
_PAUSES = [0.01 * 2**n for n in range(10)] if os.name == "nt" else []


def patiently(action: Callable[[], T]) -> T:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def partial_name(name: str) -> str:
    return f".{name}.partial"


def whole_lines(path: Path) -> list[bytes]:
    """What follows the last line end was torn by a crash, or is still being written."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def cut_torn_line(path: Path) -> None:
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def cut_last_line(path: Path) -> None:
    os.truncate(path, path.read_bytes().rfind(b"\n", 0, -1) + 1)


def append_line(path: Path, line: bytes) -> None:
    """A write that fails, as on a full disk, leaves no half line for the next one to follow."""
    size = path.stat().st_size if path.exists() else 0
    try:
        _write(path, "ab", line + b"\n")
    except OSError:
        os.truncate(path, size)
        raise


def replace_file(path: Path, content: bytes, writer: str = "", *, as_owner: bool = False) -> None:
    """Where several processes may replace one file at once, each names itself as its `writer`.

    With `as_owner`, a file that root writes belongs to the folder's owner, who could not read it otherwise.
    """
    partial = path.with_name(partial_name(writer or path.name))
    try:
        _write(partial, "wb", content)
        if as_owner and os.name == "posix" and os.geteuid() == 0:
            os.chown(partial, (folder := path.parent.stat()).st_uid, folder.st_gid, follow_symlinks=False)
        patiently(lambda: partial.replace(path))
    finally:
        partial.unlink(missing_ok=True)


def _is_lent(folder: Path) -> bool:
    """Whether another user has opened the folder to only our group, as a host's user does for a container.

    The folder itself then keeps strangers out, and its owner must be able to read what is in it.
    """
    own = folder.stat()
    ours = os.name != "posix" or own.st_uid == os.geteuid()
    return not ours and own.st_gid == os.getegid() and not own.st_mode & 0o007


def open_private(path: str | Path, flags: int) -> int:
    """An opener for `open`, whose new files are closed to other users whatever the umask."""
    return os.open(path, flags, 0o644 if _is_lent(Path(path).parent) else 0o600)


def make_private(folder: Path) -> None:
    """Close a folder and all in it to other users, as far as it is ours. Links are not followed."""
    for path in () if _is_lent(folder) else (folder, *folder.rglob("*")):
        with suppress(OSError):
            if path is folder or not path.is_symlink():
                path.chmod(path.stat().st_mode & 0o700)


def _write(path: Path, mode: str, content: bytes) -> None:
    with open(path, mode, opener=open_private) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def keep_only(folder: Path, pattern: str, *names: str) -> None:
    for path in folder.glob(pattern):
        if path.name not in names:
            # One that a reader has open on Windows goes with the next call.
            with suppress(PermissionError):
                path.unlink()
