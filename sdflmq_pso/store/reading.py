"""Reads a run folder, also one that is being written or was cut off."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar, overload

import orjson
from pydantic import BaseModel, ValidationError

from sdflmq_pso.errors import InputError
from sdflmq_pso.garbage import collector_paused
from sdflmq_pso.store.checkpoints import MODEL as MODEL
from sdflmq_pso.store.checkpoints import read_pair
from sdflmq_pso.store.files import partial_name, patiently, whole_lines
from sdflmq_pso.store.records import Checkpoint, Record
from sdflmq_pso.store.tensor_files import UNREADABLE
from sdflmq_pso.store.tensor_files import read_tensors as read_tensors
from sdflmq_pso.tensors.weights import Array

FORMAT = 1
SUMMARY, JOURNAL, REPORT, LOCK = "summary.json", "rounds.jsonl", "report.html", ".lock"

Line = TypeVar("Line", bound=BaseModel)


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary = orjson.loads(patiently((folder / SUMMARY).read_bytes))
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: {SUMMARY}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{folder / SUMMARY} is damaged: {error}") from error
    if not isinstance(summary, dict) or not isinstance(summary.get("format"), int):
        raise InputError(f"{folder / SUMMARY} is not the summary of a run")
    if summary["format"] > FORMAT:
        raise InputError(f"{folder} has format {summary['format']}: it needs a newer sdflmq-pso")
    if not (isinstance(summary.get("status"), str) and isinstance(summary.get("metrics"), dict)):
        raise InputError(f"{folder / SUMMARY} is damaged: it lacks its status or metrics")
    return summary


def read_rounds(folder: Path) -> list[Record]:
    return read_lines(folder / JOURNAL, Record)


@collector_paused()
def read_lines(path: Path, kind: type[Line]) -> list[Line]:
    return list(LazyLines.of(path, kind))


class LazyLines(Sequence[Line]):
    """A file's lines as they were when it was read. Each is parsed when asked for, and is not kept.

    A parsed round takes ten times the memory of its line, and a resumed run needs few of its earlier ones.
    """

    def __init__(self, path: Path, kind: type[Line], texts: Sequence[tuple[int, bytes]]) -> None:
        self._path, self._kind, self._texts = path, kind, texts

    @classmethod
    def of(cls, path: Path, kind: type[Line]) -> Self:
        try:
            return cls(path, kind, list(enumerate(whole_lines(path), 1)))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error

    def __len__(self) -> int:
        return len(self._texts)

    def __iter__(self) -> Iterator[Line]:
        return (self._parsed(*numbered) for numbered in self._texts)

    @overload
    def __getitem__(self, at: int) -> Line: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Line]: ...
    def __getitem__(self, at: int | slice) -> Line | Sequence[Line]:
        if isinstance(at, slice):
            return LazyLines(self._path, self._kind, self._texts[at])
        return self._parsed(*self._texts[at])

    def _parsed(self, number: int, text: bytes) -> Line:
        try:
            return self._kind.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"line {number} of {self._path} is damaged") from error


def read_checkpoint(folder: Path) -> Checkpoint | None:
    pair = read_pair(folder)
    return pair[0] if pair else None


def read_model(folder: Path, name: str = MODEL) -> dict[str, Array]:
    try:
        return read_tensors(folder / name)[0]
    except UNREADABLE as error:
        raise InputError(f"{folder / name} is missing or damaged") from error


def holds_false_start(folder: Path) -> bool:
    """Whether its run ended with nothing to keep: no round, no trial and no privacy spent."""
    try:
        summary, names = read_summary(folder), {path.name for path in folder.iterdir()}
        bare = names <= {SUMMARY, JOURNAL, REPORT, LOCK} and not (folder / JOURNAL).stat().st_size
        spent = summary["rounds"] or summary.get("trials") or summary.get("privacy", {}).get("sums")
    except (InputError, OSError, KeyError, AttributeError):
        return False
    return bare and not spent and summary["status"] in ("failed", "stopped")


def holds_run(folder: Path) -> bool:
    """Whether there is more than a kill during a run's first write could have left."""
    try:
        paths = [path for path in folder.iterdir() if path.name not in (LOCK, partial_name(SUMMARY))]
        return any(path.name != JOURNAL or path.stat().st_size for path in paths)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"cannot use {folder} as a run folder: {error.strerror}") from error
