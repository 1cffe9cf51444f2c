"""Dates and times as they are written, in one column or in several."""

import re
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.tables.spelling import CellError, Spelling, key
from sdflmq_pso.tasks.tables.zones import from_places, split_zones

Cells: TypeAlias = "pd.Series[str]"
Times: TypeAlias = "pd.Series[pd.Timestamp]"

_ADVICE = "set a param like date_format=%d/%m/%Y %H:%M"
NO_TIME = f"is not a time in the format of the column's first: correct it, or {_ADVICE}"
_END_OF_DAY = r"(?<=[ T])24(?=:00(?::00(?:[.,]0+)?)?(?![:.,]?\d))"
_ISO = r"(?:1[6-9]|2[01])\d\d(?:-\d\d(?:-\d\d(?:[ T].*)?)?|\d{4}(?:[ T].*)?|)"
_MONTH = r"(?i)(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTHS = re.findall("[a-z]{3}", _MONTH)
_WRITTEN = (
    r"(?i)^(?P<left>\d{1,4})(?P<mark>[-/.:, \u5e74]+)(?P<middle>\d\d?)[-/.:, \u6708]+(?P<right>\d{4}|\d\d?)"
    r"[.\u65e5]?(?:(?:[-T_:, ]+| at )(?P<hour>\d\d?)(?:[-:.h](?P<minute>\d\d)(?:[-:.](?P<second>\d\d"
    r"(?:[.,]\d+)?))?)? ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>Z|[-+]\d\d(?::?\d\d)?)?)?$"
)
# Rewritings, in this order, that leave `_WRITTEN` fewer forms to know. None of them guesses.
_PLAINER = {
    r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |(?<=\d)(?:st|nd|rd|th)\b": "",
    r"^([A-Za-z]+ \d\d?) (\d\d:[\d:.]+) (\d{4})": r"\1 \3 \2",  # C's ctime has the year after the clock
    r"^([A-Za-z]{3,}\.?)[-/ ]+(\d\d?)[-/, ]+(?=\d)": r"\2 \1 ",
    r"^([A-Za-z]{3,}\.?|\d\d?)[-/., ]+(\d{4})$": r"\2-\1-1",
    r"^(\d{4})[-/. ]+([A-Za-z]{3,}|\d\d?)$": r"\1-\2-1",
    r"^(\d\d?)([A-Za-z]{3})(?=\d)": r"\1 \2 ",
}
_STAMP = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-4])(?:[0-5]\d){0,2}(?:\d{3})?"
# Twelve or fourteen digits that may be a day, a month, a year and a time, or else Unix time.
_YEAR_THIRD = r"[0-3]\d[0-3]\d(?:19|20)\d\d(?:[0-5]\d){2,3}"
_SHORT = {  # dates that look like step numbers, each with the pattern of its digits
    "%Y%m": r"(?:19|20)\d{4}",
    "%Y.%m": r"(?:19|20)\d\d\.\d\d",
    "%m.%Y": r"\d\d?\.(?:19|20)\d\d",
    "%y%m%d": r"\d{6}",
    "%d%m%y": r"\d{5,6}",
    "%m%d%y": r"\d{5,6}",
    "%m%Y": r"\d\d?(?:19|20)\d\d",
}
_FIELDS = {
    "year": "year yr yy yyyy",
    "month": "month mon mo mnth",
    "day": "day dy dd",
    "hour": "hour hr hh",
    "minute": "minute min",
    "second": "second sec ss",
}


class Dates(NamedTuple):
    times: Times  # in UTC where the cells have zones
    order: str | None = None


def read_dates(cells: Cells, spelling: Spelling) -> Dates:
    """`cells` are a column's distinct values, in the order of the file. One format must fit them all."""
    if not spelling.date_format:
        if forms := _short_formats(cells):
            return Dates(_parse(cells.str.zfill(6), _one_of(forms, cells)))
        if len(lengths := set(cells.str.len())) == 1 and min(lengths) in (10, 12, 14, 17):
            cells = _spelt_out(cells) if cells.str.fullmatch(_STAMP).all() else cells
        if (counted := _counted(cells)) is not None:
            return Dates(counted)
    late = cells.str.contains(_END_OF_DAY)
    written = cells.mask(late, cells[late].str.replace(_END_OF_DAY, "00", regex=True))
    if spelling.date_format:
        try:
            times, order = _parse(written, spelling.date_format), None
        except (ValueError, re.error) as error:
            raise InputError(f"param date_format: {error}") from None
    else:
        written, places = split_zones(written)
        written, order = _as_iso(written, cells, spelling.habits.date_order)
        zoned = written.str.contains(r"[ T]\d[\d:.,]* ?(?:Z|[-+][\d:]+)$") | (places != "")
        _refuse(zoned != zoned.iloc[0], cells, "has no zone where other rows have one, or the reverse")
        times = from_places(_parse(written, "ISO8601"), places)
    _refuse(times.isna(), cells, NO_TIME)
    return Dates(times.mask(late, times + pd.Timedelta(days=1)), order)


def is_short_date(cells: Cells) -> bool:
    """Whether a column such as 202401 or 01.2024 holds dates, although it could be read as step numbers."""
    return bool(_short_formats(cells.drop_duplicates()))


def _short_formats(cells: Cells) -> list[str]:
    fits = [
        form
        for form, digits in _SHORT.items()
        if re.fullmatch(digits, cells.iloc[0])
        and cells.str.fullmatch(digits).all()
        and _parse(cells.str.zfill(6), form).notna().all()
    ]
    evenly = fits and "Y" not in fits[0] and len(set(np.diff(cells.astype(float)))) < 2
    return [] if evenly else fits


def _one_of(forms: list[str], cells: Cells) -> str:
    """Digits that are in order have the year first, if they can."""
    steps = set(np.sign(np.diff(cells.astype(float))))
    if len(forms) == 1 or (forms[0][1] in "Yy" and len(steps) < 2):
        return forms[0]
    raise CellError(cells.iloc[0], f"fits {' and '.join(forms)}: name the right one in the param date_format")


def _refuse(where: "pd.Series[bool]", cells: Cells, why: str) -> None:
    if where.any():
        bad = cells[where].tolist()
        raise CellError(bad[0], why, bad)


def _parse(cells: Cells, form: str) -> Times:
    times = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
    return times.dt.tz_localize(None).dt.as_unit("us")


def _spelt_out(stamps: Cells) -> Cells:
    """2024010813 is an hour of a day. As Unix time it would lie after 2030."""
    full = stamps.str.ljust(17, "0")
    return full.str.replace(r"(....)(..)(..)(..)(..)(..)(...)", r"\1-\2-\3 \4:\5:\6.\7", regex=True)


def _counted(cells: Cells) -> "Times | None":
    """A spreadsheet's days, or Unix time in the unit that puts it between 1973 and 2286."""
    counted = cells.str.fullmatch(r"[1-9]\d{4,18}([.,]\d+)?|\d[.,]\d+[eE]\+?\d\d?").all()
    if not counted or cells.str.fullmatch(_YEAR_THIRD).all():
        return None
    return from_counts(cells.str.replace(",", ".").astype(float))


def is_count(cell: str) -> bool:
    """Whether a column of numbers that begins with this cell can only be Unix time."""
    return bool(re.fullmatch(r"[1-9]\d{8,18}(\.\d+)?", cell)) and not re.fullmatch(
        f"{_STAMP}|{_YEAR_THIRD}", cell
    )


def from_counts(counts: "pd.Series[float]") -> "Times | None":
    if counts.between(1e4, 1e5, "left").all():
        return pd.to_datetime(counts, unit="D", origin="1899-12-30").dt.round("s")
    for per_second in (1, 1e3, 1e6, 1e9):
        if (counts / per_second).between(1e8, 1e10, "left").all():
            micros = (counts * 1e3).round() * 1e3 if per_second == 1 else counts / (per_second / 1e6)
            return pd.Series(micros.round().to_numpy(np.int64).astype("datetime64[us]"), counts.index)
    return None


def _as_iso(cells: Cells, originals: Cells, usual: str | None) -> tuple[Cells, str | None]:
    """The cells in ISO 8601, and the order of their fields if that had to be settled."""
    if cells.str.fullmatch(_ISO).all() and _parse(cells, "ISO8601").notna().all():
        return cells, None
    cells = cells.str.replace(
        r"^(\d{4})[- ]?Q([1-4])$", lambda at: f"{at[1]}-{int(at[2]) * 3 - 2}", regex=True
    )
    for pattern, plain in _PLAINER.items():
        cells = cells.str.replace(pattern, plain, regex=True)
    named = cells.str.match(r"\d+[-/., ]+[A-Za-z]{3}")
    cells = cells.str.replace(_MONTH, lambda found: str(_MONTHS.index(found[1].lower()) + 1), regex=True)
    fields = cells.str.replace(r"^(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3", regex=True).str.extract(_WRITTEN)
    _refuse(fields["left"].isna(), originals, NO_TIME)
    # A spreadsheet rewrites only the dates that it can read, and may swap their day and month.
    shapes = fields["mark"].str.strip().mask(named, "name") + (fields["left"].str.len() > 2).astype(str)
    shapes += (fields["right"].str.len() > 2).astype(str)
    _refuse(shapes != shapes.iloc[0], originals, NO_TIME)
    _refuse((fields["left"].str.len() < 4) & (fields["right"].str.len() < 2), originals, NO_TIME)
    order = None
    if len(fields["left"].iloc[0]) == 4:
        year, month, day = "left", "middle", "right"
    elif _year_first(
        fields[["left", "mark", "middle", "right"]], any(fields["hour"].notna()), originals, usual
    ):
        order, (year, month, day) = "year", ("left", "middle", "right")
    else:
        order = None if named.iloc[0] else _day_or_month(fields, originals, usual)
        year, month, day = ("right", "left", "middle") if order == "month" else ("right", "middle", "left")
    hours, half = fields["hour"].fillna("0").astype(int), fields["half"].fillna("").str.lower()
    hours = hours.mask((half != "") & (hours <= 12), hours % 12 + 12 * (half == "p"))
    parts = [fields[year].map(_year), fields[month], fields[day], hours, fields["minute"], fields["second"]]
    rows = zip(*(part.fillna("00") for part in parts), fields["zone"].fillna(""), strict=True)
    written = ["{}-{:0>2}-{:0>2}T{:02}:{}:{}{}".format(*row).replace(",", ".") for row in rows]
    return pd.Series(written, cells.index, dtype=object), order


def _year(digits: str) -> int:
    """A year of two digits is at most ten years ahead."""
    latest = date.today().year + 10
    return int(digits) if len(digits) > 2 else latest - (latest - int(digits)) % 100


def _year_first(fields: pd.DataFrame, timed: bool, cells: Cells, usual: str | None) -> bool:
    """23-03-01 may be in 2023 or in 2001. Read wrongly, the rows leap back and forth through the years."""
    if not ((fields["left"].str.len() == 2) & (fields["right"].str.len() == 2)).all():
        return False
    dates = fields.drop_duplicates()

    def travel(year: str, month: str, day: str) -> float:
        parts = {"year": dates[year].map(_year), "month": dates[month], "day": dates[day]}
        days = pd.to_datetime(pd.DataFrame(parts).astype(int), errors="coerce")
        return np.inf if days.isna().any() else float(days.diff().dt.days.abs().sum())

    first = travel("left", "middle", "right")
    last = min(travel("right", "middle", "left"), travel("right", "left", "middle"))
    if np.inf in (first, last):
        return first < last
    if usual:
        return usual == "year"
    # Where one field alone changes, a row a day and a row a year look the same.
    telling = timed or (dates.nunique() > 1).sum() > 1
    if telling and 10 * min(first, last) < max(first, last):
        return first < last
    if last <= first and not dates["mark"].str.contains("-").any():
        return False
    why = "may have the year first or last: set a param like date_format=%y-%m-%d"
    raise CellError(cells[dates.index[0]], why)


def _day_or_month(fields: pd.DataFrame, cells: Cells, usual: str | None) -> str | None:
    left, right = fields["left"].astype(int), fields["middle"].astype(int)
    day_first, month_first = bool((left > 12).any()), bool((right > 12).any())
    _refuse((right > 12) & day_first, cells, "has the month first, but other rows have the day first")
    if day_first or month_first:
        return "day" if day_first else "month"
    if fields["mark"].str.startswith(".").all() and usual != "month":
        return "day"
    if usual in ("day", "month"):
        return usual
    if len(unsettled := cells[left != right]):
        raise CellError(unsettled.iloc[0], f"may have the day or the month first: {_ADVICE}")
    return None


def joined(columns: Mapping[str, Cells]) -> Cells:
    """One text for each row from a date and its time of day, or from a year, a month and so on."""
    names = {word: place for place, words in enumerate(_FIELDS.values()) for word in words.split()}
    in_order = sorted(columns, key=lambda name: names.get(key(name), 0))
    parts = [columns[name] for name in (in_order if all(key(name) in names for name in columns) else columns)]
    if len(parts) == 2 and not _is_date(parts[0]) and _is_date(parts[1]):
        parts.reverse()
    if parts[0].str.fullmatch(r"\d{4}|\d\d").all():
        year, month, day = [*parts, pd.Series("1", parts[0].index)][:3]
        dates = year.map(_year).astype(str) + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)
        clock = parts[3:]
    else:
        # A spreadsheet's date comes with its midnight.
        dates, clock = parts[0].str.replace(r"[ T]00:00(:00)?$", "", regex=True), parts[1:]
    return dates + " " + _time_of_day(clock) if clock else dates


def _is_date(cells: Cells) -> bool:
    return bool(cells.head(100).str.contains(r"[-/]|\d{8}|\.\d{4}").all())


def _time_of_day(parts: list[Cells]) -> Cells:
    first = parts[0]
    if not first.str.isdecimal().all():
        first = first.str.replace(r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3", regex=True)
        return first.str.cat(pd.concat(parts[1:], axis=1), sep=" ") if parts[1:] else first
    if len(parts) == 1 and (width := first.str.len().max()) > 2:  # 930 is 09:30, and 93000 too
        digits = first.str.zfill(4 if width <= 4 else 6)
        return digits.str.replace(r"(\d\d)(?=\d)", r"\1:", regex=True)
    hour, *finer = (part.str.zfill(2) for part in parts)
    return hour.str.cat(pd.concat(finer, axis=1), sep=":") if finer else hour + ":00"
