"""Users' own tables as typed rows in order, divided by client."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData
from sdflmq_pso.tasks.csv.columns import FEW_CLASSES
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.learners.examples import Array, generator
from sdflmq_pso.tasks.sources import cached, dealt, natural, own_files, printable, stretch
from sdflmq_pso.tasks.tables.files import read_table, tables
from sdflmq_pso.tasks.tables.spelling import Habits, Spelling, key
from sdflmq_pso.tasks.tables.table import Table, joined_names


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

    @classmethod
    def asked(cls, params: CsvParams) -> Self:
        if not params.target:
            raise InputError("csv needs the column to predict: set the param target=NAME")
        numbers = (params.target,) if params.kind in ("forecast", "regress") else ()
        texts = (*params.categories, *([params.target] if params.kind == "classify" else []))
        judged = (params.target, *params.features)
        return cls(
            Spelling.of(params),
            params.target,
            params.time,
            params.client,
            numbers,
            texts,
            judged,
            not params.features,
        )

    @classmethod
    def agreed(cls, params: CsvParams, agreed: Mapping[str, Any], target: bool = True) -> Self:
        numbers = [feature["name"] for feature in agreed["features"] if "categories" not in feature]
        texts = [feature["name"] for feature in agreed["features"] if "categories" in feature]
        if target:
            (texts if agreed["kind"] == "classify" else numbers).append(agreed["target"])
        return cls(
            Spelling.of(params), agreed["target"], params.time, params.client, tuple(numbers), tuple(texts)
        )

    def files(self, data: Path) -> list[Path]:
        return tables(data, [self.target, *filter(None, [self.time, self.client])], self.spelling)

    @property
    def named(self) -> list[str]:
        return [*self.judged, *self.numbers, *self.texts, *filter(None, [self.time, self.client])]


@dataclass(frozen=True)
class Part:
    """The rows of one client of one file, in order of `times`: dates, step numbers or line numbers."""

    label: str
    rows: pd.DataFrame
    times: Array
    units: Mapping[str, str]  # of the columns of numbers that have one
    habits: Habits

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, picks: Array | slice) -> Self:
        return replace(self, rows=self.rows.iloc[picks], times=self.times[picks])

    def distinct(self) -> Self:
        """The first row of each time. Many times with differing rows mean that series are mixed."""
        kept = self.at(np.unique(self.times, return_index=True)[1])
        if len(self.rows.set_index(self.times).reset_index(names="").drop_duplicates()) > 1.5 * len(kept):
            raise InputError(
                f"{self.label} has {len(self)} rows for {len(kept)} times: if it holds several series, "
                "name the column that tells them apart in the param `client`"
            )
        return kept


def read_parts(path: Path, layout: Layout) -> list[Part]:
    return parts_of(read_table(path, layout.named, layout.spelling), layout)


def parts_of(table: Table, layout: Layout) -> list[Part]:
    keys = {key(name) for name in joined_names(layout.time, table.columns)} if layout.time else set()
    keys |= {key(layout.client)} if layout.client else set()
    # A part of the time, such as the hour, is a feature too if it is asked for.
    keys -= {key(name) for name in (*layout.judged, *layout.texts)} - {
        key(layout.time or ""),
        key(layout.client or ""),
    }
    names = {
        key(name): name
        for name in [*(table.columns if layout.others else []), *layout.named]
        if table.find(name)
    }
    numbers, texts = set(map(key, layout.numbers)), set(map(key, layout.texts))
    columns: dict[str, Any] = {}
    units: dict[str, str] = {}
    for short, name in names.items():
        if short in numbers or (short not in texts | keys and _holds_numbers(table, name, layout)):
            columns[name] = table.numbers(name)
            units |= {name: unit} if (unit := table.unit(name)) else {}
        elif short not in keys:
            labels = table.labels(name)
            columns[name] = labels.mask(labels == "")
    times = _times(table, layout.time) if layout.time else table.cells.index.to_numpy()
    whole = Part(printable(table.path), pd.DataFrame(columns, table.cells.index), times, units, table.habits)
    order = np.argsort(times, kind="stable")
    if not layout.client:
        return [whole.at(order)]
    owners = table.required(layout.client).iloc[order]
    groups = sorted(owners.groupby(owners.str.casefold()).indices.items(), key=lambda at: natural(str(at[0])))
    return [replace(whole.at(order[picks]), label=owners.iloc[picks[0]]) for _, picks in groups]


def _holds_numbers(table: Table, name: str, layout: Layout) -> bool:
    """A target such as `36 months` or `60 months` is a class, and its answers keep their words."""
    if name == layout.target and table.unit(name) and table.text(name).nunique() <= FEW_CLASSES:
        return False
    return table.holds_numbers(name)


def _times(table: Table, name: str) -> Array:
    if not table.find(name):
        return table.times(name)
    cells = table.required(name)
    # Eight digits and more are dates such as 20240131, or Unix time.
    if not table.spelling.date_format and cells.str.fullmatch(r"-?\d{1,7}([.,]\d+)?").all():
        steps = table.numbers(name)
        if not (30_000 < steps.min() <= steps.max() < 60_000):  # a spreadsheet's days from 1982 to 2064
            return steps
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
            raise InputError(f"{client.name} has no --data, and generated data has no column {absent[0]!r}")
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


def joined(frames: Sequence[pd.DataFrame], client: ClientData) -> pd.DataFrame:
    """The columns that all the frames have. One that is empty in a file takes its type from the others."""
    rows = pd.concat(frames, join="inner", ignore_index=True)
    for name in rows.columns:
        if len({frame[name].dtype.kind == "f" for frame in frames if frame[name].count()}) > 1:
            raise InputError(f"column {name!r} is text in some files of {client.name} and numbers in others")
    return rows


def arrange(
    client: ClientData, parts: Sequence[Part], target: str, params: CsvParams, forecast: bool
) -> list[tuple[Part, Array]]:
    """Each part with the rows that have an answer, in the order in which they are split."""
    arranged = []
    for part in map(Part.distinct, parts) if forecast else parts:
        rows = np.flatnonzero(part.rows[target].notna())
        if forecast:
            rows = rows[rows >= params.lags] - 1
        elif not params.time:
            # Files are often sorted by class or by size, and their last rows would be no fair test.
            rows = generator("order").permutation(rows)
        if len(rows):
            arranged.append((part, rows))
    if not arranged:
        after = f" after its first {params.lags} (the param `lags`)" if forecast else ""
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
