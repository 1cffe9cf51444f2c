"""The one place that reads tables, as people and spreadsheets save them."""

import csv
import gzip
import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.params import TableParams
from sdflmq_pso.tasks.sources import reading

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_NOT_NUMBERS = ("-", "--", "\u2013", "\u2014", ".", "none")  # which may be real labels in a column of text
_GROUPING = "[ '\u2019\u00a0\u202f]"
_NUMBER = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]|{_GROUPING})\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][-+]?\d+)?"
    for mark, other in (".,", ",.")
}


def _label(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(unicodedata.normalize("NFKC", cell).split()))


def key(name: str) -> str:
    """What is left of a column's name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Spelling:
    """The user's word on what a table leaves ambiguous."""

    decimal: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()

    @classmethod
    def of(cls, params: TableParams) -> Self:
        return cls(params.decimal, params.date_format, params.missing)


@dataclass
class Table:
    """Cells as text under their header, indexed by line number. Columns are found by `key`."""

    path: Path
    cells: pd.DataFrame
    spelling: Spelling
    separator: str = ","

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def find(self, name: str) -> str | None:
        return next((column for column in self.columns if key(column) == key(name)), None)

    def text(self, name: str) -> "pd.Series[str]":
        """The column, with an empty string for a missing value."""
        cells = self.cells[self.find(name)]
        markers = {*_BLANKS, *(marker.casefold() for marker in self.spelling.missing)}
        return cells.mask(cells.isin([cell for cell in cells.unique() if cell.casefold() in markers]), "")

    def labels(self, name: str) -> "pd.Series[str]":
        """Like `text`, but what looks the same is the same, and 3.0 is 3."""
        cells = self.text(name)
        return cells.map({cell: _label(cell) for cell in cells.unique()})

    def required(self, name: str) -> "pd.Series[str]":
        cells = self.labels(name)
        if (cells == "").any():
            raise self.fault(name, cells == "", "is missing: every row needs one")
        return cells

    def holds_numbers(self, name: str) -> bool:
        """Whether most values are numbers. The others are then faults, not categories."""
        cells = self._figures(name)
        return bool(cells.empty or cells.str.fullmatch("|".join(_NUMBER.values())).mean() > 0.5)

    def numbers(self, name: str) -> Array:
        """The column as floats, with NaN for a missing value."""
        cells = self._figures(name)
        mark = self.spelling.decimal or self._decimal(name, cells)
        fits = cells.str.fullmatch(_NUMBER[mark])
        if not fits.all():
            raise self.fault(name, ~fits, "is not a number: correct it, or name it in the param `missing`")
        if re.search(r"[^-+.\deE]" if mark == "." else r"[^-+\deE]", "".join(cells.tolist())):
            cells = cells.str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
        values = cells.astype(np.float64)
        if (values.abs() > 1e30).any():
            raise self.fault(name, values.abs() > 1e30, "is too large: name it in the param `missing`")
        markers = pd.to_numeric(pd.Series(self.spelling.missing, dtype=object), errors="coerce")
        return values.mask(values.isin(markers)).reindex(self.cells.index).to_numpy()

    def times(self, name: str) -> Array:
        """The column as `datetime64`, in UTC where it has offsets."""
        cells = self.required(name)
        codes, distinct = pd.factorize(cells)
        parsed = self._dates(name, pd.Series(distinct, dtype=str))
        times = parsed.dt.tz_localize(None).to_numpy("datetime64[us]")[codes]
        if np.isnat(times).any():
            bad = pd.Series(np.isnat(times), cells.index)
            raise self.fault(
                name, bad, "is not a time: correct it, or set a param like date_format=%d/%m/%Y %H:%M"
            )
        return np.asarray(times)

    def fault(self, name: str, where: "pd.Series[Any]", why: str) -> InputError:
        line, column = where.index[int(where.argmax())], self.find(name)
        return InputError(f"{self.path}, line {line}: {column} {self.cells[column][line]!r:.60} {why}")

    def _figures(self, name: str) -> "pd.Series[str]":
        cells = self.text(name)
        cells = cells[~cells.isin(["", "None", *_NOT_NUMBERS])]
        return cells.str.replace("\u2212", "-") if "\u2212" in "".join(cells.tolist()) else cells

    def _decimal(self, name: str, cells: "pd.Series[str]") -> str:
        """The decimal mark that the column shows, or else the rest of the table: 1,234 shows neither."""
        joined = "".join(cells.tolist())
        if "," not in joined and ("." not in joined or self.separator == ","):
            return "."
        if mark := _shown_mark(cells) or self._table_mark:
            return mark
        if "," not in joined and self.separator != ";":
            return "."
        why = "may hold a decimal or a thousands mark: set the param decimal=. or decimal=,"
        raise self.fault(name, cells.str.contains("[.,]"), why)

    @cached_property
    def _table_mark(self) -> str | None:
        return _shown_mark(pd.Series(self.cells.head(1000).to_numpy().ravel(), dtype=str))

    def _dates(self, name: str, cells: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
        def parse(
            form: str, part: "pd.Series[str]" = cells, dayfirst: bool = False
        ) -> "pd.Series[pd.Timestamp]":
            return pd.to_datetime(part, format=form, dayfirst=dayfirst, utc=True, errors="coerce").dt.as_unit(
                "us"
            )

        if self.spelling.date_format:
            try:
                return parse(self.spelling.date_format)
            except (ValueError, re.error) as error:
                raise InputError(f"param date_format: {error}") from None
        if cells.str.fullmatch(r"\d{5}([.,]\d+)?").all():  # a spreadsheet's days
            days = cells.str.replace(",", ".").astype(float)
            return pd.to_datetime(days, unit="D", origin="1899-12-30", utc=True).dt.round("s")
        for digits, unit in ((r"\d{9,10}(\.\d+)?", 1e3), (r"\d{13}", 1)):  # Unix time
            if cells.str.fullmatch(digits).all():
                return pd.to_datetime((cells.astype(float) * unit).round(), unit="ms", utc=True)
        times = parse("ISO8601")
        rest = cells[times.isna() & cells.str.contains(r"\d.*\d")]
        # Without a year the parser would take today's date, which nobody meant.
        rest = rest[rest.str.contains(r"\d{4}|\w+[-/. ]+\w+[-/., ]+\d\d(?![:\d])")]
        if rest.empty:
            return times
        dayfirst = self._day_first(name, rest)
        with warnings.catch_warnings(action="ignore"):
            # One format is read fifty times faster than each cell in its own.
            if form := guess_datetime_format(rest.iloc[0], dayfirst=dayfirst):
                times = times.fillna(parse(form, rest))
            return times.fillna(parse("mixed", rest[times.isna()[rest.index]], dayfirst))

    def _day_first(self, name: str, cells: "pd.Series[str]") -> bool:
        parts = cells.str.extract(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)[-/.] ?\d\d").dropna()
        if parts.empty:
            return False
        left, right = parts[0].astype(int), parts[2].astype(int)
        day_first, month_first = bool((left > 12).any()), bool((right > 12).any())
        if day_first != month_first:
            return day_first
        if not day_first and ((parts[1] == ".").all() or (left == right).all()):
            return True
        doubtful = self.labels(name) == cells[parts.index[right > 12 if day_first else left != right]].iloc[0]
        if day_first:
            raise self.fault(name, doubtful, "has the month first, but other rows have the day first")
        why = "may have the day or the month first: set a param like date_format=%d/%m/%Y %H:%M"
        raise self.fault(name, doubtful, why)


def _shown_mark(cells: "pd.Series[str]") -> str | None:
    point, comma = (cells.str.fullmatch(_NUMBER[mark]) for mark in ".,")
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    return None if not points + commas else "." if points >= commas else ","


def read_table(path: Path, needed: Sequence[str], spelling: Spelling, empty: bool = False) -> Table:
    """Read a table with the `needed` columns. The line that names them gives header and separator."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path), opener(path, "rt", encoding="utf-8-sig", newline="") as stream:
        try:
            skipped, separator, header = _header(path, list(islice(stream, _HEADER_WITHIN)), needed)
            stream.seek(0)
            reader = csv.reader(islice(stream, skipped + 1, None), delimiter=separator, skipinitialspace=True)
            rows = {}
            for row in reader:
                rows[skipped + 1 + reader.line_num] = [cell.strip() for cell in row]
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV table: {error}") from None
    named = [column for column, name in enumerate(header) if name]
    keys = [key(header[column]) for column in named]
    if len(set(keys)) < len(keys):
        twice = next(header[column] for column, name in zip(named, keys, strict=True) if keys.count(name) > 1)
        raise InputError(f"{path} has two columns named {twice!r}")
    width = named[-1] + 1
    # Files joined end to end repeat their header.
    rows = {line: row for line, row in rows.items() if any(row) and row != header}
    for line, row in rows.items():
        if len(row) < width or any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: the header has {width} cells, but this line {len(row)}")
        del row[width:]
    if not rows and not empty:
        raise InputError(f"{path} has no rows under its header")
    cells = pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=object)[named]
    return Table(path, cells.set_axis([header[column] for column in named], axis=1), spelling, separator)


def _header(path: Path, lines: list[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    wanted = {key(name) for name in needed}
    readings = [
        (number, separator, [cell.strip() for cell in cells])
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, bool]:
        # A title may well be the name of the one column asked for.
        return len(wanted & set(map(key, reading[2]))), sum(map(bool, reading[2])) > 1

    best = max(readings, key=merit, default=(0, ",", []))
    if not any(best[2]) and not "".join(lines).strip():
        raise InputError(f"{path} is empty")
    if absent := [name for name in needed if key(name) not in map(key, best[2])]:
        raise InputError(f"{path} has no column {absent[0]!r}: its columns are {', '.join(best[2])!r:.200}")
    return best
