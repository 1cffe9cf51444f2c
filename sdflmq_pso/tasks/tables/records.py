"""The cells of JSON Lines, Parquet files and DataFrames, as the text that a clean CSV would hold."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.sources import reading
from sdflmq_pso.tasks.tables import columns
from sdflmq_pso.tasks.tables.workbook import as_text

JSON = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
PARQUET = (".parquet", ".pq")


def from_json(lines: list[str]) -> tuple[pd.DataFrame, list[int]]:
    """A row for each line, under its number, and the numbers of the lines that are not one object.

    Nested keys are joined with dots.
    """
    objects, broken = {}, []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                objects[number] = _flat({**json.loads(line)})
        except (ValueError, TypeError, RecursionError):
            broken.append(number)
    return pd.DataFrame(list(objects.values()), list(objects)), broken


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    for name in [name for name, value in fields.items() if isinstance(value, dict)]:
        fields |= {f"{name}.{inner}": value for inner, value in _flat(fields.pop(name)).items()}
    return fields


def from_parquet(path: Path) -> pd.DataFrame:
    try:
        with reading(path), path.open("rb") as stream:
            return numbered(pd.read_parquet(stream))
    except (ValueError, NotImplementedError) as error:
        raise DataError(f"{path} is not a readable Parquet file", f": {error}") from None


def numbered(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows count from 1. An index with a name, such as the time, is a column, unless one has that name."""
    named = [name for name in rows.index.names if name and name not in rows.columns]
    return (rows.reset_index(named) if named else rows).set_axis(pd.RangeIndex(1, len(rows) + 1))


def cells(rows: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    return columns.frame([_written(own, decimal) for _, own in rows.items()], rows.index)


def _written(values: "pd.Series[Any]", decimal: str | None) -> columns.Column:
    if isinstance(values.dtype, pd.StringDtype):
        text = pc.utf8_trim_whitespace(columns.arrow(values))
    elif values.dtype.kind in "iuf":
        numbers = pa.array(values)
        whole = values.dtype.kind == "f" and _whole(values.dropna().to_numpy(float))
        text = pc.cast(pc.cast(numbers, pa.int64()) if whole else numbers, columns.TEXT)
        text = pc.replace_substring(text, ".", ",") if decimal == "," else text
    elif values.dtype.kind == "M":
        text = columns.arrow(values.astype(str).mask(values.isna()))
    else:
        own = values.astype(object).where(values.notna(), None)
        text = pa.array([as_text(cell, decimal).encode(errors="replace") for cell in own], columns.TEXT)
    return pc.fill_null(text, "")


def _whole(values: np.ndarray[Any, Any]) -> bool:
    return bool((np.abs(values) < 2**53).all() and not (values % 1).any())
