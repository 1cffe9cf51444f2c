"""Answers to readings as they arrive, with the values that `predict` gives for the same rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import TaskModel
from sdflmq_pso.tasks.csv.anomaly.watcher import Watchers
from sdflmq_pso.tasks.csv.answering import Answerer
from sdflmq_pso.tasks.csv.models import inputs_of, model_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.rows import Input, Rows, bucket, steps_recalled
from sdflmq_pso.tasks.csv.task import TASK
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.scaling import days
from sdflmq_pso.tasks.series import Fields, Series, as_dates
from sdflmq_pso.tasks.tables.spelling import LARGEST, Spelling, key, label

Reading = tuple[str, float, Fields]  # the series, Unix seconds, and the fields
Answer = dict[str, float | str | bool | None]

_BATCH = 1024  # readings


class Memory(Protocol):
    """What is kept of each series, and the answers that follow from it."""

    @property
    def added(self) -> tuple[str, ...]: ...

    @property
    def history(self) -> int: ...

    def remember(self, rows: Rows, alarms: Array) -> None:
        """Take the earlier rows of one series."""

    def forget(self, name: str) -> None: ...

    def answers(self, rows: Rows) -> Mapping[str, Array]: ...


class Predictor:
    """Answers the readings of many series, in a fixed memory for each. One thread may use it at a time."""

    def __init__(self, model: TaskModel) -> None:
        if model.task != "csv":
            raise InputError(f"only the task csv answers readings, and this model is of {model.task!r}")
        params = TASK.checked(model.params)
        kind = Watchers if model.agreed["kind"] == "anomaly" else _Windows
        self._memory: Memory = kind(params, model.agreed, model.weights)
        self._inputs = _Inputs(inputs_of(model.agreed), Spelling.of(params, model.agreed))
        self._forecasts = model.agreed["kind"] == "forecast"
        self._latest: dict[str, float] = {}
        self.columns, self.history = self._memory.added, self._memory.history

    def __contains__(self, name: str) -> bool:
        return name in self._latest

    def remember(self, series: Series) -> None:
        """Start the series anew from these readings, which come before any that it is to answer."""
        self.forget(series.name)
        self._latest[series.name] = series.times.max(initial=-math.inf)
        if len(series.times) and self.history:
            sizes, clock = np.array([len(series.times)]), days(as_dates(series.times))
            alarms = np.zeros(len(clock), bool) if series.alarms is None else series.alarms
            self._memory.remember(Rows([series.name], sizes, clock, self._inputs.of_series(series)), alarms)

    def forget(self, name: str) -> None:
        self._latest.pop(name, None)
        self._memory.forget(name)

    def answer(self, readings: Sequence[Reading]) -> list[Answer]:
        """An answer for each reading, with None for what cannot be told. It is the same in any batch."""
        starts = range(0, len(readings), _BATCH)
        return [own for start in starts for own in self._answer(readings[start : start + _BATCH])]

    def _answer(self, readings: Sequence[Reading]) -> list[Answer]:
        places: dict[str, list[int]] = {}
        for place, (name, time, _) in enumerate(readings):
            if time > self._latest.get(name, -math.inf) or not self._forecasts:
                self._latest[name] = time
                places.setdefault(name, []).append(place)
        answers: list[Answer] = [dict.fromkeys(self.columns) for _ in readings]
        if order := [place for own in places.values() for place in own]:
            clock = days(as_dates(np.array([readings[place][1] for place in order], np.float64)))
            values = self._inputs.of_readings([readings[place][2] for place in order])
            rows = Rows(list(places), np.array([*map(len, places.values())]), clock, values)
            for name, column in self._memory.answers(rows).items():
                for place, value in zip(order, column.tolist(), strict=True):
                    if not isinstance(value, float) or math.isfinite(value):
                        answers[place][name] = value
        return answers


class _Inputs:
    """From fields to the `values` of `Rows`. What a model cannot use is missing."""

    def __init__(self, columns: Sequence[Input], spelling: Spelling) -> None:
        self._columns, self._blanks = columns, spelling.blanks
        self._places = {key(own["name"]): place for place, own in enumerate(columns)}
        self._missing = [set(spelling.missing_numbers(own["name"])) for own in columns]

    def of_readings(self, readings: Sequence[Fields]) -> Array:
        values = np.full((len(readings), len(self._columns)), np.nan)
        for row, fields in enumerate(readings):
            for name, value in fields.items():
                if (place := self._places.get(key(name))) is not None:
                    values[row, place] = self._value(value, place)
        return values

    def of_series(self, series: Series) -> Array:
        values = np.full((len(series.times), len(self._columns)), np.nan)
        for name, column in series.columns.items():
            if (place := self._places.get(key(name))) is not None:
                values[:, place] = [self._value(value, place) for value in column.tolist()]
        return values

    def _value(self, value: Any, place: int) -> float:
        column, text = self._columns[place], isinstance(value, str)
        if not text and not (isinstance(value, int | float) and abs(value) <= LARGEST):
            return math.nan
        if "buckets" in column:
            blank = (named := label(value)).casefold() in self._blanks or value in self._missing[place]
            return math.nan if blank else bucket(named, column)
        return math.nan if text or value in self._missing[place] else value


class _Windows:
    """Keeps each series' last rows, which are all that a network's next answer can depend on.

    Before them is one row that stands for all earlier ones: the last known values, and when the target had
    one. Rows that have not come yet are NaN.
    """

    def __init__(self, params: CsvParams, agreed: Mapping[str, Any], weights: Mapping[str, Array]) -> None:
        model = model_of(params, agreed)
        self._answerer, self.added = Answerer(model, weights), model.added
        self.history = model.lags and model.lags + steps_recalled(model.lags)
        self._empty = np.full(
            (self.history + 1, 1 + len(model.columns)), np.nan
        )  # the clock, then the values
        self._tails: dict[str, Array] = {}

    def remember(self, rows: Rows, alarms: Array) -> None:
        self._extended(rows)

    def forget(self, name: str) -> None:
        self._tails.pop(name, None)

    def answers(self, rows: Rows) -> Mapping[str, Array]:
        asked = np.arange(len(rows))
        if self.history:
            asked += len(self._empty) * np.repeat(np.arange(1, len(rows.sizes) + 1), rows.sizes)
            rows = self._extended(rows)
        return self._answerer.answers(rows, asked)

    def _extended(self, new: Rows) -> Rows:
        """Each series' kept rows and then its new ones, the last of which are kept from now on."""
        table, length = np.column_stack([new.clock, new.values]), len(self._empty)
        pieces = []
        for name, start, size in zip(new.labels, new.starts.tolist(), new.sizes.tolist(), strict=True):
            pieces += [self._tails.get(name, self._empty), table[start : start + size]]
        table = np.concatenate(pieces)
        rows = Rows(new.labels, new.sizes + length, table[:, 0], table[:, 1:])
        firsts = rows.starts + new.sizes
        tails = table[firsts[:, None] + np.arange(length)]
        tails[:, 0, 0], tails[:, 0, 1:] = rows.known_at[firsts], rows.filled[firsts]
        self._tails.update(zip(new.labels, map(np.copy, tails), strict=True))
        return rows
