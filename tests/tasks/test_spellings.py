"""Other ways to write the same times, numbers and files."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.tables.files import read_table, tables
from sdflmq_pso.tasks.tables.numbers import markers
from sdflmq_pso.tasks.tables.spelling import Habits, Spelling
from sdflmq_pso.tasks.tables.table import Table

HOURS = pd.date_range("2023-03-12 22:00", periods=5, freq="h")
EPOCH = datetime(1970, 1, 1)


def table(spelling=None, **columns):
    cells = pd.DataFrame(columns, dtype=object)
    return Table("a.csv", cells.set_axis(cells.index + 2), spelling or Spelling())


def written(form, shift=0):
    return lambda at: (at + timedelta(hours=shift)).strftime(form)


def until_24(form):
    return lambda at: (at - timedelta(hours=1)).strftime(form.replace("%H", f"{at.hour or 24:02}"))


@pytest.mark.parametrize(
    "spell",
    [
        written("%Y%m%d%H"),
        written("%Y%m%d%H%M"),
        written("%Y%m%d%H%M%S"),
        written("%y/%m/%d %H:%M"),
        written("%d %m %Y %H:%M"),
        written("%d / %m / %Y %Hh%M"),
        written("%d:%m:%Y %H:%M:%S"),
        written("%d. %m. %Y %H.%M"),
        written("%Y/%m/%d %I %p"),
        written("%Y%m%dT%H%M%S"),
        written("%Y-%m-%d_%H-%M-%S"),
        written("%d-%b-%y %H:%M"),
        written("%d%b%Y:%H:%M:%S"),
        written("%d/%b/%Y:%H:%M:%S +0100", 1),
        written("%A, %B %dth, %Y at %I:%M %p"),
        written("%d-%m-%y %H:%M"),
        written("%m/%d/%y %I:%M %p"),
        *(lambda at, unit=unit: str((at - EPOCH) // timedelta(seconds=1) * unit) for unit in (10**6, 10**9)),
        until_24("%Y-%m-%d %H:00"),
        until_24("%Y-%m-%dT%H:00:00Z"),
        until_24("%d/%m/%Y %H:00:00"),
        until_24("%Y%m%d%H"),
        written("%Y-%m-%d %H:%M:%S UTC"),
        written("%Y-%m-%d %H:%M:%S.000 +0100 CET", 1),
        written("%d.%m.%Y %H:%M MEZ", 1),
        written("%d %b %Y %I:%M %p EDT", -4),
        written("%Y-%m-%d %H:%M UTC+2", 2),
        written("%a %b %d %H:%M:%S PDT %Y", -7),
        written("%a, %d %b %Y %H:%M:%S GMT"),
        written("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)", 1),
        written("%Y-%m-%dT%H:%M:%S+01:00[Europe/Oslo]", 1),
        written("%Y-%m-%d %H:%M Asia/Tokyo", 9),
    ],
)
def test_a_time_in_one_column(spell):
    assert table(at=list(map(spell, HOURS))).times("at").tolist() == HOURS.tolist()


@pytest.mark.parametrize(
    "spells",
    [
        {"Date": written("%d/%m/%Y"), "Time": written("%H.%M.%S")},
        {"Time": written("%I:%M %p"), "Date": written("%Y-%m-%d")},
        {"Date": written("%Y-%m-%d 00:00:00"), "Hour": lambda at: str(at.hour)},
        {"Date": until_24("%Y%m%d"), "Hour": until_24("%H")},
        {"Date": written("%Y-%m-%d"), "Time": lambda at: str(at.hour * 100)},
        {"Date": written("%Y-%m-%d"), "Hour": written("%H"), "Minute": lambda at: "0"},
        {"Jahr": written("%Y"), "Monat": written("%b"), "Tag": written("%d"), "Stunde": written("%H")},
        {"hour": written("%H"), "day": written("%d"), "month": lambda at: "3", "year": written("%y")},
    ],
)
def test_a_time_in_several_columns(spells):
    columns = {name: list(map(spell, HOURS)) for name, spell in spells.items()}
    assert table(**columns).times("+".join(columns)).tolist() == HOURS.tolist()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    start=st.dates(date(1950, 1, 1), date(2020, 1, 1)),
    step=st.sampled_from(["D", "7D", "MS"]),
    count=st.integers(3, 80),
    form=st.sampled_from(["%y-%m-%d", "%d-%m-%y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y"]),
)
def test_two_digit_years_are_read_rightly_or_asked_about(start, step, count, form):
    days = pd.date_range(start, periods=count, freq=step)
    cells = list(days.strftime(form))
    try:
        times = table(day=cells).times("day")
    except InputError:
        times = table(Spelling(date_format=form), day=cells).times("day")
        days = pd.to_datetime(cells, format=form)
    assert times.tolist() == days.tolist()


def test_training_settles_what_a_few_rows_leave_open():
    for order, day in (("day", "2024-02-03"), ("month", "2024-03-02")):
        assert table(Spelling(habits=Habits(order)), day=["03/02/2024"]).times("day") == np.datetime64(day)
    assert table(Spelling(habits=Habits("year")), day=["24-02-03"]).times("day") == np.datetime64(
        "2024-02-03"
    )
    assert Habits.shared([Habits("day", ";,"), Habits("month"), Habits()]) == Habits(None, ";,")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"at": ["23-03-01", "23-03-02"]}, "line 2: at '23-03-01' may have the year first or last"),
        ({"at": ["01 02 2024", "02 02 2024"]}, "line 2: .* may have the day or the month first"),
        ({"at": ["2024-01-03", "13/03/2024"]}, "line 3: .* is not a time in the format"),
        ({"at": ["13.01.2024", "1/2/2024"]}, "line 3: .* is not a time in the format"),
        ({"at": ["2024-01-01 10:00", "2024-01-01 11:00+02:00"]}, "line 3: .* has no zone"),
        ({"at": ["130120241200", "140120241200"]}, "line 2: .* is not a time"),
        ({"at": ["Mar 13", "Mar 14"]}, "line 2: .* is not a time"),
        ({"at": ["2024-01-01 10:00 CST"]}, "zone whose offset is not certain.*date_format"),
        ({"at": ["2024-01-01 23:00", "2024-01-01 24:30"]}, "line 3: .* is not a time"),
        (
            {"day": ["2024-01-01"] * 2, "hour": ["1", "25"]},
            r"line 3: day\+hour '2024-01-01 25' is not a time",
        ),
    ],
)
def test_a_doubtful_time_is_named(columns, cause):
    with pytest.raises(InputError, match=cause):
        table(**columns).times("+".join(columns))


@pytest.mark.parametrize(
    ("form", "unit"),
    [("{}%", "%"), ("{} %", "%"), ("{} °C", "°C"), ("{}kWh", "kWh"), ("{} µg/m³", "µg/m³"), ("${}", "$")],
)
def test_a_number_with_a_unit(form, unit):
    for values in (["61", "1.5", "1,200.25"], ["61", "1,5", "1.200,25"]):
        read = table(x=[*map(form.format, values), "n/a", "0"])
        assert (read.holds_numbers("x"), read.unit("x")) == (True, unit)
        np.testing.assert_equal(read.numbers("x"), [61, 1.5, 1200.25, np.nan, 0])


def test_labels_that_begin_with_digits_stay_labels_and_mixed_units_are_refused():
    assert not table(x=["1st", "2nd", "3rd"]).holds_numbers("x")
    assert not table(x=[f"{row}{seat}" for row in range(20) for seat in "AB"]).holds_numbers("x")
    with pytest.raises(InputError, match="line 22: x '300 W' is not in the unit"):
        table(x=[*(f"{value} kW" for value in range(20)), "300 W"]).numbers("x")
    with pytest.raises(InputError, match="'5k' is not a number"):
        table(x=["1", "2", "5k"]).numbers("x")


@pytest.mark.parametrize(
    ("readings", "extra", "marker"),
    [
        (range(50, 70), [-200] * 3, -200),
        (range(2, 1400, 7), [-200] * 50, -200),
        (range(-300, 300, 7), [-200] * 50, None),
        (range(9), [2000] * 50, None),
        ([0, 1], [9999], 9999),
        (range(-20, 35), [-999.9], -999.9),
        (range(900, 1100), [9999], 9999),
        (range(400, 500), [0] * 50, None),
        (range(30), [-1] * 5, None),
        (range(99), [99] * 5, None),
        (range(50, 70), [300], None),
    ],
)
def test_a_marker_is_told_from_a_reading(readings, extra, marker):
    assert markers(np.array([*readings, *extra], float)) == ([marker] if marker else [])


@pytest.mark.parametrize(
    "text",
    [
        '"time","site","load"\n"a","2024-03-01 08:00","Old Town",1.5\n"b","2024-03-02 09:00","",-2\n',
        "time;site;load\n1;2024-03-01 08:00;Old Town;1,5\n2;2024-03-02 09:00;NA;-2\n",
        '"time" "site" "load"\n"1" 2024-03-01 08:00:00 "Old Town" 1.5\n"2" 2024-03-02 09:00:00 NA -2\n',
        "time              site      load\n----              ----      ----\n"
        "2024-03-01 08:00  Old Town   1.5\n2024-03-02 09:00              -2\n",
        "            time      site  load\n"
        "2024-03-01 08:00  Old Town   1.5\n2024-03-02 09:00       NaN    -2\n",
        'The load by time\n\n# time site load\n2024-03-01T08:00 "Old Town" 1.5\n2024-03-02T09:00 ? -2\n',
    ],
)
def test_row_names_and_aligned_columns(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    read = read_table(tmp_path / "a.txt", ["time", "load"], Spelling())
    assert read.times("time").tolist() == [datetime(2024, 3, 1, 8), datetime(2024, 3, 2, 9)]
    assert (read.text("site").tolist(), read.numbers("load").tolist()) == (["Old Town", ""], [1.5, -2])


def test_a_decimal_comma_is_no_row_name(tmp_path):
    (tmp_path / "a.csv").write_text("step,load\n1,20,5\n2,21,5\n")
    with pytest.raises(InputError, match="line 2: the header has 2 cells, but this line 3"):
        read_table(tmp_path / "a.csv", ["load"], Spelling())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_the_user(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("site,load\nZürn,1\n", encoding)
    with pytest.raises(InputError, match="encoding=cp1252"):
        read_table(tmp_path / "a.csv", ["site"], Spelling())
    assert read_table(tmp_path / "a.csv", ["site"], Spelling(encoding=encoding)).text("site").item() == "Zürn"


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_the_sheet_with_the_columns(tmp_path):
    rows = [["Load"], [], ["Date", "Time", "load", "note"], [date(2024, 3, 1), time(8, 5), 1.234]]
    path = workbook(tmp_path / "a.xlsx", Notes=[["by", "me"]], Data=rows)
    read = read_table(path, ["Date+Time", "load"], Spelling())
    assert (read.times("Date+Time").item(), read.numbers("load").item()) == (
        datetime(2024, 3, 1, 8, 5),
        1.234,
    )
    workbook(path, Draft=[["load"], [1]], Final=[["load"], [2]])
    assert read_table(path, ["load"], Spelling(sheet="final")).numbers("load") == 2
    for sheet, cause in ((None, "'Draft', 'Final'.*sheet=NAME"), ("Last", "no sheet 'Last'.*'Final'")):
        with pytest.raises(InputError, match=cause):
            read_table(path, ["load"], Spelling(sheet=sheet))


def test_a_file_that_is_no_workbook_is_named(tmp_path):
    empty = io.BytesIO()
    zipfile.ZipFile(empty, "w").close()
    for content in (b"load\n1\n", empty.getvalue()):
        (tmp_path / "a.xlsx").write_bytes(content)
        with pytest.raises(InputError, match=r"a\.xlsx is not a readable \.xlsx workbook"):
            read_table(tmp_path / "a.xlsx", ["load"], Spelling())


def test_a_folders_notes_and_sources_are_no_clients(tmp_path, caplog):
    (tmp_path / "north.csv").write_text("load\n1\n")
    (tmp_path / "notes.txt").write_text("Taken in May.\n")
    for name in ("north", "south"):
        workbook(tmp_path / f"{name}.xlsx", Data=[["load"], [1]])
    assert [path.name for path in tables(tmp_path, ["load"], Spelling())] == ["north.csv", "south.xlsx"]
    assert "notes.txt is left out" in caplog.text
