"""Numbers as they are written: decimal marks, groups of digits, units, and markers for a missing value."""

import re

import numpy as np
import pandas as pd

from sdflmq_pso.tasks.learners.examples import Array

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
_MARKER = re.compile(r"-?(9{3,}(\.9+)?|3276[78]|65535|4294967295|214748364[78])|-99(\.9+)?|-200")
_REPEATS = 3  # of any other negative value before it is taken for a marker


def shown_mark(cells: "pd.Series[str]", counts: "pd.Series[int] | int" = 1) -> str | None:
    """The decimal mark of the cells that can be read in one way only."""
    point, comma = (cells.str.fullmatch(NUMBER[mark]) for mark in ".,")
    points, commas = ((point & ~comma) * counts).sum(), ((comma & ~point) * counts).sum()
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


def markers(values: Array) -> list[float]:
    """The values, such as -200 or 9999, that so clearly lie apart from a column that they are no readings."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for ordered, count in ((distinct, counts[:1].sum()), (distinct[::-1], counts[-1:].sum())):
        if len(ordered) >= 3 and _is_marker(float(ordered[0]), count, ordered[1:]):
            return [float(ordered[0]), *markers(values[values != ordered[0]])]
    return []


def _is_marker(value: float, count: int, rest: Array) -> bool:
    """`rest` are the column's other distinct values, the nearest first."""
    gap, spread, usual = abs(value - rest[0]), abs(rest[-1] - rest[0]), _MARKER.fullmatch(f"{value:.15g}")
    if value in (99, 99.9, 99.99):
        return bool(count >= _REPEATS and gap > 10 * spread)
    if len(rest) < 5:
        return bool(usual and gap > 10 * spread)
    edge = abs(rest[len(rest) // 10 + 1] - rest[0])
    if value < 0 <= rest.min() and count >= _REPEATS and (usual or value.is_integer()):
        return bool(gap > 3 * edge or (usual and gap > 3 * abs(rest[4] - rest[0])))
    return bool(usual) and gap > 3 * edge and gap > spread / 2
