"""Applying the model of a run folder to new rows."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdflmq_pso.errors import InputError, require_extras
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.saved import load_model
from sdflmq_pso.tasks.tables.spelling import PARAMS

if TYPE_CHECKING:
    import pandas as pd


def predict(run: Path, table: "pd.DataFrame | Path | str", params: Mapping[str, Any] = {}) -> "pd.DataFrame":
    """The table's rows with the model's answers. Columns of plain numbers hold numbers."""
    rows = as_written(run, table, params)
    from sdflmq_pso.tasks.tables.output import with_numbers

    if isinstance(table, str | os.PathLike):
        return with_numbers(rows, keep=()).reset_index(drop=True)
    return with_numbers(rows, keep=table.columns)


def as_written(run: Path, table: "pd.DataFrame | Path | str", params: Mapping[str, Any]) -> "pd.DataFrame":
    """Like `predict`, but a file's cells stay the text that they are.

    `params` replace the run's params for reading tables, since new rows may be saved another way.
    """
    require_extras("predict", "tables")
    import pandas as pd

    if not isinstance(table, str | os.PathLike | pd.DataFrame):
        raise InputError(f"predict takes a pandas DataFrame or a path, got {type(table).__name__}")
    saved = load_model(run, "predict")
    taken = [*PARAMS, *(("time", "client") if saved.task == "csv" else ())]
    taken += ["normal", "lasting"] if saved.agreed.get("kind") == "anomaly" else []
    if others := [name for name in params if name not in taken]:
        raise InputError(f"the param {others[0]!r} is fixed by the run: predict takes {', '.join(taken)}")
    apply = getattr(get_task(saved.task), "predict", None)
    if apply is None:
        raise InputError(f"the task {saved.task!r} cannot predict")
    if isinstance(table, pd.DataFrame) and saved.task not in ("csv", "traffic"):
        raise InputError(f"the task {saved.task!r} predicts from files, not from a DataFrame")
    source = table if isinstance(table, pd.DataFrame) else Path(table).expanduser()
    # A service's leniency is for its nights, when nobody is there to correct a row.
    strict = {name: value for name, value in saved.params.items() if name != "bad_rows"}
    with saved.checked():
        rows: pd.DataFrame = apply(source, saved.weights, strict | dict(params), saved.agreed)
    return rows
