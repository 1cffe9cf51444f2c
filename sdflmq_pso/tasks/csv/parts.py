"""Users' own tables as typed rows in order, divided by client."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.columns import CsvParams
from sdflmq_pso.tasks.learners.examples import Array, generator
from sdflmq_pso.tasks.sources import natural
from sdflmq_pso.tasks.tables.table import Spelling, Table, key, read_table


@dataclass(frozen=True)
class Layout:
    """All that decides how a file is read. Columns in neither `numbers` nor `texts` are judged by content."""

    spelling: Spelling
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
            Spelling.of(params), params.time, params.client, numbers, texts, judged, not params.features
        )

    @classmethod
    def agreed(cls, params: CsvParams, agreed: Mapping[str, Any], target: bool = True) -> Self:
        numbers = [feature["name"] for feature in agreed["features"] if "categories" not in feature]
        texts = [feature["name"] for feature in agreed["features"] if "categories" in feature]
        if target:
            (texts if agreed["kind"] == "classify" else numbers).append(agreed["target"])
        return cls(Spelling.of(params), params.time, params.client, tuple(numbers), tuple(texts))

    @property
    def named(self) -> list[str]:
        return [*self.judged, *self.numbers, *self.texts, *filter(None, [self.time, self.client])]


@dataclass(frozen=True)
class Part:
    """The rows of one client of one file, in order of `times`: dates, step numbers or line numbers."""

    label: str
    rows: pd.DataFrame
    times: Array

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
    keys = {key(name) for name in (layout.time, layout.client) if name}
    names = {key(name): name for name in [*(table.columns if layout.others else []), *layout.named]}
    numbers, texts = set(map(key, layout.numbers)), set(map(key, layout.texts))
    columns: dict[str, Any] = {}
    for short, name in names.items():
        if short in numbers or (short not in texts | keys and table.holds_numbers(name)):
            columns[name] = table.numbers(name)
        elif short not in keys:
            labels = table.labels(name)
            columns[name] = labels.mask(labels == "")
    times = _times(table, layout.time) if layout.time else table.cells.index.to_numpy()
    whole = Part(str(table.path), pd.DataFrame(columns, table.cells.index), times)
    order = np.argsort(times, kind="stable")
    if not layout.client:
        return [whole.at(order)]
    owners = table.required(layout.client).iloc[order]
    groups = sorted(owners.groupby(owners.str.casefold()).indices.items(), key=lambda at: natural(str(at[0])))
    return [replace(whole.at(order[picks]), label=owners.iloc[picks[0]]) for _, picks in groups]


def _times(table: Table, name: str) -> Array:
    cells = table.required(name)
    # Eight digits and more are dates such as 20240131, or Unix time.
    if not table.spelling.date_format and cells.str.fullmatch(r"-?\d{1,7}([.,]\d+)?").all():
        steps = table.numbers(name)
        if not (30_000 < steps.min() <= steps.max() < 60_000):  # a spreadsheet's days from 1982 to 2064
            return steps
    return table.times(name)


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
