"""Publishes a table's rows as a sensor would."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.gateway.sensors import address_of
from sdflmq_pso.protocol.sensor_topics import check_topic
from sdflmq_pso.settings.gateway import ReplaySettings
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part, parts_of
from sdflmq_pso.tasks.series import TIME_COLUMNS, TIME_KEYS
from sdflmq_pso.tasks.tables.files import read_table
from sdflmq_pso.tasks.tables.spelling import PARAMS, Spelling, key
from sdflmq_pso.tasks.tables.table import Table
from sdflmq_pso.transport.connection import Connection

log = logging.getLogger(__name__)

_PARAMS = ("time", "client", *PARAMS)
# So many rows are sent before the broker must confirm them.
_UNCONFIRMED = 200
_PATIENCE_SECONDS = 60


class Row(NamedTuple):
    # Since the first row of the file.
    seconds: float
    topic: str
    payload: bytes


def replay(file: Path, settings: ReplaySettings) -> int:
    """Return the number of rows, once the broker has confirmed them all."""
    address, errors = address_of(settings), list[Error]()
    rows, sent = read_rows(file, settings.topic, settings.params), 0
    with closing(Connection(address, [], on_error=errors.append)) as connection:
        connection.open()
        seconds = rows[-1].seconds / settings.speed
        log.info(
            "sending %d rows to %s, which takes %.0f s at speed %g",
            len(rows),
            address,
            seconds,
            settings.speed,
        )
        start, told = time.monotonic(), False
        while sent < len(rows):
            while (wait := start + rows[sent].seconds / settings.speed - time.monotonic()) > 0:
                time.sleep(min(wait, 3600))
            reached = time.monotonic() - start
            due = [row for row in rows[sent : sent + _UNCONFIRMED] if row.seconds / settings.speed <= reached]
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not (connection.deliver([row[1:] for row in due]) or errors):
                if time.monotonic() > deadline:
                    raise RunError(f"the broker at {address} has gone, after {sent} of {len(rows)} rows")
                time.sleep(0.2)
            if errors:
                raise errors[0]
            sent += len(due)
            if connection.unmatched and not told:
                log.warning("nobody listens, so the broker drops these rows: start the gateway first")
                told = True
    return sent


def read_rows(file: Path, topic: str, given: dict[str, Any]) -> list[Row]:
    """In order of time. With the param `client`, each value of that column has a level under `topic`."""
    if others := [name for name in given if name not in _PARAMS]:
        raise InputError(f"replay has no param {others[0]!r:.80}: it takes {', '.join(_PARAMS)}")
    params = CsvParams(**get_task("csv").params(given))
    spelling = Spelling.of(params)
    table = read_table(
        file, [name for name in (params.time, params.client) if name], spelling, wanted=TIME_COLUMNS
    )
    column = params.time or _time_column(table)
    parts = parts_of(table, Layout(spelling, None, column, params.client, (), (), others=True))
    if parts[0].repeated:
        raise InputError(f"{file} has two columns named {parts[0].repeated[0]!r:.80}")
    if parts[0].rows.columns.empty:
        raise InputError(f"{file} has no column of values")
    # A gateway finds a time under the param `time` or under one of a few names, so a row may need both.
    own = table.find(column) if column else None
    names = [own] if own and key(own) in TIME_KEYS else ["time", *filter(None, [own])]
    first = min(part.times[0] for part in parts)
    rows = [
        row
        for part in parts
        for row in _rows(part, check_topic(f"{topic}/{part.label}") if params.client else topic, names, first)
    ]
    return sorted(rows, key=lambda row: row.seconds)


def _time_column(table: Table) -> str | None:
    if table.find("date") and table.find("time"):
        return "date+time"
    return next(filter(None, map(table.find, TIME_COLUMNS)), None)


def _rows(part: Part, topic: str, time_names: list[str], first: Any) -> Iterator[Row]:
    """Rows without dates are a second apart for each step or row, and take their time from their arrival."""
    dated = part.times.dtype.kind == "M"
    seconds = (part.times - first) / (np.timedelta64(1, "s") if dated else 1)
    names, columns = list(part.rows.columns), [part.rows[name].tolist() for name in part.rows.columns]
    for when, since, *values in zip(part.times.tolist(), seconds.tolist(), *columns, strict=True):
        stamps = dict.fromkeys(time_names, when) if dated else {}
        yield Row(since, topic, orjson.dumps(dict(zip(names, values, strict=True)) | stamps))
