"""Lengths of time as people type them, such as `90s`, `10m`, `1h30m` or `7d`."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.checks import MAX_SECONDS

_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")


def seconds_in(given: Any, name: str) -> float:
    """A bare number counts as seconds."""
    if isinstance(given, timedelta):
        given = given.total_seconds()
    if isinstance(given, int | float) and not isinstance(given, bool) and given >= 0:
        return min(given, MAX_SECONDS)
    text = given.strip().lower() if isinstance(given, str) and len(given) < 100 else ""
    text += "s" if re.fullmatch(_NUMBER, text) else ""
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise InputError(f"{name} must be a length of time, such as 30s, 10m, 6h or 7d, got {given!r:.80}")
    return min(sum(float(number) * _UNITS[unit] for number, unit in parts), MAX_SECONDS)


def _duration(given: Any, info: ValidationInfo) -> float:
    return seconds_in(given, str(info.field_name))


# In seconds, and 0 or more. Declare its option with `text=True`.
Duration = Annotated[float, BeforeValidator(_duration)]
