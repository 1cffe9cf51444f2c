"""The rows that `predict` gives, as CSV or as a DataFrame."""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sdflmq_pso.tasks.tables import columns
from sdflmq_pso.tasks.tables.numbers import measure

_ROWS_AT_ONCE = 1 << 16
_FORMULA = re.compile(r"\s*([=@]|[-+]+[^-+])")
_ORDINARY = r"^(?:[0-9A-Za-z][^\",\r\n]*|-[0-9]+(?:\.[0-9]+)?|)$"  # needs no quotes, and is no formula


def as_csv(rows: pd.DataFrame) -> Iterator[str]:
    """The header and the rows, in pieces of whole lines that lack their last line end."""
    yield ",".join(_cell(str(name)) for name in rows.columns)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        cells = [_cells(own) for _, own in rows.iloc[start : start + _ROWS_AT_ONCE].items()]
        yield _joined(pc.binary_join_element_wise(*cells, pa.scalar(",", columns.TEXT)), "\n")


def _joined(column: columns.Column, separator: str) -> str:
    whole = pa.LargeListArray.from_arrays([0, len(column)], column)
    return str(pc.binary_join(whole, pa.scalar(separator, columns.TEXT))[0].as_py())


def _cells(values: "pd.Series[Any]") -> columns.Column:
    if values.dtype.kind in "iuf":
        return pc.fill_null(pc.cast(_whole(pa.array(values)), columns.TEXT), "")
    column = pc.fill_null(_whole(columns.arrow(values.astype(pd.StringDtype("pyarrow")))), "")
    # Most columns have no odd cell, which a search through all their text shows fastest.
    text = _joined(column, "")
    if not any(sign in text for sign in '",\r\n=@+') and not pc.any(pc.starts_with(column, "-")).as_py():
        return column
    odd = ~columns.matching(column, _ORDINARY)
    safe = pa.array(map(_cell, column.filter(odd).to_pylist()), columns.TEXT)
    return pc.replace_with_mask(column, pa.array(odd), safe)


def _whole(column: columns.Column) -> columns.Column:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _cell(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run."""
    text = f"'{text}" if _FORMULA.match(text) and not measure(text) else text
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",\r\n]', text) else text


def with_numbers(rows: pd.DataFrame, keep: Container[Any]) -> pd.DataFrame:
    """Each column of text that holds plain numbers as numbers, except those to `keep`."""
    rows = rows.copy(deep=False)
    for place, (name, values) in enumerate(rows.items()):
        if name in keep or not isinstance(values.dtype, pd.StringDtype):
            continue
        column = columns.arrow(values.mask(values == ""))
        for kind in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                rows.isetitem(place, pc.cast(column, kind).to_numpy(zero_copy_only=False).copy())
                break
    return rows
