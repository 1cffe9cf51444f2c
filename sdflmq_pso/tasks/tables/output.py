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
        yield "\n".join(pc.binary_join_element_wise(*cells, pa.scalar(",", columns.TEXT)).to_pylist())


def _cells(values: "pd.Series[Any]") -> columns.Column:
    if values.dtype.kind in "iuf":
        return pc.fill_null(pc.cast(pa.array(values), columns.TEXT), "")
    text = values.astype(pd.StringDtype("pyarrow")).fillna("")
    if (odd := ~columns.matching(columns.arrow(text), _ORDINARY)).any():
        text[odd] = text[odd].map(_cell)
    return columns.arrow(text)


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
