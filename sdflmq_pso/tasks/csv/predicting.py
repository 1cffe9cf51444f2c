"""A trained model applied to a table of new rows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.answering import Answerer
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.models import model_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part, check, parts_of, rows_of
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.series import TIME_FIELDS
from sdflmq_pso.tasks.tables.files import parsed, read_table
from sdflmq_pso.tasks.tables.table import Table


def predict(
    source: Path | pd.DataFrame, weights: Mapping[str, Array], params: CsvParams, agreed: Mapping[str, Any]
) -> pd.DataFrame:
    """The table's rows with the answers added. A row that was skipped as bad has none."""
    table, layout = _opened(source, params, agreed)
    parts, _ = parsed(table, lambda table: parts_of(table, layout))
    check(parts, params, agreed)
    cells = table.cells
    del table  # and the numbers that it keeps
    model = model_of(params, agreed)
    parts = [*map(Part.distinct, parts)] if model.lags else parts
    rows = rows_of(parts, model.columns)
    lines = np.concatenate([part.rows.index for part in parts])
    found = pd.DataFrame(Answerer(model, weights).answers(rows, np.arange(len(rows))), lines)
    if found.isna().all(axis=None):
        raise InputError(
            f"the table has too few rows: a forecast needs {model.lags} times of one series, without a gap"
        )
    if isinstance(source, Path):
        return pd.concat([cells, found.reindex(cells.index)], axis=1)
    answers = found.reindex(pd.RangeIndex(1, len(source) + 1)).reset_index(drop=True)
    return pd.concat([source.reset_index(drop=True), answers], axis=1).set_axis(source.index)


def _opened(
    source: Path | pd.DataFrame, params: CsvParams, agreed: Mapping[str, Any]
) -> tuple[Table, Layout]:
    """The column `client` is needed for clients' own scales, and else tells series apart if it is there."""
    layout = Layout.to_answer(params, agreed)
    if "scales" not in agreed:
        layout = replace(layout, client=None)
    if agreed.get("topics"):
        # As a gateway takes readings: any feature may be absent, and no value is judged by later ones.
        features = tuple(own["name"] for own in agreed["features"])
        spelling = replace(layout.spelling, finds_markers=False)
        layout = replace(layout, time=None, spelling=spelling, optional=features)
    table = read_table(source, layout.needed, layout.spelling, wanted=layout.optional)
    if layout.optional and not any(map(table.find, (*layout.numbers, *layout.texts))):
        raise InputError(f"{table.path} has none of the model's columns, such as {layout.optional[0]!r}")
    client = params.client
    if agreed.get("topics"):
        times = [name for name in (params.time, *TIME_FIELDS) if name and table.has(name)]
        if not times:
            raise InputError(f"{table.path} has no column {params.time!r} with each reading's time")
        layout, client = replace(layout, time=times[0]), client or "topic"
    if client and table.find(client) and agreed["kind"] == "forecast":
        layout = replace(layout, client=client)
    return table, layout
