"""A table's cells, and its columns as labels, numbers or times."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.tables import columns
from sdflmq_pso.tasks.tables.numbers import ANY_NUMBER, NUMBER, markers, measure, plain_signs, shown_mark
from sdflmq_pso.tasks.tables.spelling import (
    BLANKS,
    LARGEST,
    SWITCHES,
    CellError,
    Habits,
    Spelling,
    key,
    label,
)
from sdflmq_pso.tasks.tables.times import NO_TIME, from_counts, is_count, joined, read_dates

# These may be real labels in a column of text.
_NOT_NUMBERS = ("-", "--", "\u2013", "\u2014", ".", "none", "None")
_USUAL_BLANKS = (*BLANKS, *map(str.upper, BLANKS), "NaN", *_NOT_NUMBERS)
_FEW = 10  # distinct values, such as 1st and 2nd, that are labels rather than measures in several units
_JUDGED = 5000  # cells, from all over a longer column, that tell numbers from text
_UNTIDY = r"[^ -~]|  |^ | $|[.,]00?$"  # the only cells that `label` can change


class RowError(DataError):
    """A fault of some rows, without which the table could be read. `lines` lists them."""

    def __init__(
        self, before: str, quote: str = "", after: str = "", lines: "Sequence[int] | Array" = ()
    ) -> None:
        super().__init__(before, quote, after)
        self.lines, self.words = lines, (before, quote, after)


class _Figures(NamedTuple):
    """A column's distinct cells that are not missing, each under its code. `codes` has one for each row."""

    cells: "pd.Series[str]"
    units: "pd.Series[str] | None"  # where most have one; `cells` are then the numbers alone
    codes: Array
    counts: "pd.Series[int]"

    def rows(self, where: "pd.Series[bool]") -> Array:
        return np.isin(self.codes, where.index[where])


def joined_names(name: str, keys: Container[str]) -> list[str]:
    """The columns that `Date+Time` stands for, unless one column has that very name."""
    return [name] if key(name) in keys else [part.strip() for part in name.split("+")]


@dataclass
class Table:
    """Cells as text under their header, indexed by line number. Columns are found by `key`."""

    path: Path | str
    cells: pd.DataFrame
    spelling: Spelling
    separator: str = ","
    broken: RowError | None = None  # about the lines that are no rows, and are not among `cells`
    markers: dict[str, list[float]] = field(default_factory=dict)  # those that `readings` has found
    _date_order: str | None = None
    _floats: dict[str, Array | None] = field(default_factory=dict)
    _measured: dict[tuple[str, bool], _Figures] = field(default_factory=dict)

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

    def has(self, name: str) -> bool:
        """Whether there is such a column, or all those of `Date+Time`."""
        return all(map(self.find, joined_names(name, self.names)))

    def without(self, lines: "Sequence[int] | Array") -> "Table":
        return Table(self.path, self.cells[~self.cells.index.isin(lines)], self.spelling, self.separator)

    def text(self, name: str) -> "pd.Series[str]":
        """The column, with an empty string for a missing value."""
        codes, distinct = self._distinct(self._column(name))
        return pd.Series(distinct.to_numpy(object)[codes], self.cells.index, dtype=object)

    def categories(self, name: str) -> "pd.Series[Any]":
        """The column's labels as a categorical, with NaN for a missing value."""
        codes, distinct = self._distinct(self._column(name))
        if (untidy := columns.matching(columns.arrow(distinct), _UNTIDY)).any():
            distinct = distinct.mask(untidy, distinct[untidy].map(label))
        missing = ["", *map(label, self.spelling.known_markers(name))]
        places, labels = pd.factorize(distinct.mask(distinct.isin(missing)))
        return pd.Series(pd.Categorical.from_codes(places[codes], labels), self.cells.index)

    def labels(self, name: str) -> "pd.Series[str]":
        """Like `text`, but what looks the same is the same, and 3.0 is 3."""
        found = self.categories(name).cat
        labels = np.array([*found.categories.tolist(), ""], object)[found.codes]
        return pd.Series(labels, self.cells.index, dtype=object)

    def required(self, name: str) -> "pd.Series[str]":
        cells = self.labels(name)
        if (missing := ~cells.to_numpy().astype(bool)).any():
            raise self.fault(name, missing, "is missing: every row needs one")
        return cells

    def stamps(self, name: str) -> "pd.Series[str]":
        """Like `required`, for a column of times or step numbers."""
        cells = self.required(name)
        if (words := ~columns.matching(columns.arrow(cells), r"\d")).any():
            raise self.fault(name, words, NO_TIME)
        return cells

    def holds_numbers(self, name: str) -> bool:
        """Whether most values are numbers. The others are then faults, not categories."""
        if self._plain(name) is not None:
            return True
        cells, units, _, counts = self._figures(name, sample=True)
        return bool(
            units is not None
            or cells.empty
            or 2 * counts[cells.str.fullmatch(ANY_NUMBER)].sum() > counts.sum()
        )

    def unit(self, name: str) -> str | None:
        """What follows or precedes the column's numbers, as in 61% or $5."""
        if self._plain(name) is not None or self._figures(name, sample=True).units is None:
            return None
        _, units, _, counts = self._figures(name)
        return None if units is None else str(counts.groupby(units[units != ""]).sum().idxmax())

    def numbers(self, name: str) -> Array:
        """The column as floats, with NaN for a missing value. A column of ON and OFF gives 1 and 0."""
        plain = self._plain(name)
        values = self._written(name) if plain is None else plain
        return _without(values, self.spelling.missing_numbers(name))

    def readings(self, name: str) -> Array:
        """Like `numbers`, but a clear marker such as -200 is missing too."""
        values = self.numbers(name)
        found = markers(values) if self.spelling.finds_markers else []
        if found:
            self.markers[name] = found
        return _without(values, found)

    def times(self, name: str) -> Array:
        """A column, or several as in `Date+Time`, as `datetime64`: in UTC where there are zones."""
        if (plain := self._plain_times(name)) is not None:
            return plain
        names = joined_names(name, self.names)
        cells = joined({part: self.required(part) for part in names}) if names[1:] else self.stamps(name)
        try:
            return self._dates(cells)
        except CellError as error:
            line = cast(int, (cells == error.cell).idxmax())
            shown = " ".join(self._column(part)[line] for part in names)
            bad = cells.index[cells.isin(error.bad)].to_numpy()
            raise self._error(line, self.find(name) or name, shown, error.why, bad) from None

    def fault(
        self, name: str, where: "pd.Series[Any] | Array", why: str, skippable: bool = True
    ) -> DataError:
        """The error for the first of the rows `where`. It is not `skippable` if the rows are not to blame."""
        lines = self.cells.index[np.asarray(where)].to_numpy()
        cell = self._column(name)[lines[0]]
        return self._error(lines[0], self.find(name), cell, why, lines if skippable else lines[:0])

    def _error(self, line: int, column: str | None, cell: str, why: str, bad: Array) -> DataError:
        words = f"{self.path}, line {line}: {column} ", f"{cell!r:.60} ", why
        return RowError(*words, bad) if len(bad) else DataError(*words)

    def _column(self, name: str) -> "pd.Series[str]":
        return self.cells[self.find(name)]

    def _distinct(self, cells: "pd.Series[str]") -> tuple[Array, "pd.Series[str]"]:
        """Each row's code, and each code's cell, which is empty for a missing value."""
        codes, found = pd.factorize(cells)
        distinct, blanks = pd.Series(found), self.spelling.blanks
        short = distinct[distinct.str.len() <= max(map(len, blanks))]
        return codes, distinct.mask(distinct.isin([cell for cell in short if cell.casefold() in blanks]), "")

    def _plain(self, name: str) -> Array | None:
        """The numbers of a column that has no units or groups of digits, and no doubt about its mark."""
        if key(name) not in self._floats:
            cells, blanks = self._column(name), (*_USUAL_BLANKS, *self.spelling.missing)
            mark = self.spelling.decimal or shown_mark(cells.head(200).astype(object))
            unsettled = not mark and self.separator != "," and cells.str.contains(".", regex=False).any()
            found = None if unsettled else columns.floats(columns.arrow(cells), mark or ".", blanks)
            self._floats[key(name)] = found
        return self._floats[key(name)]

    def _written(self, name: str) -> Array:
        figures = self._figures(name)
        cells, units = figures.cells, figures.units
        if (switches := cells.str.casefold().map(SWITCHES)).notna().all():
            return switches.reindex(figures.codes).to_numpy(np.float64)
        mark = self.spelling.decimal or self._decimal(name, figures)
        if (unfit := ~cells.str.fullmatch(NUMBER[mark])).any():
            why = "is not a number: correct it, or name it in the param `missing`"
            raise self.fault(name, figures.rows(unfit), why)
        if re.search(r"[^-+.\deE]" if mark == "." else r"[^-+\deE]", "".join(cells.tolist())):
            cells = cells.str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
        values = cells.astype(np.float64)
        if (large := values.abs() > LARGEST).any():
            raise self.fault(name, figures.rows(large), "is too large: name it in the param `missing`")
        measured = ~values.isin([0, *self.spelling.missing_numbers(name)])
        if units is not None and (stray := (units != self.unit(name)) & measured).any():
            advice = "convert it, or name the column in the param `categories`"
            raise self.fault(name, figures.rows(stray), f"is not in the unit of most of its column: {advice}")
        return values.reindex(figures.codes).to_numpy()

    def _plain_times(self, name: str) -> Array | None:
        if not self.find(name) or self.spelling.date_format or self.cells.empty:
            return None
        column = columns.arrow(self._column(name))
        if (times := columns.iso_times(column)) is not None:
            return times
        if is_count(column[0].as_py()) and (counts := columns.floats(column, ".", ())) is not None:
            counted = from_counts(pd.Series(counts))
            return None if counted is None else counted.to_numpy("datetime64[us]")
        with suppress(CellError):
            if apart := columns.days_and_clocks(column):
                return np.asarray(self._dates(apart[0]) + apart[1])
        return None

    def _dates(self, cells: "pd.Series[str]") -> Array:
        codes, distinct = pd.factorize(cells)
        parsed, self._date_order = read_dates(pd.Series(distinct, dtype=object), self.spelling)
        return np.asarray(parsed.to_numpy("datetime64[us]")[codes])

    def _figures(self, name: str, sample: bool = False) -> _Figures:
        sample = sample and len(self.cells) > _JUDGED
        if (key(name), sample) not in self._measured:
            cells = self._column(name)
            if sample:
                cells = cells[~cells.isin(_USUAL_BLANKS)]
                cells = cells.sample(min(len(cells), _JUDGED), random_state=0)
            codes, distinct = self._distinct(cells)
            distinct = plain_signs(distinct[~distinct.isin(["", *_NOT_NUMBERS])].astype(object))
            counts = pd.Series(np.bincount(codes)[distinct.index], distinct.index)
            self._measured[key(name), sample] = _Figures(*_without_units(distinct, counts), codes, counts)
        return self._measured[key(name), sample]

    def _decimal(self, name: str, figures: _Figures) -> str:
        """The decimal mark that the column shows, or else the rest of the table: 1,234 shows neither."""
        cells = figures.cells
        joined = "".join(cells.tolist())
        if "," not in joined and ("." not in joined or self.separator == ","):
            return "."
        if mark := shown_mark(cells, figures.counts) or self._table_mark:
            return mark
        if (usual := self.spelling.habits.marks) and usual[:-1] == self.separator:
            return usual[-1]
        if "," not in joined and self.separator != ";":
            return "."
        why = "may hold a decimal or a thousands mark: set the param decimal=. or decimal=,"
        raise self.fault(name, figures.rows(cells.str.contains("[.,]")), why, skippable=False)

    @cached_property
    def _table_mark(self) -> str | None:
        return shown_mark(pd.Series(pd.unique(self.cells.head(1000).to_numpy().ravel()), dtype=object))


def _without(values: Array, missing: Sequence[float]) -> Array:
    return np.where(np.isin(values, missing), np.nan, values) if missing else values


def _without_units(
    cells: "pd.Series[str]", uses: "pd.Series[int]"
) -> tuple["pd.Series[str]", "pd.Series[str] | None"]:
    if not re.search(r"[^-+.,\deE ]", "".join(cells.tolist())):
        return cells, None
    counts: Counter[str] = Counter()
    for cell, count in zip(cells.tolist(), uses.tolist(), strict=True):
        counts[cell] += count
    measures = {cell: found for cell in counts if (found := measure(cell))}
    units: Counter[str] = Counter()
    for cell, (_, unit) in measures.items():
        units[unit] += counts[cell]
    bare = units.pop("", 0)
    # Seats such as 12A have a letter for a unit, and several of them.
    labels = len(units) > 1 and (len(counts) <= _FEW or len(units) > 3 or max(map(len, units)) == 1)
    if labels or units.total() <= bare or 2 * (units.total() + bare) <= counts.total():
        return cells, None
    pairs = {cell: measures.get(cell, (cell, "")) for cell in counts}
    return cells.map(lambda cell: pairs[cell][0]).astype(object), cells.map(lambda cell: pairs[cell][1])
