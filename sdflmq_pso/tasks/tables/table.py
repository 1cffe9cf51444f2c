"""A table's cells, and its columns as labels, numbers or times."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.tables.numbers import ANY_NUMBER, NUMBER, markers, measure, plain_signs, shown_mark
from sdflmq_pso.tasks.tables.spelling import CellError, Habits, Spelling, key
from sdflmq_pso.tasks.tables.times import joined, read_dates

BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_NOT_NUMBERS = ("-", "--", "\u2013", "\u2014", ".", "none")  # which may be real labels in a column of text
_FEW = 10  # distinct values, such as 1st and 2nd, that are labels rather than measures in several units


def _label(cell: str) -> str:
    return re.sub(
        r"^(-?\d+)[.,]00?$", r"\1", " ".join(unicodedata.normalize("NFKC", cell).strip("\0").split())
    )


def joined_names(name: str, keys: Container[str]) -> list[str]:
    """The columns that `Date+Time` stands for, unless one column has that very name."""
    return [name] if key(name) in keys else [part.strip() for part in name.split("+")]


@dataclass
class Table:
    """Cells as text under their header, indexed by line number. Columns are found by `key`."""

    path: Path
    cells: pd.DataFrame
    spelling: Spelling
    separator: str = ","
    markers: dict[str, list[float]] = field(default_factory=dict)  # those that `readings` has found
    _date_order: str | None = None
    _measured: dict[str, tuple["pd.Series[str]", "pd.Series[str] | None"]] = field(default_factory=dict)

    @cached_property
    def names(self) -> dict[str, str]:
        """Each column's name by its key. A name that occurs twice names no column."""
        uses = Counter(map(key, self.cells.columns))
        return {key(name): name for name in self.cells.columns if uses[key(name)] == 1}

    @property
    def habits(self) -> Habits:
        """Ask after `times`."""
        return Habits(self._date_order, self._table_mark and self.separator + self._table_mark)

    def find(self, name: str) -> str | None:
        return self.names.get(key(name))

    def text(self, name: str) -> "pd.Series[str]":
        """The column, with an empty string for a missing value."""
        cells = self.cells[self.find(name)]
        blanks = {*BLANKS, *(marker.casefold() for marker in self.spelling.missing)}
        return cells.mask(cells.isin([cell for cell in cells.unique() if cell.casefold() in blanks]), "")

    def labels(self, name: str) -> "pd.Series[str]":
        """Like `text`, but what looks the same is the same, and 3.0 is 3."""
        cells, known = self.text(name), [f"{value:.15g}" for value in self._known_markers(name)]
        labels = {cell: _label(cell) for cell in cells.unique()}
        return cells.map({cell: "" if label in known else label for cell, label in labels.items()}).astype(
            object
        )

    def required(self, name: str) -> "pd.Series[str]":
        cells = self.labels(name)
        if (cells == "").any():
            raise self.fault(name, cells == "", "is missing: every row needs one")
        return cells

    def holds_numbers(self, name: str) -> bool:
        """Whether most values are numbers. The others are then faults, not categories."""
        cells, units = self._figures(name)
        return bool(units is not None or cells.empty or _share_of_numbers(cells) > 0.5)

    def unit(self, name: str) -> str | None:
        """What follows or precedes the column's numbers, as in 61% or $5."""
        units = self._figures(name)[1]
        return None if units is None else str(units[units != ""].mode().iloc[0])

    def numbers(self, name: str) -> Array:
        """The column as floats, with NaN for a missing value."""
        cells, units = self._figures(name)
        mark = self.spelling.decimal or self._decimal(name, cells)
        fits = cells.str.fullmatch(NUMBER[mark])
        if not fits.all():
            raise self.fault(name, ~fits, "is not a number: correct it, or name it in the param `missing`")
        if re.search(r"[^-+.\deE]" if mark == "." else r"[^-+\deE]", "".join(cells.tolist())):
            cells = cells.str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
        values = cells.astype(np.float64)
        if (values.abs() > 1e30).any():
            raise self.fault(name, values.abs() > 1e30, "is too large: name it in the param `missing`")
        declared = pd.to_numeric(pd.Series(self.spelling.missing, dtype=object), errors="coerce")
        values = values.mask(values.isin(declared))
        if units is not None and (stray := (units != self.unit(name)) & (values.abs() > 0)).any():
            why = "is not in the unit of most of its column"
            raise self.fault(name, stray, f"{why}: convert it, or name the column in the param `categories`")
        return values.reindex(self.cells.index).to_numpy()

    def readings(self, name: str) -> Array:
        """Like `numbers`, but a clear marker such as -200 is missing too."""
        values = self.numbers(name)
        if found := markers(values):
            self.markers[name] = found
        return np.where(np.isin(values, found + self._known_markers(name)), np.nan, values)

    def _known_markers(self, name: str) -> list[float]:
        return [value for column, value in self.spelling.markers if column == key(name)]

    def times(self, name: str) -> Array:
        """A column, or several as in `Date+Time`, as `datetime64`: in UTC where there are zones."""
        parts = {part: self.required(part) for part in joined_names(name, self.names)}
        cells = joined(parts) if len(parts) > 1 else parts[name]
        codes, distinct = pd.factorize(cells)
        try:
            parsed, self._date_order = read_dates(pd.Series(distinct, dtype=object), self.spelling)
        except CellError as error:
            line = cast(int, (cells == error.cell).idxmax())
            shown = " ".join(self.cells[self.find(part)][line] for part in parts)
            raise self._error(line, self.find(name) or name, shown, error.why) from None
        return np.asarray(parsed.to_numpy("datetime64[us]")[codes])

    def fault(self, name: str, where: "pd.Series[Any] | Array", why: str) -> DataError:
        lines = where.index if isinstance(where, pd.Series) else self.cells.index
        line, column = lines[int(where.argmax())], self.find(name)
        return self._error(line, column, self.cells[column][line], why)

    def _error(self, line: int, column: str | None, cell: str, why: str) -> DataError:
        return DataError(f"{self.path}, line {line}: {column} ", f"{cell!r:.60} ", why)

    def _figures(self, name: str) -> tuple["pd.Series[str]", "pd.Series[str] | None"]:
        """The cells that are not missing. Where most have a unit: their numbers, and their units."""
        if key(name) not in self._measured:
            cells = self.text(name)
            cells = cells[~cells.isin(["", "None", *_NOT_NUMBERS])]
            self._measured[key(name)] = _without_units(plain_signs(cells))
        return self._measured[key(name)]

    def _decimal(self, name: str, cells: "pd.Series[str]") -> str:
        """The decimal mark that the column shows, or else the rest of the table: 1,234 shows neither."""
        joined = "".join(cells.tolist())
        if "," not in joined and ("." not in joined or self.separator == ","):
            return "."
        if mark := shown_mark(cells) or self._table_mark:
            return mark
        if (usual := self.spelling.habits.marks) and usual[:-1] == self.separator:
            return usual[-1]
        if "," not in joined and self.separator != ";":
            return "."
        why = "may hold a decimal or a thousands mark: set the param decimal=. or decimal=,"
        raise self.fault(name, cells.str.contains("[.,]"), why)

    @cached_property
    def _table_mark(self) -> str | None:
        return shown_mark(pd.Series(pd.unique(self.cells.head(1000).to_numpy().ravel()), dtype=object))


def _share_of_numbers(cells: "pd.Series[str]") -> float:
    return float(cells.str.fullmatch(ANY_NUMBER).mean())


def _without_units(cells: "pd.Series[str]") -> tuple["pd.Series[str]", "pd.Series[str] | None"]:
    if not re.search(r"[^-+.,\deE ]", "".join(cells.tolist())):
        return cells, None
    counts = Counter(cells.tolist())
    measures = {cell: found for cell in counts if (found := measure(cell))}
    units: Counter[str] = Counter()
    for cell, (_, unit) in measures.items():
        units[unit] += counts[cell]
    bare = units.pop("", 0)
    # Seats such as 12A have a letter for a unit, and several of them.
    labels = len(units) > 1 and (len(counts) <= _FEW or len(units) > 3 or max(map(len, units)) == 1)
    if labels or units.total() <= bare or 2 * (units.total() + bare) <= len(cells):
        return cells, None
    pairs = {cell: measures.get(cell, (cell, "")) for cell in counts}
    return cells.map(lambda cell: pairs[cell][0]).astype(object), cells.map(lambda cell: pairs[cell][1])
