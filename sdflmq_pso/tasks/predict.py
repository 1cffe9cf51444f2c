"""Applying the model of a run folder to new rows."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.saved import load_model
from sdflmq_pso.tasks.tables.spelling import PARAMS

if TYPE_CHECKING:
    import pandas as pd


def predict(run: Path, file: Path, spelling: Mapping[str, Any]) -> "pd.DataFrame":
    """`spelling` replaces the run's params for reading tables, since new rows may be saved another way."""
    if others := [name for name in spelling if name not in PARAMS]:
        raise InputError(f"the param {others[0]!r} is fixed by the run: predict takes {', '.join(PARAMS)}")
    saved = load_model(run, "predict")
    apply = getattr(get_task(saved.task), "predict", None)
    if apply is None:
        raise InputError(f"the task {saved.task!r} cannot predict")
    with saved.checked():
        rows: pd.DataFrame = apply(file, saved.weights, {**saved.params, **spelling}, saved.agreed)
    return rows


def without_formulas(rows: "pd.DataFrame") -> "pd.DataFrame":
    """The rows with an apostrophe before each cell or name that a spreadsheet would run."""
    from sdflmq_pso.tasks.tables.numbers import measure

    def as_text(cell: Any) -> Any:
        formula = isinstance(cell, str) and re.match(r"\s*([=@]|[-+]+[^-+])", cell) and not measure(cell)
        return f"'{cell}" if formula else cell

    safe: pd.DataFrame = rows.apply(
        lambda column: column.map(as_text) if column.dtype.kind == "O" else column
    )
    return safe.rename(columns=as_text)
