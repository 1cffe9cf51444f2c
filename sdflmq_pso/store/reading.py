"""Reads a run folder, also one that is being written or was cut off."""

from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.checkpoints import MODEL as MODEL
from sdflmq_pso.store.checkpoints import read_pair
from sdflmq_pso.store.files import partial_name, patiently, whole_lines
from sdflmq_pso.store.records import Checkpoint, Record
from sdflmq_pso.store.tensor_files import UNREADABLE
from sdflmq_pso.store.tensor_files import read_tensors as read_tensors
from sdflmq_pso.tensors.weights import Array

FORMAT = 1
SUMMARY, JOURNAL, LOCK = "summary.json", "rounds.jsonl", ".lock"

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


def read_lines(path: Path, kind: type[Line]) -> list[Line]:
    try:
        texts = whole_lines(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    lines = []
    for number, line in enumerate(texts, 1):
        try:
            lines.append(kind.model_validate_json(line))
        except ValidationError as error:
            raise InputError(f"line {number} of {path} is damaged") from error
    return lines


def read_checkpoint(folder: Path) -> Checkpoint | None:
    pair = read_pair(folder)
    return pair[0] if pair else None


def read_model(folder: Path, name: str = MODEL) -> dict[str, Array]:
    try:
        return read_tensors(folder / name)[0]
    except UNREADABLE as error:
        raise InputError(f"{folder / name} is missing or damaged") from error


def holds_run(folder: Path) -> bool:
    """Whether there is more than a kill during a run's first write could have left."""
    try:
        paths = [path for path in folder.iterdir() if path.name not in (LOCK, partial_name(SUMMARY))]
        return any(path.name != JOURNAL or path.stat().st_size for path in paths)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"cannot use {folder} as a run folder: {error.strerror}") from error
