"""What a table's bytes and cells leave open: the user's word on it, and what training showed."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from sdflmq_pso.tasks.params import TableParams

PARAMS = ("decimal", "date_format", "missing", "encoding", "sheet")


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


@dataclass(frozen=True)
class Spelling:
    decimal: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    habits: Habits = field(default_factory=Habits)

    @classmethod
    def of(cls, params: TableParams, agreed: Mapping[str, Any] = {}) -> Self:
        return cls(**{name: getattr(params, name) for name in PARAMS}, habits=Habits.of(agreed))


class CellError(Exception):
    """A cell cannot be read. Its table knows the line."""

    def __init__(self, cell: str, why: str) -> None:
        self.cell, self.why = cell, why
