"""Users' own tables as typed rows in order, divided by client."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData, DataError, MixedDataError
from sdflmq_pso.tasks.csv.params import FEW_CLASSES, CsvParams
from sdflmq_pso.tasks.learners.examples import Array, generator
from sdflmq_pso.tasks.learners.scaling import MONDAY
from sdflmq_pso.tasks.sources import cached, dealt, natural, own_files, printable, stretch
from sdflmq_pso.tasks.tables.files import read_table, tables
from sdflmq_pso.tasks.tables.spelling import Habits, Spelling, key
from sdflmq_pso.tasks.tables.table import Table, joined_names
from sdflmq_pso.tasks.tables.times import is_short_date

_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|(row|serial).?(no|num|number)|unnamed: 0)|.*[a-z]I[Dd]"
)
_LONG_GAP = 10  # usual steps


@dataclass(frozen=True)
class Layout:
    """All that decides how a file is read. Columns in neither `numbers` nor `texts` are judged by content."""

    spelling: Spelling
    target: str
    time: str | None
    client: str | None
    numbers: tuple[str, ...]
    texts: tuple[str, ...]
    judged: tuple[str, ...] = ()
    others: bool = False  # whether the columns that are not named are read too
    steps: bool = False  # whether times of up to seven digits are step numbers, whatever they look like

    @classmethod
    def asked(cls, params: CsvParams) -> Self:
        if not params.target:
            raise InputError("csv needs the column to predict: set the param target=NAME")
        numbers = (params.target,) if params.kind in ("forecast", "regress") else ()
        texts = (*params.categories, *([params.target] if params.kind == "classify" else []))
        judged = (params.target, *params.features)
        roles = params.target, params.time, params.client
        return cls(Spelling.of(params), *roles, numbers, texts, judged, not params.features)

    @classmethod
    def agreed(cls, params: CsvParams, agreed: Mapping[str, Any], target: bool = True) -> Self:
        numbers = [feature["name"] for feature in agreed["features"] if "buckets" not in feature]
        texts = [feature["name"] for feature in agreed["features"] if "buckets" in feature]
        if target:
            (texts if agreed["kind"] == "classify" else numbers).append(agreed["target"])
        spelling, roles = (
            Spelling.of(params, agreed, habits=False),
            (agreed["target"], params.time, params.client),
        )
        return cls(spelling, *roles, tuple(numbers), tuple(texts), steps=not agreed["dated"])

    def files(self, data: Path) -> list[Path]:
        return tables(data, [self.target, *filter(None, [self.time, self.client])], self.spelling)

    @property
    def named(self) -> list[str]:
        return [*self.judged, *self.numbers, *self.texts, *filter(None, [self.time, self.client])]


@dataclass(frozen=True)
class Part:
    """The rows of one client of one file, in order of `times`: dates, step numbers or row numbers."""

    label: str
    rows: pd.DataFrame
    times: Array
    units: Mapping[str, str]  # of the columns of numbers that have one
    habits: Habits
    markers: Mapping[str, list[float]]
    repeated: Sequence[str]  # the names that two columns have
    ids: frozenset[str] = frozenset()  # the columns that look like ids or row counters

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, picks: Array | slice) -> Self:
        return replace(self, rows=self.rows.iloc[picks], times=self.times[picks])

    def distinct(self) -> Self:
        """The first row of each time. Many times with differing rows mean that series are mixed."""
        kept = self.at(np.unique(self.times, return_index=True)[1])
        if len(self.rows.set_index(self.times).reset_index(names="").drop_duplicates()) > 1.5 * len(kept):
            advice = "if it holds several series, name the column that tells them apart in the param `client`"
            counts = f" ({self.label} has {len(self)} rows for {len(kept)} times)"
            raise DataError("many rows share a time", counts, f": {advice}")
        return kept

    @property
    def clock(self) -> Array:
        """The times as floats: in days, if they are dates."""
        return (self.times - MONDAY) / np.timedelta64(1, "D") if self.times.dtype.kind == "M" else self.times

    def long_gap(self, target: str, lags: int) -> float:
        """The longest time without a value that a window may span.

        A pause that comes more often than once in a window, as a shop's night does, is part of the series.
        """
        steps = np.diff(self.clock[self.rows[target].notna()])
        if not len(steps):
            return 0.0
        return float(
            max(_LONG_GAP * np.median(steps), 2 * np.quantile(steps, 1 - 1 / (lags + 2), method="lower"))
        )

    def unbroken(self, target: str, lags: int, gap: float) -> Array:
        """For each row, how many rows there are since the last long gap. No gap up to `gap` is long."""
        known, rows = self.rows[target].notna().to_numpy(), np.arange(len(self))
        waited = self.clock - pd.Series(np.where(known, self.clock, np.nan)).ffill().shift().to_numpy()
        starts = ~(waited <= max(gap, self.long_gap(target, lags)))
        return np.asarray(rows - np.maximum.accumulate(np.where(starts, rows, 0)) + (known | ~starts))


def read_parts(path: Path, layout: Layout) -> list[Part]:
    return parts_of(read_table(path, layout.named, layout.spelling), layout)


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
            labels = table.labels(name)
            columns[name] = labels.mask(labels == "")
    times = _times(table, layout.time, layout.steps) if layout.time else np.arange(len(table.cells))
    repeated = [name for name in table.cells.columns if layout.others and not table.find(name)]
    rows = pd.DataFrame(columns, table.cells.index)
    whole = Part(printable(table.path), rows, times, units, table.habits, table.markers, repeated)
    order, ids = np.argsort(times, kind="stable"), _ids(rows) if layout.others else frozenset()
    if not layout.client:
        return [replace(whole.at(order), ids=ids)]
    owners = table.required(layout.client).iloc[order]
    groups = sorted(owners.groupby(owners.str.casefold()).indices.items(), key=lambda at: natural(str(at[0])))
    parts = [replace(whole.at(order[picks]), label=owners.iloc[picks[0]], ids=ids) for _, picks in groups]
    if not layout.time:
        parts = [replace(part, times=np.arange(len(part))) for part in parts]
    return [replace(part, ids=ids | _ids(part.rows)) for part in parts] if layout.others else parts


def _ids(rows: pd.DataFrame) -> frozenset[str]:
    return frozenset(
        name for name in rows.columns if _ID.fullmatch(name) or _counts_rows(rows[name].to_numpy())
    )


def _counts_rows(values: Array) -> bool:
    """Whole numbers that never repeat, and are evenly spaced or too close together for that to be chance."""
    if values.dtype.kind != "f" or len(values) < 5 or (values % 1).any():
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
    cells = table.required(name)
    # Eight digits and more are dates such as 20240131, or Unix time.
    if cells.str.fullmatch(r"-?\d{1,7}([.,]\d+)?").all() and (steps or not is_short_date(cells)):
        numbers = table.numbers(name)
        if not (30_000 < numbers.min() <= numbers.max() < 60_000):  # a spreadsheet's days from 1982 to 2064
            return numbers
    return table.times(name)


def groups(data: Path, layout: Layout) -> list[list[Part]]:
    """The parts of all files, by the value of their client column."""
    found: dict[str, list[Part]] = {}
    for file in layout.files(data):
        for part in read_parts(file, layout):
            found.setdefault(part.label.casefold(), []).append(part)
    return [found[label] for label in sorted(found, key=natural)]


def own_parts(client: ClientData, layout: Layout, params: CsvParams) -> list[Part]:
    if client.data is None:
        table = generate(client.name, params)
        if absent := [name for name in layout.named if not table.find(name)]:
            raise MixedDataError(
                f"{client.name} has no --data, and generated data has no column {absent[0]!r}"
            )
        return parts_of(table, layout)
    if layout.client:
        own = dealt(
            cached(groups, client.data, layout), client.shard, f"values of {layout.client} in {client.data}"
        )
        return [part for group in own for part in group]
    files, shard = own_files(layout.files(client.data), client.shard)
    parts = [part for file in files for part in cached(read_parts, file, layout)]
    if shard and (params.time or params.kind == "forecast"):
        return [parts[0].at(stretch(len(parts[0]), shard))]
    return [parts[0].at(slice(shard.index, None, shard.count))] if shard else parts


def arrange(
    client: ClientData, parts: Sequence[Part], target: str, params: CsvParams, forecast: bool, gap: float
) -> list[tuple[Part, Array]]:
    """Each part with the rows that have an answer, in the order in which they are split."""
    arranged = []
    for part in map(Part.distinct, parts) if forecast else parts:
        rows = np.flatnonzero(part.rows[target].notna())
        if forecast:
            rows = rows[part.unbroken(target, params.lags, gap)[rows] > params.lags] - 1
        elif not params.time:
            # Files are often sorted by class or by size, and their last rows would be no fair test.
            rows = generator("order").permutation(rows)
        if len(rows):
            arranged.append((part, rows))
    if not arranged:
        after = f" after its first {params.lags} (the param `lags`) without a gap" if forecast else ""
        raise InputError(f"{client.name} has no row with a value of {target!r}{after} in {client.data}")
    return arranged


def generate(name: str, params: CsvParams) -> Table:
    """Forty days of a building's hourly load, which follows the weather and the working day."""
    rng = generator(name)
    times = pd.date_range("2024-01-01", periods=40 * 24, freq="h")
    hours = times.hour.to_numpy()
    outside = (
        5
        + 4 * np.sin((hours - 9) * np.pi / 12)
        + np.convolve(rng.normal(size=len(times)), [0.5] * 48, "same")
    )
    working = (times.day_of_week < 5) & (hours >= 8) & (hours < 18)
    load = rng.uniform(45, 55) - 1.5 * outside + 25 * working + rng.normal(0, 2, len(times))
    target = np.where(load > 50, "high", "low") if params.kind == "classify" else load.round(1)
    columns = {"time": times, "outside": outside.round(1), "state": np.where(working, "open", "closed")}
    cells = pd.DataFrame(columns | {"load": target}).astype(str).astype(object)
    return Table(Path("the generated table"), cells, Spelling())
