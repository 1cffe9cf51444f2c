"""A client's own rows: its share of the files, its sensors' readings, or a generated table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData, MixedDataError
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part, ids_among, parts_of
from sdflmq_pso.tasks.learners.examples import Array, generator
from sdflmq_pso.tasks.series import Series, as_dates
from sdflmq_pso.tasks.sources import cached, dealt, natural, own_files, stretch
from sdflmq_pso.tasks.tables.files import parsed, read_table, tables
from sdflmq_pso.tasks.tables.numbers import markers
from sdflmq_pso.tasks.tables.spelling import LARGEST, Spelling, key, label
from sdflmq_pso.tasks.tables.table import Table


def own_parts(client: ClientData, layout: Layout, params: CsvParams) -> list[Part]:
    if client.source is not None:
        return _heard(client.name, list(client.source.series(params.model_dump(mode="json"))), layout)
    if client.data is None:
        table = generate(client.name, params)
        if absent := [name for name in layout.needed if not table.find(name)]:
            raise MixedDataError(
                f"{client.name} has no --data, and generated data has no column {absent[0]!r}"
            )
        return parts_of(table, layout)
    if layout.client:
        own = dealt(
            cached(groups, client.data, layout), client.shard, f"values of {layout.client} in {client.data}"
        )
        return [part for group in own for part in group]
    files, shard = own_files(files_of(client.data, layout), client.shard)
    parts = [part for file in files for part in cached(_read_parts, file, layout)]
    if not shard:
        return parts
    whole = replace(parts[0], skipped=0) if shard.index else parts[0]
    in_order = params.time or params.kind == "forecast"
    return [whole.at(stretch(len(whole), shard) if in_order else slice(shard.index, None, shard.count))]


def files_of(data: Path, layout: Layout) -> list[Path]:
    return tables(data, list(filter(None, [layout.target, layout.time, layout.client])), layout.spelling)


def groups(data: Path, layout: Layout) -> list[list[Part]]:
    """The parts of all files, by the value of their client column."""
    found: dict[str, list[Part]] = {}
    for file in files_of(data, layout):
        for part in _read_parts(file, layout):
            found.setdefault(part.label.casefold(), []).append(part)
    return [found[label] for label in sorted(found, key=natural)]


def _read_parts(path: Path, layout: Layout) -> list[Part]:
    table = read_table(path, layout.needed, layout.spelling, wanted=layout.optional)
    (first, *others), skipped = parsed(table, lambda table: parts_of(table, layout))
    return [replace(first, skipped=skipped), *others]


def _heard(name: str, heard: Sequence[Series], layout: Layout) -> list[Part]:
    """A part for each series that has the target, with the fields that it has."""
    heard = [series for series in heard if len(series.times)]
    if not heard:
        raise InputError(f"{name} has no readings yet")
    if target := layout.target:
        if not (fitting := [series for series in heard if key(target) in map(key, series.columns)]):
            raise InputError(f"{name} has no reading with the field {target!r}")
        heard = fitting
    names: dict[str, str] = {}
    as_text: Counter[str] = Counter()
    for series in heard:
        for field, column in series.columns.items():
            names.setdefault(key(field), field)
            as_text[key(field)] += pd.notna(column).sum() * (1 if column.dtype.kind == "O" else -1)
    names = (names if layout.others else {}) | {key(field): field for field in layout.named}
    texts = {*(+as_text), *map(key, layout.texts)} - set(map(key, layout.numbers))
    return [_part(series, names, texts, layout) for series in heard]


def _part(series: Series, names: dict[str, str], texts: set[str], layout: Layout) -> Part:
    spelling = layout.spelling
    columns: dict[str, Array | pd.Categorical] = {}
    found: dict[str, list[float]] = {}
    for field, column in series.columns.items():
        if not (name := names.get(key(field))):
            continue
        missing = spelling.missing_numbers(name)
        if key(name) in texts:
            labels = pd.Series(column).map(label, na_action="ignore").astype(object)
            blank = labels.str.casefold().isin([*spelling.blanks, *map(label, missing)])
            columns[name] = pd.Categorical(labels.mask(blank))
            continue
        values = np.full(len(column), np.nan) if column.dtype.kind == "O" else column
        values = np.where(np.isin(values, missing) | (np.abs(values) > LARGEST), np.nan, values)
        found |= {name: own} if (own := markers(values)) else {}
        columns[name] = np.where(np.isin(values, own), np.nan, values)
    rows = pd.DataFrame(columns, pd.RangeIndex(1, len(series.times) + 1))
    ids = ids_among(rows) if layout.others else frozenset()
    return Part(series.name, rows, as_dates(series.times), markers=found, ids=ids, alarms=series.alarms)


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
