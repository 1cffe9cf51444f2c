"""Machines and their histories: read from the five predictive-maintenance tables, or generated."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.learners.examples import Array, generator
from sdflmq_pso.tasks.sources import listing, natural
from sdflmq_pso.tasks.tables.files import read_table
from sdflmq_pso.tasks.tables.numbers import markers
from sdflmq_pso.tasks.tables.spelling import Habits, Spelling, key
from sdflmq_pso.tasks.tables.table import Table

TIME, MACHINE = "datetime", "machineID"
SENSORS = ("volt", "rotate", "pressure", "vibration")


class Events(NamedTuple):
    """In order of hour, and within an hour of name."""

    hours: Array
    names: Array


@dataclass(frozen=True)
class Machine:
    """Times are whole hours since 1970. `span` is the first and last hour that the plant's tables cover."""

    id: str
    model: str
    age: float
    span: tuple[int, int]
    hours: Array
    sensors: Array
    errors: Events
    replacements: Events
    failures: Events
    habits: Habits = field(default_factory=Habits)
    markers: dict[str, float] = field(default_factory=dict)  # by sensor, for the whole plant


def read_plant(folder: Path, spelling: Spelling, labelled: bool = True) -> list[Machine]:
    """The machines that have telemetry, in order of id. Readings within one hour are averaged."""
    if not folder.exists():
        raise InputError(f"there is no file or folder {folder}")
    if folder.is_file():
        raise InputError(f"{folder} is a file: maintenance reads the folder that holds its five tables")
    telemetry = read_table(_file(folder, "telemetry"), [TIME, MACHINE, *SENSORS], spelling)
    readings = pd.DataFrame({name: telemetry.numbers(name) for name in SENSORS})
    suspects = markers({name: readings[name].to_numpy() for name in SENSORS})
    readings = readings.groupby([_ids(telemetry), _hours(telemetry)]).mean().dropna()
    if readings.empty:
        raise InputError(f"{telemetry.path} has no hour with all of {', '.join(SENSORS)}")
    register = read_table(_file(folder, "machines"), [MACHINE, "model", "age"], spelling)
    facts = dict(
        zip(_ids(register), zip(_names(register, "model"), register.numbers("age"), strict=True), strict=True)
    )
    errors = _events(folder, "errors", "errorID", spelling)
    replacements = _events(folder, "maint", "comp", spelling)
    failures = _events(folder, "failures", "failure", spelling) if labelled else {}
    hours = readings.index.get_level_values(1)
    span = int(hours.min()), int(max([hours.max(), *(events.hours[-1] for events in failures.values())]))
    none = Events(np.empty(0, np.int64), np.empty(0, object))
    machines = []
    for name, own in readings.groupby(level=0):
        if name not in facts:
            raise InputError(f"machine {name} has telemetry but is not in {register.path}")
        logged, replaced, failed = (
            events.get(str(name), none) for events in (errors, replacements, failures)
        )
        (model, age), times = facts[name], own.index.get_level_values(1).to_numpy()
        machine = Machine(str(name), model, age, span, times, own.to_numpy(), logged, replaced, failed)
        machines.append(replace(machine, habits=telemetry.habits, markers=suspects))
    return sorted(machines, key=lambda machine: natural(machine.id))


def _file(folder: Path, table: str) -> Path:
    pattern = rf"(.*[-_ ])?{table}(enance)?\.([ct]sv|txt|xlsx)(\.gz)?"
    found = [path for path in listing(folder) if re.fullmatch(pattern, path.name.lower())]
    # A workbook beside a CSV is what that was saved from.
    found = [path for path in found if re.search(r"(?i)\.[ct]sv", path.name)] or found
    if len(found) > 1:
        raise InputError(f"{folder} has two {table} tables, {found[0].name} and {found[1].name}: keep one")
    if not found:
        raise InputError(f"{folder} has no PdM_{table}.csv: maintenance needs it beside the other tables")
    return found[0]


def _ids(table: Table) -> Array:
    return table.required(MACHINE).to_numpy()


def _hours(table: Table) -> Array:
    return table.times(TIME).astype("datetime64[h]").astype(np.int64)


def _names(table: Table, column: str) -> Array:
    return table.required(column).map(key).to_numpy()


def _events(folder: Path, name: str, column: str, spelling: Spelling) -> dict[str, Events]:
    table = read_table(_file(folder, name), [TIME, MACHINE, column], spelling, empty=True)
    if table.cells.empty:
        return {}
    events = pd.DataFrame({"hour": _hours(table), "name": _names(table, column), "id": _ids(table)})
    return {
        str(machine): Events(own["hour"].to_numpy(), own["name"].to_numpy(object))
        for machine, own in events.sort_values(["hour", "name"]).groupby("id")
    }


def generate(name: str) -> Machine:
    """Sixty days in which each component's sensor drifts for two days, and logs an error, before it fails."""
    rng = generator(name)
    start = int(np.datetime64("2024-01-01T00").astype(np.int64))
    length = 60 * 24
    usual, spread = np.array([170, 450, 100, 40]), np.array([15, 50, 10, 5])
    noise = rng.standard_normal((length, len(SENSORS)))
    failed = np.arange(60, length - 24, 120) + rng.integers(24)
    parts = np.resize(rng.permutation(len(SENSORS)), len(failed))
    for hour, part in zip(failed, parts, strict=True):
        noise[hour - 48 : hour, part] += 1.5
    failures = Events(start + failed, np.array([f"comp{part + 1}" for part in parts], object))
    # Errors without a failure keep the flags alone from giving the answer.
    logged = np.concatenate([failed - 24, rng.integers(length, size=10)])
    codes = np.array([f"error{code + 1}" for code in [*parts, *rng.integers(5, size=10)]], object)
    errors = Events(start + np.sort(logged), codes[np.argsort(logged)])
    facts = f"model{rng.integers(1, 5)}", float(rng.integers(21)), (start, start + length - 1)
    return Machine(
        name, *facts, start + np.arange(length), usual + spread * noise, errors, failures, failures
    )
