"""Applying the model of a run folder to new rows."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.sources import reading

_SPELLING = ("decimal", "date_format", "missing")


def predict(run: Path, file: Path, spelling: Mapping[str, Any]) -> pd.DataFrame:
    """`spelling` replaces the run's params for reading tables, since new rows may be saved another way."""
    if others := [name for name in spelling if name not in _SPELLING]:
        raise InputError(f"the param {others[0]!r} is fixed by the run: predict takes {', '.join(_SPELLING)}")
    for name in ("summary.json", "model.safetensors"):
        if not (run / name).is_file():
            raise InputError(f"{run} has no {name}: give the folder of a run that has trained a round")
    try:
        with reading(run):
            summary = json.loads((run / "summary.json").read_bytes())
            weights = load((run / "model.safetensors").read_bytes())
    except (json.JSONDecodeError, SafetensorError) as error:
        raise InputError(f"the run folder {run} is damaged: {error}") from None
    if not isinstance(summary, dict) or not summary.get("task"):
        raise InputError(f"{run} trained a model of your own: load model.safetensors into it to predict")
    apply = getattr(get_task(summary["task"]), "predict", None)
    if apply is None:
        raise InputError(f"the task {summary['task']!r} cannot predict")
    if not all(isinstance(summary.get(name), dict) for name in ("params", "agreed")):
        raise InputError(f"the run folder {run} is damaged: summary.json lacks `params` or `agreed`")
    rows: pd.DataFrame = apply(file, weights, {**summary["params"], **spelling}, summary["agreed"])
    return rows
