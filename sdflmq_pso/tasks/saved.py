"""The built-in model that a run folder holds."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import TaskModel
from sdflmq_pso.tasks.sources import reading
from sdflmq_pso.tasks.stored import upgraded


@dataclass(frozen=True)
class SavedModel(TaskModel):
    folder: Path

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Turn a key that the folder lacks into one line."""
        try:
            yield
        except KeyError as error:
            raise InputError(f"the run folder {self.folder} is damaged: it lacks {error}") from error


def load_model(run: Path, purpose: str) -> SavedModel:
    for name in ("summary.json", "model.safetensors"):
        if not (run / name).is_file():
            raise InputError(f"{run} has no {name}: give the folder of a run that has trained a round")
    try:
        with reading(run):
            summary = json.loads((run / "summary.json").read_bytes())
            weights = load((run / "model.safetensors").read_bytes())
    except (json.JSONDecodeError, UnicodeError, SafetensorError) as error:
        raise InputError(f"the run folder {run} is damaged: {error}") from None
    if not isinstance(summary, dict) or not summary.get("task"):
        raise InputError(f"{run} trained a model of your own: load model.safetensors into it to {purpose}")
    if not all(isinstance(summary.get(name), dict) for name in ("params", "agreed")):
        raise InputError(f"the run folder {run} is damaged: summary.json lacks `params` or `agreed`")
    saved = SavedModel(summary["task"], summary["params"], summary["agreed"], weights, run)
    with saved.checked():
        return replace(saved, agreed=upgraded(saved.task, saved.agreed))
