"""The cells of an .xlsx workbook, as the text that a clean CSV would hold."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.sources import reading

SUFFIXES = (".xlsx", ".xlsm")
_LARGEST = 1 << 30  # bytes, unpacked


class Workbook:
    def __init__(self, book: Any, decimal: str | None) -> None:
        self._decimal = decimal
        self._sheets = {sheet.title: sheet for sheet in book.worksheets}
        self.names = list(self._sheets)

    def rows(self, name: str, most: int | None = None) -> dict[int, list[str]]:
        sheet = self._sheets[name]
        sheet.reset_dimensions()  # many programs state the size of a sheet wrongly
        rows = enumerate(sheet.iter_rows(max_row=most, values_only=True), 1)
        return {line: [as_text(value, self._decimal) for value in row] for line, row in rows if row}


@contextmanager
def opened(path: Path, decimal: str | None) -> Iterator[Workbook]:
    """A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    with reading(path), path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            if sum(part.file_size for part in ZipFile(stream).infolist()) > _LARGEST:
                raise InputError(f"{path} unpacks to more than 1 GiB: save it as CSV")
            with closing(load_workbook(stream, read_only=True, data_only=True)) as book:
                yield Workbook(book, decimal)
        except InputError:
            raise
        except Exception as error:  # openpyxl lets through whatever its parsers raise
            raise DataError(f"{path} is not a readable .xlsx workbook", f": {error}") from None


def as_text(value: Any, decimal: str | None) -> str:
    """A typed value as a cell. A number gets the decimal mark by which its table will be read."""
    if isinstance(value, datetime):
        # A day's fraction is stored to about a microsecond, and often to fewer digits.
        rounded = (value + timedelta(milliseconds=2)).replace(microsecond=0)
        return str(rounded if abs(rounded - value) <= timedelta(milliseconds=2) else value)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float | Decimal):
        return f"{value:.15g}".replace(".", decimal or ".")
    return "" if value is None else str(value).strip()
