"""Numbers as they are written: decimal marks, groups of digits, units, and markers for a missing value."""

import logging
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from sdflmq_pso.tasks.learners.examples import Array

log = logging.getLogger(__name__)

_GROUPING = "[ '\u2019\u00a0\u202f]"
NUMBER = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]|{_GROUPING})\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][-+]?\d+)?"
    for mark, other in (".,", ",.")
}
ANY_NUMBER = "|".join(NUMBER.values())
_CURRENCY = "$\u00a2-\u00a5\u20a0-\u20bf"
_SIGN = rf"(?:[^\W\d_]|[%\u2030\u00b0\u2103\u2109{_CURRENCY}])"
_MEASURE = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<before>[A-Z]{{0,2}}[{_CURRENCY}]|EUR|USD|GBP|CHF)\s?)?(?P<number>{ANY_NUMBER})"
    rf"(?:\s*(?P<after>(?:\u00b0 )?{_SIGN}+(?:\^?[23])?(?:[/\u00b7 ]{_SIGN}+(?:\^?[23])?)?))?"
)
_ASCII = {0x2212: "-"} | {wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}
_REPEATS = 3  # of a value before it is taken for a marker


def shown_mark(cells: "pd.Series[str]") -> str | None:
    """The decimal mark of the cells that can be read in one way only."""
    point, comma = (cells.str.fullmatch(NUMBER[mark]) for mark in ".,")
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    return None if not points + commas else "." if points >= commas else ","


def plain_signs(cells: "pd.Series[str]") -> "pd.Series[str]":
    """With ASCII digits, and the minus in front: accountants write (5), and some programs 5-."""
    text = "\n".join([*cells.tolist(), ""])
    if not text.isascii():
        cells = cells.str.translate(_ASCII)
    if re.search(r"\d[-)]\n", text):
        cells = cells.str.replace(rf"^(?:\(({ANY_NUMBER})\)|({ANY_NUMBER})-)$", r"-\1\2", regex=True)
    return cells


def measure(cell: str) -> tuple[str, str] | None:
    """The number and the unit of `12 kW`, `61%` or `-$5`. A bare number has an empty unit."""
    if not (found := _MEASURE.fullmatch(cell)):
        return None
    unit = f"{found['before'] or ''}{found['after'] or ''}".replace(" ", "").replace("\u00ba", "\u00b0")
    return found["sign"] + found["number"], unit


def likely_marker(values: Array) -> float | None:
    """A repeated value at one end of the column, so far from the others that it is hardly a reading."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 6:
        return None
    for ordered, count in ((distinct, counts[0]), (distinct[::-1], counts[-1])):
        value, rest = float(ordered[0]), ordered[1:]
        gap, spread = abs(value - rest[0]), abs(rest[-1] - rest[0])
        edge = abs(rest[len(rest) // 10 + 1] - rest[0])
        usual = re.fullmatch(r"-?(9{2,}(\.9+)?|3276[78]|65535|4294967295|214748364[78])", f"{value:.15g}")
        # Zero is far from the readings of any machine that is sometimes off.
        if value and (usual or (value.is_integer() and count >= _REPEATS)):
            lone_negative = value < 0 <= rest[0] and count >= _REPEATS
            if gap > 3 * edge and (lone_negative or gap > 2 * spread or (usual and gap > spread / 2)):
                return value
    return None


def markers(columns: Mapping[str, Array]) -> dict[str, float]:
    found = {name: likely_marker(values) for name, values in columns.items()}
    return {name: value for name, value in found.items() if value is not None}


def warn_of_markers(clients: Iterable[Mapping[str, float]]) -> None:
    for name, value in sorted({pair for found in clients for pair in found.items()}):
        log.warning(
            "column %r holds %.15g, far from its other values: if that stands for no reading, "
            "add it to the param missing, as in missing=%.15g",
            *(name, value, value),
        )
