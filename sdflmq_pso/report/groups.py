"""Which runs are seeds of one setting, and what to call each such group."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sdflmq_pso.report.pages import flatten
from sdflmq_pso.store.records import Record

# These say where a run took place or what it kept, and leave its learning as it is.
_INCIDENTAL = ("federation", "broker", "credentials", "client_id", "engine", "workers", "track", "keep_every")
_MOST_NAMED = 4


@dataclass(frozen=True)
class Compared:
    """One run. `name` is the path to its folder from where the compared folders part."""

    name: str
    folder: Path
    summary: dict[str, Any]
    records: Sequence[Record]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """With what `configure=` gave the first round, since that is where a script sets its rates."""
        configured = {"configure": self.records[0].config} if self.records else {}
        return flatten(self.summary.get("settings", {}) | configured)

    @property
    def seeds(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key.rpartition(".")[2] == "seed"}

    @property
    def setup(self) -> dict[str, Any]:
        """The settings that shape what the run learns, without its seeds."""
        others = {*_INCIDENTAL, *self.seeds}
        return {key: value for key, value in self.settings.items() if key not in others}

    @property
    def place(self) -> dict[str, Any]:
        return {key: self.settings.get(key) for key in _INCIDENTAL}

    @property
    def family(self) -> str:
        """Its name, with `*` for the seed."""
        return re.sub(rf"(.*)(?<!\d)0*{re.escape(str(self.settings.get('seed')))}(?!\d)", r"\1*", self.name)


@dataclass(frozen=True)
class Group:
    label: str
    colour: int
    runs: Sequence[Compared]


def side_by_side(columns: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {key: [column.get(key) for column in columns] for keys in columns for key in keys}


def differences(columns: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {key: row for key, row in side_by_side(columns).items() if any(value != row[0] for value in row)}


def group_runs(runs: Sequence[Compared]) -> list[Group]:
    setups = _split(runs, lambda run: repr(sorted(run.setup.items())))
    differing = _telling(differences([alike[0].setup for alike in setups]))
    groups: list[Group] = []
    for index, alike in enumerate(setups):
        shared = [_spelled(key, row[index]) for key, row in differing.items()]
        for own, seeds in _by_seeds(alike):
            label = ", ".join(filter(None, [*shared, own])) or _name(seeds)
            groups.append(Group(f"{label} ({len(seeds)} seeds)" if seeds[1:] else label, len(groups), seeds))
    return groups


def _by_seeds(runs: Sequence[Compared]) -> list[tuple[str, list[Compared]]]:
    """The fewest groups in which no seed comes twice, each with what tells it from the others.

    Two runs with the same settings and seed differ in something else, such as their clients' code or their
    broker, and averaging them would hide just what was to be compared.
    """
    moved = differences([run.place for run in runs])
    namings: list[Callable[[Compared], str]] = [
        lambda run: "",
        lambda run: ", ".join(_spelled(key, run.place[key]) for key in moved if key != "federation"),
        lambda run: run.family,
        lambda run: run.name,
    ]
    ways = ([(naming(group[0]), group) for group in _split(runs, naming)] for naming in namings)
    sound = [way for way in ways if all(len({repr(r.seeds) for r in own}) == len(own) for _, own in way)]
    return [(_name(own) if label == own[0].family else label, own) for label, own in min(sound, key=len)]


def _name(runs: Sequence[Compared]) -> str:
    if len(runs) == 1:
        return runs[0].name
    return runs[0].family if len({run.family for run in runs}) == 1 else "all runs"


def _split(runs: Iterable[Compared], key: Callable[[Compared], Hashable]) -> list[list[Compared]]:
    found: dict[Hashable, list[Compared]] = {}
    for run in runs:
        found.setdefault(key(run), []).append(run)
    return list(found.values())


def _telling(rows: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Of many settings that differ, a legend has room only for those that tell one more group apart."""

    def apart(some: dict[str, list[Any]]) -> int:
        return len(set(map(repr, zip(*some.values(), strict=True))))

    kept: dict[str, list[Any]] = {}
    for key, row in rows.items():
        if len(kept) < _MOST_NAMED or apart(kept | {key: row}) > apart(kept):
            kept[key] = row
    return kept


def _spelled(key: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return key if value else f"no {key}"
    return f"{key}={value}"
