"""A trained model applied to a table of new rows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.anomaly.watcher import NORMAL, Watchers
from sdflmq_pso.tasks.csv.answering import Answerer
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.models import model_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part, check, parts_of, rows_of
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.series import TIME_COLUMNS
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
    found = (_scores if agreed["kind"] == "anomaly" else _answers)(parts, weights, params, agreed)
    if isinstance(source, Path):
        return pd.concat([cells, found.reindex(cells.index)], axis=1)
    answers = found.reindex(pd.RangeIndex(1, len(source) + 1)).reset_index(drop=True)
    return pd.concat([source.reset_index(drop=True), answers], axis=1).set_axis(source.index)


def _answers(
    parts: list[Part], weights: Mapping[str, Array], params: CsvParams, agreed: Mapping[str, Any]
) -> pd.DataFrame:
    model = model_of(params, agreed)
    parts = [*map(Part.distinct, parts)] if model.lags else parts
    rows = rows_of(parts, model.columns)
    found = pd.DataFrame(Answerer(model, weights).answers(rows, np.arange(len(rows))), _lines(parts))
    if model.lags and not found.count().any():
        raise InputError(f"too few rows: a forecast needs {model.lags} times of one series, without a gap")
    return found


def _scores(
    parts: list[Part], weights: Mapping[str, Array], params: CsvParams, agreed: Mapping[str, Any]
) -> pd.DataFrame:
    for part in parts:
        part.distinct()  # which refuses mixed series
    found = Watchers(params, agreed, weights).answers(rows_of(parts, agreed["features"]))
    if np.isnan(found["score"]).all():
        normal = params.normal or NORMAL
        raise InputError(
            f"too few rows: each series' first {normal} are taken as normal (the param `normal`)"
        )
    return pd.DataFrame(found, _lines(parts))


def _lines(parts: list[Part]) -> Array:
    return np.concatenate([part.rows.index for part in parts])


def _opened(
    source: Path | pd.DataFrame, params: CsvParams, agreed: Mapping[str, Any]
) -> tuple[Table, Layout]:
    """The column `client` is needed for clients' own scales, and else tells series apart if it is there."""
    layout = Layout.to_answer(params, agreed)
    if "scales" not in agreed:
        layout = replace(layout, client=None)
    if agreed.get("topics") or agreed["kind"] == "anomaly":
        # No value is judged by later ones, as at a gateway, and a leap to 9999 is worth an alarm.
        layout = replace(layout, spelling=replace(layout.spelling, finds_markers=False))
    if agreed.get("topics"):
        layout = replace(layout, time=None, optional=tuple(own["name"] for own in agreed["features"]))
    table = read_table(source, layout.needed, layout.spelling, wanted=layout.optional)
    if layout.optional and not any(map(table.find, (*layout.numbers, *layout.texts))):
        raise InputError(f"{table.path} has none of the model's columns, such as {layout.optional[0]!r}")
    client = params.client
    if agreed.get("topics"):
        times = [name for name in (params.time, *TIME_COLUMNS) if name and table.has(name)]
        if not times:
            raise InputError(
                f"{table.path} has no column {params.time!r}: name the column of times in the param `time`"
            )
        layout, client = replace(layout, time=times[0]), client or "topic"
    if client and table.find(client) and agreed["kind"] in ("forecast", "anomaly"):
        layout = replace(layout, client=client)
    return table, layout
