"""Whole columns at once, with Arrow: what is plainly written is read without a Python object for each cell.

Each function gives None for what is not plain, which the careful readers then take cell by cell.
"""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.tables.spelling import LARGEST

Column: TypeAlias = Any  # an Arrow array of text, without nulls
TEXT = pa.large_string()

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?P<zone>Z|[-+]\d\d:?\d\d)?)?")
_YEARS = np.datetime64("1600"), np.datetime64("2200")
_CLOCK = r"^(?P<day>[^:]+ )(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?$"


def frame(columns: Sequence[Column], lines: "list[int] | pd.Index[int]") -> pd.DataFrame:
    """A table's cells, by line and by the number of their column."""
    arrays = {at: pd.array(own, pd.StringDtype("pyarrow", np.nan)) for at, own in enumerate(columns)}
    return pd.DataFrame(arrays, pd.Index(lines, dtype="int64"), copy=False)


def arrow(cells: "pd.Series[str]") -> Column:
    return pa.array(cells, TEXT)


def matching(column: Column, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(column, pattern))


def split(body: bytes, separator: str, width: int, first: int) -> pd.DataFrame | None:
    """The cells of UTF-8 text from line `first` on, if each line is one row of `width` cells."""
    if b'"' in body and (f'{separator} "'.encode() in body or b'\n "' in body or b'  "' in body):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != body.count(b"\n") + (not body.endswith(b"\n")):
        return None
    columns = table.columns
    del table
    for at, column in enumerate(columns):
        columns[at] = pc.utf8_trim_whitespace(column)
    return frame(columns, pd.RangeIndex(first, first + len(columns[0])))


def floats(column: Column, mark: str, blanks: Sequence[str]) -> Array | None:
    """The numbers, with NaN for `blanks`, if every other cell is digits with at most one decimal `mark`."""
    if mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    blank = pc.is_in(column, pa.array(blanks, TEXT))
    count = pc.sum(blank).as_py() or 0
    try:
        values = np.asarray(pc.cast(pc.if_else(blank, None, column) if count else column, pa.float64()))
    except pa.ArrowInvalid:
        return None
    return values if (np.abs(values) <= LARGEST).sum() == len(values) - count else None


def iso_times(column: Column) -> Array | None:
    """In UTC, if all have zones."""
    if not (first := _ISO.fullmatch(column[0].as_py())):
        return None
    try:
        times = pc.cast(column, pa.timestamp("us", "UTC" if first["zone"] else None))
    except pa.ArrowInvalid:
        return None
    found = np.asarray(pc.cast(times, pa.int64())).astype("datetime64[us]")
    return found if _YEARS[0] <= found.min() and found.max() < _YEARS[1] else None


def days_and_clocks(column: Column) -> tuple["pd.Series[str]", Array] | None:
    """Each cell at its midnight, and its time of day, if all are a date, a space and a 24-hour clock."""
    if not re.fullmatch(_CLOCK, column[0].as_py()) or (parts := pc.extract_regex(column, _CLOCK)).null_count:
        return None
    seconds = np.zeros(len(column), np.int64)
    for name in ("hour", "minute", "second"):
        digits = pc.utf8_lpad(pc.struct_field(parts, name), 1, "0")
        seconds = 60 * seconds + np.asarray(pc.cast(digits, pa.int64()))
    days = frame([pc.struct_field(parts, "day")], pd.RangeIndex(len(column)))[0]
    return days + "00:00", seconds.astype("timedelta64[s]")
