"""Times with the name of a zone, which parsers drop or refuse."""

import re
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import pandas as pd

from sdflmq_pso.tasks.tables.spelling import CellError

_NAMES_BY_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    -3: "ADT ART BRT",
    0: "UTC GMT WET",
    1: "CET MEZ WEST BST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT IDT",
    5: "PKT",
    7: "ICT WIB",
    8: "AWST HKT SGT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS = {name: hours for hours, names in _NAMES_BY_HOURS.items() for name in names.split()}
# These name several zones, unless the column also has the other season's name.
_WITH_SEASON = {("CST", "CDT"): -6, ("AST", "ADT"): -4, ("IST", "IDT"): 2, ("IST", "GMT"): 1}
_ZONED = re.compile(
    r"(?P<clock>.*?\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?)"
    r"(?: ?(?:UTC|GMT)? ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
    r"(?:Z? ?[(\[]?(?P<name>(?![AP]M\b)[A-Z]{3,5}|[A-Z][a-z]+(?:/[-\w]+)+|(?<=\()[^)]+)[)\]]?)?"
    r"(?P<year> \d{4})?"
)
_places = cache(available_timezones)


def split_zones(cells: "pd.Series[str]") -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """The cells with offsets in place of zones' names, and the places, such as Europe/Oslo, of the others."""
    places = pd.Series("", cells.index, dtype=object)
    named = cells[cells.str.contains(r":\d\d.*[A-Za-z]{3}")]
    matches = {at: found for at, cell in named.items() if (found := _ZONED.fullmatch(cell))}
    names = {found["name"] for found in matches.values()}
    hours = _HOURS | {name: offset for (name, other), offset in _WITH_SEASON.items() if other in names}
    plain, placed = {}, {}
    for at, found in matches.items():
        clock, name = found["clock"] + (found["year"] or ""), found["name"]
        if found["sign"]:
            plain[at] = f"{clock} {found['sign']}{found['hours']:0>2}:{found['minutes'] or '00'}"
        elif name in hours:
            whole, minutes = divmod(round(abs(hours[name]) * 60), 60)
            plain[at] = f"{clock} {'-' if hours[name] < 0 else '+'}{whole:02}:{minutes:02}"
        elif name and name in _places():
            plain[at], placed[at] = clock, name
        elif name:
            advice = "to ignore it, write it into a param like date_format=%Y-%m-%d %H:%M ZONE"
            raise CellError(found.string, f"has a zone whose offset is not certain: {advice}")
    cells = cells.copy()
    cells.update(pd.Series(plain, dtype=object))
    places.update(pd.Series(placed, dtype=object))
    return cells, places


def from_places(clocks: "pd.Series[pd.Timestamp]", places: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
    """Local clocks in UTC. An hour that comes twice in autumn counts as the later one."""
    for place in set(places) - {""}:
        local = clocks[places == place].dt.tz_localize(
            ZoneInfo(place), ambiguous=False, nonexistent="shift_forward"
        )
        clocks = clocks.mask(places == place, local.dt.tz_convert(None))
    return clocks
