"""What a table's bytes and cells leave open: the user's word on it, and what training showed."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

from sdflmq_pso.tasks.params import TableParams

log = logging.getLogger(__name__)

PARAMS = ("decimal", "date_format", "missing", "encoding", "sheet", "bad_rows")
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
LARGEST = 1e30  # of a reading, whose square must be finite
SWITCHES = {"on": 1.0, "true": 1.0, "off": 0.0, "false": 0.0}


@lru_cache(maxsize=1 << 16)
def key(name: str) -> str:
    """What is left of a column's name without letter case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def label(cell: str | float) -> str:
    """What looks the same is the same, and 3.0 is 3."""
    if not isinstance(cell, str):
        return f"{cell:.15g}"
    words = unicodedata.normalize("NFKC", cell).strip("\0").split()
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(words))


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
    """The entries of `agreed` for the habits that all surveys share, and the markers that any has found.

    `skipped` counts the bad rows of all.
    """
    surveys, markers = list(surveys), dict[str, list[float]]()
    found = {
        (name, at) for own in surveys for name, values in own.get("markers", {}).items() for at in values
    }
    for name, value in sorted(found):
        log.warning("column %r holds %.15g, far from its other values: that is read as missing", name, value)
        markers.setdefault(name, []).append(value)
    entries = {"markers": markers, "skipped": sum(own.get("skipped", 0) for own in surveys)}
    shared = Habits.shared(map(Habits.of, surveys)).record()
    return shared | {name: entry for name, entry in entries.items() if entry}


@dataclass(frozen=True)
class Spelling:
    decimal: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    bad_rows: str | None = None
    habits: Habits = field(default_factory=Habits)
    markers: tuple[tuple[str, float], ...] = ()  # columns' keys, and values that training found to be missing
    finds_markers: bool = True  # whether a table's own far values, such as 9999, are missing too

    @classmethod
    def of(cls, params: TableParams, agreed: Mapping[str, Any] = {}, habits: bool = True) -> Self:
        """A client that trains takes no `habits`, since it may spell otherwise than the others."""
        markers = tuple(
            (key(name), at) for name, values in agreed.get("markers", {}).items() for at in values
        )
        given = {name: getattr(params, name) for name in PARAMS}
        return cls(**given, habits=Habits.of(agreed if habits else {}), markers=markers)

    @property
    def blanks(self) -> set[str]:
        """The cells that mean a missing value, in lower case."""
        return {*BLANKS, *(marker.casefold() for marker in self.missing)}

    def missing_numbers(self, column: str) -> list[float]:
        """The user's markers that are numbers, and those that training found in this column."""
        declared = [float(text) for text in self.missing if re.fullmatch(_PLAIN_NUMBER, text)]
        return declared + self.known_markers(column)

    def known_markers(self, column: str) -> list[float]:
        return [value for name, value in self.markers if name == key(column)]


class CellError(Exception):
    """A cell cannot be read. Its table knows the line. `why` must not quote the cell.

    `bad` lists every cell that is wrong in that way. It is empty where the fault is the whole column's.
    """

    def __init__(self, cell: str, why: str, bad: Sequence[str] = ()) -> None:
        self.cell, self.why, self.bad = cell, why, bad
