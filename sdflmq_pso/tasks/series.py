"""Readings that come from sensors instead of a file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Fields = Mapping[str, float | str]

# Where a reading has its time, in any letter case, and where a file of readings may have it.
TIME_KEYS = ("time", "timestamp", "ts")
TIME_COLUMNS = (*TIME_KEYS, "datetime", "date")


@dataclass(frozen=True)
class Series:
    """The readings of one topic, oldest first.

    `times` are Unix seconds. A column holds floats, with NaN where a reading lacks the field, or else objects
    that are text or None. `alarms` marks the readings that raised an alarm.
    """

    name: str
    times: NDArray[np.float64]
    columns: Mapping[str, NDArray[Any]]
    alarms: NDArray[np.bool_] | None = None

    @classmethod
    def of(
        cls, name: str, readings: Iterable[tuple[float, Fields]], alarms: Sequence[bool] | None = None
    ) -> Self:
        """From each reading's time and fields. A field of both numbers and text takes the commoner type."""
        listed = list(readings)
        names = dict.fromkeys(field for _, fields in listed for field in fields)
        columns = {field: _column([fields.get(field) for _, fields in listed]) for field in names}
        times = np.array([time for time, _ in listed], np.float64)
        return cls(name, times, columns, None if alarms is None else np.array(alarms, bool))


class SeriesSource(Protocol):
    def series(self, params: Mapping[str, Any]) -> Iterable[Series]:
        """The readings as they are now, for a run with these params."""


def as_dates(seconds: NDArray[np.float64]) -> NDArray[np.datetime64]:
    return np.round(seconds * 1e6).astype(np.int64).astype("datetime64[us]")


def _column(values: list[float | str | None]) -> NDArray[Any]:
    texts = sum(isinstance(value, str) for value in values)
    if 2 * texts > len(values) - values.count(None):
        return np.array([value if isinstance(value, str) else None for value in values], object)
    return np.array([None if isinstance(value, str) else value for value in values], np.float64)
