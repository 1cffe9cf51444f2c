"""Dates and times as they are written, in one column or in several."""

import re
import warnings
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.tables.spelling import CellError, Spelling, key
from sdflmq_pso.tasks.tables.zones import from_places, split_zones

Cells: TypeAlias = "pd.Series[str]"
Times: TypeAlias = "pd.Series[pd.Timestamp]"

ADVICE = "set a param like date_format=%d/%m/%Y %H:%M"
_END_OF_DAY = r"(?<=[ T])24(?=:00(?::00(?:[.,]0+)?)?(?![:.,]?\d))"
_DATE = r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d)"
_STAMP = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-4])(?:[0-5]\d){0,2}(?:\d{3})?"
_FIELDS = {
    "year": "year yr yy yyyy",
    "month": "month mon mo mnth",
    "day": "day dy dd",
    "hour": "hour hr hh",
    "minute": "minute min",
    "second": "second sec ss",
}


class Dates(NamedTuple):
    times: Times  # in UTC where the cells have zones; NaT where a cell is no time
    order: str | None = None


def read_dates(cells: Cells, spelling: Spelling) -> Dates:
    """`cells` are a column's distinct values, in the order of the file."""
    if not spelling.date_format:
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
        times, order = _written(written, cells, spelling.habits.date_order)
        times = from_places(times, places)
    return Dates(times.mask(late, times + pd.Timedelta(days=1)), order)


def _parse(cells: Cells, form: str, dayfirst: bool = False) -> Times:
    times = pd.to_datetime(cells, format=form, dayfirst=dayfirst, utc=True, errors="coerce")
    return times.dt.tz_localize(None).dt.as_unit("us")


def _spelt_out(stamps: Cells) -> Cells:
    """2024010813 is an hour of a day. As Unix time it would lie after 2030."""
    full = stamps.str.ljust(17, "0")
    return full.str.replace(r"(....)(..)(..)(..)(..)(..)(...)", r"\1-\2-\3 \4:\5:\6.\7", regex=True)


def _counted(cells: Cells) -> "Times | None":
    """A spreadsheet's days, or Unix time in the unit that puts it between 1973 and 2286."""
    if not cells.str.fullmatch(r"\d{5,19}([.,]\d+)?|\d[.,]\d+[eE]\+?\d\d?").all():
        return None
    counts = cells.str.replace(",", ".").astype(float)
    if counts.between(1e4, 1e5, "left").all():
        return pd.to_datetime(counts, unit="D", origin="1899-12-30").dt.round("s")
    for per_second in (1, 1e3, 1e6, 1e9):
        if (counts / per_second).between(1e8, 1e10, "left").all():
            micros = (counts * 1e3).round() * 1e3 if per_second == 1 else counts / (per_second / 1e6)
            return pd.Series(micros.round().to_numpy(np.int64).astype("datetime64[us]"), cells.index)
    return None


def _written(cells: Cells, originals: Cells, usual: str | None) -> Dates:
    times = _parse(cells, "ISO8601")
    rest = cells[times.isna() & cells.str.contains(r"\d.*\d")]
    # Without a year the parser would take today's date, which nobody meant.
    rest = rest[rest.str.contains(r"\d{4}|\w+[-/. ]+\w+[-/., ]+\d\d(?![:\d])")]
    if rest.empty:
        return Dates(times)
    fields = rest.str.extract(_DATE).dropna().set_axis(["left", "mark", "middle", "right"], axis=1)
    order = None
    if not fields.empty:
        timed = bool(rest.str.contains(":").any())
        year_first = _year_first(fields, timed, originals, usual)
        order = "year" if year_first else _day_or_month(fields, originals, usual)
        if (fields["right"].str.len() == 2).any():
            rest = rest.str.replace(_DATE, lambda found: _with_century(found, year_first), regex=True)
    dayfirst = order == "day"
    with warnings.catch_warnings(action="ignore"):
        # One format is read fifty times faster than each cell in its own.
        if form := guess_datetime_format(rest.iloc[0], dayfirst=dayfirst):
            times = times.fillna(_parse(rest, form))
        return Dates(times.fillna(_parse(rest[times.isna()[rest.index]], "mixed", dayfirst)), order)


def _year(digits: str) -> int:
    """A year of two digits is at most ten years ahead."""
    latest = date.today().year + 10
    return int(digits) if len(digits) > 2 else latest - (latest - int(digits)) % 100


def _with_century(found: re.Match[str], year_first: bool) -> str:
    left, mark, middle, right = found.groups()
    if year_first:
        return f"{_year(left)}-{middle:0>2}-{right}"
    return mark.join([left, middle, str(_year(right))])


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
    if last <= first and (dates["mark"] != "-").all():
        return False
    why = "may have the year first or last: set a param like date_format=%y-%m-%d"
    raise CellError(cells[dates.index[0]], why)


def _day_or_month(fields: pd.DataFrame, cells: Cells, usual: str | None) -> str | None:
    left, right = fields["left"].astype(int), fields["middle"].astype(int)
    day_first, month_first = bool((left > 12).any()), bool((right > 12).any())
    if day_first and month_first:
        raise CellError(
            cells[cast(int, (right > 12).idxmax())], "has the month first, but other rows have the day first"
        )
    if day_first or month_first:
        return "day" if day_first else "month"
    if (fields["mark"] == ".").all() and usual != "month":
        return "day"
    if usual in ("day", "month"):
        return usual
    if (left == right).all():
        return None
    raise CellError(
        cells[cast(int, (left != right).idxmax())], f"may have the day or the month first: {ADVICE}"
    )


def joined(columns: Mapping[str, Cells]) -> Cells:
    """One text for each row from a date and its time of day, or from a year, a month and so on."""
    names = {word: place for place, words in enumerate(_FIELDS.values()) for word in words.split()}
    in_order = sorted(columns, key=lambda name: names.get(key(name), 0))
    parts = [columns[name] for name in (in_order if all(key(name) in names for name in columns) else columns)]
    if len(parts) == 2 and not _is_date(parts[0]) and _is_date(parts[1]):
        parts.reverse()
    if parts[0].str.fullmatch(r"\d{4}|\d\d").all():
        year, month, day = [*parts, pd.Series("1", parts[0].index)][:3]
        if not month.str.isdecimal().all():
            month = (
                pd.to_datetime(month.str[:3], format="%b", errors="coerce").dt.strftime("%m").fillna(month)
            )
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
