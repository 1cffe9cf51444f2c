"""Reading a plant's machines from the five predictive-maintenance tables."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.hashing import alias
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.maintenance.machines import MACHINE, SENSORS, TIME, Events, Machine
from sdflmq_pso.tasks.sources import listing, natural
from sdflmq_pso.tasks.tables.files import parsed, read_table
from sdflmq_pso.tasks.tables.spelling import Spelling, key
from sdflmq_pso.tasks.tables.table import Table


def read_plant(folder: Path, spelling: Spelling, labelled: bool = True) -> list[Machine]:
    """The machines that have telemetry, in order of id. Readings within one hour are averaged."""
    if not folder.exists():
        raise InputError(f"there is no file or folder {folder}")
    if folder.is_file():
        raise InputError(f"{folder} is a file: maintenance reads the folder that holds its five tables")
    telemetry = _file(folder, "telemetry")
    register = read_table(
        _file(folder, "machines"), [MACHINE, "model", "age"], replace(spelling, bad_rows=None)
    )
    models = map(alias, _names(register, "model"))
    facts = dict(zip(_ids(register), zip(models, register.numbers("age"), strict=True), strict=True))

    def hourly(telemetry: Table) -> tuple[pd.DataFrame, dict[str, Any]]:
        readings = pd.DataFrame({name: telemetry.readings(name) for name in SENSORS})
        readings = readings.groupby([_ids(telemetry), _hours(telemetry)]).mean().dropna()
        if readings.empty:
            raise InputError(f"{telemetry.path} has no hour with all of {', '.join(SENSORS)}")
        if not (listed := telemetry.required(MACHINE).isin(facts)).all():
            raise telemetry.fault(MACHINE, ~listed, f"has telemetry but is not in {register.path}")
        return readings, telemetry.habits.record() | {"markers": telemetry.markers}

    (readings, spelt), skipped = parsed(read_table(telemetry, [TIME, MACHINE, *SENSORS], spelling), hourly)
    errors = _events(folder, "errors", "errorID", spelling)
    replacements = _events(folder, "maint", "comp", spelling)
    failures = _events(folder, "failures", "failure", spelling) if labelled else {}
    hours = readings.index.get_level_values(1)
    span = int(hours.min()), int(max([hours.max(), *(events.hours[-1] for events in failures.values())]))
    none = Events(np.empty(0, np.int64), np.empty(0, object))
    machines = []
    for name, own in readings.groupby(level=0):
        logged, replaced, failed = (
            events.get(str(name), none) for events in (errors, replacements, failures)
        )
        (model, age), times = facts[name], own.index.get_level_values(1).to_numpy()
        logged = Events(logged.hours, np.array([*map(alias, logged.names)], object))
        machines.append(
            Machine(str(name), model, age, span, times, own.to_numpy(), logged, replaced, failed, spelt)
        )
    first, *others = sorted(machines, key=lambda machine: natural(machine.id))
    # The clients that share a folder count its bad rows once.
    return [replace(first, spelt=spelt | {"skipped": skipped}) if skipped else first, *others]


def _file(folder: Path, table: str) -> Path:
    pattern = rf"(.*[-_ ])?{table}(enance)?\.([ct]sv|txt|xlsx|jsonl|parquet)(\.gz)?"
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
    events, _ = parsed(
        table, lambda own: pd.DataFrame({"hour": _hours(own), "name": _names(own, column), "id": _ids(own)})
    )
    return {
        str(machine): Events(own["hour"].to_numpy(), own["name"].to_numpy(object))
        for machine, own in events.sort_values(["hour", "name"]).groupby("id")
    }
