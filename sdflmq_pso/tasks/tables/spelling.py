"""What a table's bytes and cells leave open: the user's word on it, and what training showed."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

from sdflmq_pso.tasks.params import TableParams

log = logging.getLogger(__name__)

PARAMS = ("decimal", "date_format", "missing", "encoding", "sheet")


@lru_cache(maxsize=1 << 16)
def key(name: str) -> str:
    """What is left of a column's name without letter case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


class Habits(NamedTuple):
    """What a table showed of its spelling. The few rows given to `predict` may not show it again."""

    date_order: str | None = None  # "day", "month" or "year": whichever comes first
    marks: str | None = None  # the separator, then the decimal mark

    @classmethod
    def shared(cls, shown: Iterable["Habits"]) -> Self:
        """The habits that no table contradicts."""
        kinds = [set(values) - {None} for values in zip(*shown, strict=True)]
        return cls(*(values.pop() if len(values) == 1 else None for values in kinds))

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        return cls(*map(record.get("habits", {}).get, cls._fields))

    def record(self) -> dict[str, Any]:
        """The entry for a survey or for `agreed`."""
        known = {name: value for name, value in self._asdict().items() if value}
        return {"habits": known} if known else {}


def settled(surveys: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The entries of `agreed` for the habits that all surveys share, and the markers that any has found."""
    surveys, markers = list(surveys), dict[str, list[float]]()
    found = {
        (name, at) for own in surveys for name, values in own.get("markers", {}).items() for at in values
    }
    for name, value in sorted(found):
        log.warning("column %r holds %.15g, far from its other values: that is read as missing", name, value)
        markers.setdefault(name, []).append(value)
    return Habits.shared(map(Habits.of, surveys)).record() | ({"markers": markers} if markers else {})


@dataclass(frozen=True)
class Spelling:
    decimal: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    habits: Habits = field(default_factory=Habits)
    markers: tuple[tuple[str, float], ...] = ()  # columns' keys, and values that training found to be missing

    @classmethod
    def of(cls, params: TableParams, agreed: Mapping[str, Any] = {}, habits: bool = True) -> Self:
        """A client that trains takes no `habits`, since it may spell otherwise than the others."""
        markers = tuple(
            (key(name), at) for name, values in agreed.get("markers", {}).items() for at in values
        )
        given = {name: getattr(params, name) for name in PARAMS}
        return cls(**given, habits=Habits.of(agreed if habits else {}), markers=markers)


class CellError(Exception):
    """A cell cannot be read. Its table knows the line. `why` must not quote the cell."""

    def __init__(self, cell: str, why: str) -> None:
        self.cell, self.why = cell, why
