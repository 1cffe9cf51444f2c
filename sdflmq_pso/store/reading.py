"""Reads a run folder, also one that is being written or was cut off."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import ml_dtypes  # noqa: F401  It lets NumPy, and so safetensors, read bfloat16.
import orjson
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.files import whole_lines
from sdflmq_pso.store.records import Checkpoint, Record
from sdflmq_pso.tensors.weights import Array, Weights

FORMAT = 1
SUMMARY, JOURNAL, MODEL = "summary.json", "rounds.jsonl", "model.safetensors"

Line = TypeVar("Line", bound=BaseModel)


def checkpoint_name(round: int | str) -> str:
    return f"checkpoint-{round}.safetensors"


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary = orjson.loads((folder / SUMMARY).read_bytes())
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
    lines = []
    for number, line in enumerate(whole_lines(path), 1):
        try:
            lines.append(kind.model_validate_json(line))
        except ValidationError as error:
            raise InputError(f"line {number} of {path} is damaged") from error
    return lines


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """The model names the checkpoint that belongs to it, so a crash between the two leaves a whole pair."""
    if not (folder / MODEL).exists():
        return None
    try:
        tensors, about = read_tensors(folder / MODEL)
        arrays, saved = read_tensors(folder / checkpoint_name(int(about["round"])))
        record = Record.model_validate_json(saved["record"])
        return Checkpoint(Weights.of(tensors), record, orjson.loads(saved["state"]), arrays)
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"the checkpoint in {folder} is damaged: {error!s:.200}".splitlines()[0]) from error


def read_model(folder: Path) -> dict[str, Array]:
    try:
        return read_tensors(folder / MODEL)[0]
    except (OSError, SafetensorError) as error:
        raise InputError(f"{folder / MODEL} is missing or damaged") from error


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    with safe_open(path, framework="np") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


if TYPE_CHECKING:
    from sdflmq_pso.store.trials import read_trials as read_trials
else:

    def __getattr__(name):
        if name not in ("read_trials",):
            raise AttributeError(name)
        from sdflmq_pso.store import trials

        return getattr(trials, name)
