"""A table as typed rows in order, divided by client."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.params import FEW_CLASSES, CsvParams
from sdflmq_pso.tasks.csv.rows import LONG_GAP, Input, Rows, bucket
from sdflmq_pso.tasks.hashing import alias
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.scaling import days
from sdflmq_pso.tasks.sources import natural, printable
from sdflmq_pso.tasks.tables.spelling import Habits, key, label
from sdflmq_pso.tasks.tables.table import Table, joined_names
from sdflmq_pso.tasks.tables.times import is_short_date

_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|(row|serial).?(no|num|number)|unnamed: 0)|.*[a-z]I[Dd]"
)
_STEP = r"-?\d{1,7}([.,]\d+)?"  # eight digits and more are dates such as 20240131, or Unix time


@dataclass(frozen=True)
class Part:
    """The rows of one client of one file, in order of `times`: dates, step numbers or row numbers."""

    label: str
    rows: pd.DataFrame
    times: Array
    units: Mapping[str, str] = field(default_factory=dict)  # of the columns of numbers that have one
    habits: Habits = field(default_factory=Habits)
    markers: Mapping[str, list[float]] = field(default_factory=dict)
    repeated: Sequence[str] = ()  # the names that two columns have
    ids: frozenset[str] = frozenset()  # the columns that look like ids or row counters
    skipped: int = 0  # the bad rows of its file, in one of that file's parts
    alarms: Array | None = None  # which readings raised one

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, picks: Array | slice) -> Self:
        alarms = None if self.alarms is None else self.alarms[picks]
        return replace(self, rows=self.rows.iloc[picks], times=self.times[picks], alarms=alarms)

    def distinct(self) -> Self:
        """The first row of each time. Many times with differing rows mean that series are mixed."""
        if (self.times[1:] > self.times[:-1]).all():
            return self
        kept = self.at(np.unique(self.times, return_index=True)[1])
        timed = self.rows.set_index(self.times).reset_index(names="")
        if len(self) > 1.5 * len(kept) and len(timed.drop_duplicates()) > 1.5 * len(kept):
            advice = "if it holds several series, name the column that tells them apart in the param `client`"
            counts = f" ({self.label} has {len(self)} rows for {len(kept)} times)"
            raise DataError("many rows share a time", counts, f": {advice}")
        return kept

    @property
    def clock(self) -> Array:
        """The times as floats: in days, if they are dates."""
        return days(self.times) if self.times.dtype.kind == "M" else self.times

    def long_gap(self, target: str, lags: int) -> float:
        """The longest time without a value that a window may span.

        A pause that comes more often than once in a window, as a shop's night does, is part of the series.
        """
        steps = np.diff(self.clock[self.rows[target].notna()])
        if not len(steps):
            return 0.0
        return float(
            max(LONG_GAP * np.median(steps), 2 * np.quantile(steps, 1 - 1 / (lags + 2), method="lower"))
        )


def parts_of(table: Table, layout: Layout) -> list[Part]:
    keys = {key(name) for name in joined_names(layout.time, table.names)} if layout.time else set()
    keys |= {key(layout.client)} if layout.client else set()
    # A part of the time, such as the hour, is a feature too if it is asked for.
    keys -= set(map(key, (*layout.judged, *layout.texts))) - {
        key(layout.time or ""),
        key(layout.client or ""),
    }
    names = dict(table.names) if layout.others else {}
    names |= {key(name): name for name in layout.named if table.find(name)}
    numbers, texts = set(map(key, layout.numbers)), set(map(key, layout.texts))
    columns: dict[str, Any] = {}
    units: dict[str, str] = {}
    for short, name in names.items():
        if short in numbers or (short not in texts | keys and _holds_numbers(table, name, layout)):
            columns[name] = table.readings(name)
            units |= {name: unit} if (unit := table.unit(name)) else {}
        elif short not in keys:
            columns[name] = table.categories(name)
    times = _times(table, layout.time, layout.steps) if layout.time else np.arange(len(table.cells))
    repeated = [name for name in table.cells.columns if layout.others and not table.find(name)]
    rows = pd.DataFrame(columns, table.cells.index, copy=False)
    ids = ids_among(rows) if layout.others else frozenset()
    whole = Part(printable(table.path), rows, times, units, table.habits, table.markers, repeated, ids)
    in_order = (times[1:] >= times[:-1]).all()
    order = np.arange(len(times)) if in_order else np.argsort(times, kind="stable")
    if not layout.client:
        return [whole if in_order else whole.at(order)]
    codes, owners = pd.factorize(table.required(layout.client).to_numpy()[order])
    folded = pd.factorize(np.array([owner.casefold() for owner in owners], object))[0][codes]
    groups = np.split(np.argsort(folded, kind="stable"), np.cumsum(np.bincount(folded))[:-1])
    parts = [replace(whole.at(order[picks]), label=owners[codes[picks[0]]]) for picks in groups]
    parts.sort(key=lambda part: natural(part.label))
    if not layout.time:
        parts = [replace(part, times=np.arange(len(part))) for part in parts]
    return [replace(part, ids=ids | ids_among(part.rows)) for part in parts] if layout.others else parts


def ids_among(rows: pd.DataFrame) -> frozenset[str]:
    return frozenset(name for name in rows.columns if _ID.fullmatch(name) or _counts_rows(rows[name]))


def _counts_rows(column: "pd.Series[Any]") -> bool:
    """Whole numbers that never repeat, and are evenly spaced or too close together for that to be chance."""
    if column.dtype.kind != "f" or len(column) < 5 or (np.rint(values := column.to_numpy()) != values).any():
        return False
    steps = np.diff(np.sort(values))
    return bool(steps.min() > 0 and (np.ptp(steps) == 0 or (len(values) >= 30 and steps.mean() <= 2)))


def _holds_numbers(table: Table, name: str, layout: Layout) -> bool:
    """A target such as `36 months` or `60 months` is a class, and its answers keep their words."""
    if name == layout.target and table.unit(name) and table.text(name).nunique() <= FEW_CLASSES:
        return False
    return table.holds_numbers(name)


def _times(table: Table, name: str, steps: bool) -> Array:
    if not table.find(name) or table.spelling.date_format:
        return table.times(name)
    first = table.cells[table.find(name)].iloc[0]
    if re.fullmatch(_STEP, label(first)):
        cells = table.stamps(name)
        if cells.str.fullmatch(_STEP).all() and (steps or not is_short_date(cells)):
            numbers = table.numbers(name)
            # Those between are a spreadsheet's days from 1982 to 2064.
            if not (30_000 < numbers.min() <= numbers.max() < 60_000):
                return numbers
    return table.times(name)


def check(parts: Sequence[Part], params: CsvParams, agreed: Mapping[str, Any]) -> None:
    """Refuse rows that the model would take for what they are not."""
    for part in parts:
        if agreed["dated"] and part.times.dtype.kind != "M":
            raise InputError(
                "the time column holds plain numbers, but the model needs dates: set date_format"
            )
        for column in ({**agreed, "name": agreed["target"]}, *agreed["features"]):
            own, wanted = part.units.get(column["name"]), column.get("unit")
            if own and wanted and own != wanted:
                raise DataError(f"the model takes {column['name']!r} in {wanted}", f", not in {own}")
        if "scales" in agreed and alias(part.label) not in agreed["scales"]:
            where = f"line {part.rows.index[0]}: {params.client} "
            raise DataError(
                where, f"{part.label!r:.60} ", "was not trained on, so the model has no scale for it"
            )


def rows_of(parts: Sequence[Part], inputs: Sequence[Input]) -> Rows:
    """The parts end to end. A column that one lacks, or that has become text, is missing there."""
    sizes = np.array([*map(len, parts)])
    values = np.full((sizes.sum(), len(inputs)), np.nan, order="F")
    for part, own in zip(parts, np.split(values, np.cumsum(sizes)[:-1]), strict=True):
        names = {key(name): name for name in part.rows.columns}
        for place, feature in enumerate(inputs):
            if key(feature["name"]) not in names:
                continue
            column = part.rows[names[key(feature["name"])]]
            if "buckets" in feature:
                codes, distinct = pd.factorize(column)
                own[:, place] = np.array([*(bucket(label(text), feature) for text in distinct), np.nan])[
                    codes
                ]
            elif column.dtype.kind == "f":
                own[:, place] = column
    clock = np.concatenate([part.clock for part in parts], dtype=np.float64)
    return Rows([part.label for part in parts], sizes, clock, values)
