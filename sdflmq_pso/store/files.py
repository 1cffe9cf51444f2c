"""Writes and reads single files so that a crash at any point leaves each one whole."""

import os
from pathlib import Path


def whole_lines(path: Path) -> list[bytes]:
    """What follows the last line end was torn by a crash, or is still being written."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def cut_torn_line(path: Path) -> None:
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def append_line(path: Path, line: bytes) -> None:
    """A write that fails, as on a full disk, leaves no half line for the next one to follow."""
    size = path.stat().st_size if path.exists() else 0
    try:
        _write(path, "ab", line + b"\n")
    except OSError:
        os.truncate(path, size)
        raise


def replace_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        _write(partial, "wb", content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write(path: Path, mode: str, content: bytes) -> None:
    with path.open(mode) as file:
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
            path.unlink()
