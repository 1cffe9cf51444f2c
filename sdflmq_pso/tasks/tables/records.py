"""The cells of JSON Lines and Parquet files, as the text that a clean CSV would hold."""

import json
from pathlib import Path

import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.sources import reading
from sdflmq_pso.tasks.tables.workbook import as_text

JSON = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
PARQUET = (".parquet", ".pq")


def from_json(path: Path, lines: list[str]) -> pd.DataFrame:
    """A row for each line, under its number. Nested keys are joined with dots."""
    objects = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                objects[number] = {**json.loads(line)}
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{path}, line {number} is not one JSON object") from None
    return pd.json_normalize(list(objects.values())).set_axis(list(objects))


def from_parquet(path: Path) -> pd.DataFrame:
    """Rows count from 1. An index with a name, such as the time, is a column."""
    try:
        with reading(path), path.open("rb") as stream:
            rows = pd.read_parquet(stream)
        rows = rows.reset_index(drop=not any(rows.index.names), allow_duplicates=True)
    except ImportError:
        raise InputError(f"{path} needs pyarrow: pip install 'sdflmq-pso[tables]'") from None
    except (ValueError, NotImplementedError) as error:
        raise DataError(f"{path} is not a readable Parquet file", f": {error}") from None
    # Widened as it is, a float32's 0.1 would become 0.10000000149.
    short = rows.select_dtypes("float32").columns
    return rows.astype(dict.fromkeys(short, str)).astype(dict.fromkeys(short, float)).set_axis(rows.index + 1)


def cells(rows: pd.DataFrame, decimal: str | None) -> dict[int, list[str]]:
    values = rows.astype(object).where(rows.notna(), None).to_numpy()
    return {at: [as_text(cell, decimal) for cell in row] for at, row in zip(rows.index, values, strict=True)}
