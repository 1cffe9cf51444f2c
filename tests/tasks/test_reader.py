import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.tables import columns
from sdflmq_pso.tasks.tables.files import read_table
from sdflmq_pso.tasks.tables.spelling import Spelling

TIMES = np.array(["2024-03-01T08:05", "2024-03-13T17:00"], "datetime64[us]")


@pytest.fixture
def read(tmp_path):
    def read(text, **spelling):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        table = read_table(path, ["time", "net load"], Spelling(**spelling))
        return table.times("time"), table.numbers("net load")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time,net load\n2024-03-01T08:05:00,1234.5\n2024-03-13 17:00,-2\n",
        "\ufeffTIME;Net_Load\r\n01.03.2024 08:05;1.234,5\r\n13.03.2024 17:00;-2\r\n",
        'Export,,\n\nnet load,time,\n"1,234.5",3/1/2024 8:05 AM,\n,,\n-2,3/13/2024 5:00 PM,\n',
        "sep=\t\ntime\tnet load\n01/03/24 08:05\t1 234,5\n13/03/24 17:00\t\u22122\n",
        "time | net load\n1 Mar 2024 08:05 | 1.2345e3\ntime | net load\nMarch 13, 2024 17:00 | -2.0\n",
        "time,net load\n2024-03-01T09:05+01:00,1234.5\n2024-03-13T17:00Z,-2",
        "time,net load\n,[kW]\n2024-03-01 08:05,1234.5\n2024-03-13 17:00,(2)\nTotal,1232.5",
        "time,net load\n2024-03-01 08:05,\uff11234\uff0e5\n2024-03-13 17:00,2-",
        "time,net load\n1709280300,1234.5\n1710349200,-2",
        "time;net load\n45352,336806;1234,5\n45364,708333;-2",
    ],
)
def test_spellings_give_the_same_values(read, text):
    times, values = read(text)
    np.testing.assert_array_equal(times, TIMES)
    assert values.tolist() == [1234.5, -2]


def test_missing_values_and_the_users_own_markers(read):
    rows = "".join(f"2024-03-01;{cell}\n" for cell in ["", "N/A", "-", "-200,0", "Fault", "0,5"])
    np.testing.assert_equal(
        read(f"time;net load\n{rows}", missing=("-200", "fault"))[1], [*[np.nan] * 5, 0.5]
    )


def test_a_param_or_another_column_settles_what_is_ambiguous(read):
    text = "time;net load\n01/03/2024 08:05;1,234\n"
    assert read(text, date_format="%d/%m/%Y %H:%M", decimal=".") == (TIMES[0], 1234)
    assert read("time;net load;other\n2024-03-01;1.234;0,5\n")[1] == 1234


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("time,net load\n", "no rows"),
        ("time;gross\n2024-03-01;1\n", "no column 'net load': its columns are 'time, gross'"),
        ("time,net load,Net Load\n2024-03-01,1,2\n", "two columns named"),
        ("time,net load\n2024-03-01,1,5\n", "line 2: the header has 2 cells, but this line 3"),
        ("time,net load\n2024-03-01,1\n\n2024-03-02,oops\n", "line 4: net load 'oops' is not a number"),
        ("time,net load\n2024-03-01,1e999\n", "too large"),
        ("time;net load\n2024-03-01;1,234\n", "line 2: net load '1,234' may hold a decimal or a thousands"),
        ("time,net load\n01/01/2024,1\n01/02/2024,1\n", "line 3: time '01/02/2024' may have the day or the"),
        ("time,net load\n13/01/2024,1\n01/14/2024,1\n", "line 3: .* month first, but other rows"),
        ("time,net load\n2024-02-30,1\n", "'2024-02-30' is not a time"),
        ("time,net load\n08:05,1\n", "'08:05' is not a time"),
        ("time,net load\n,1\n", "line 2: time '' is missing"),
        ("time,net load\n2024-03-01,1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("seed", range(60))
def test_whole_columns_are_read_as_their_cells_are(read, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    form = rng.choice(
        ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %H:%M", ""]
    )
    times = pd.date_range("2024-03-12 22:00", periods=8, freq="50min")
    separator, mark = [",.", ";,", ";.", "\t,"][rng.integers(4)]
    rows = [
        [
            at.strftime(form) or str(int(at.timestamp())),
            f"{rng.normal(0, 500):.{seed % 4}f}".replace(".", mark),
        ]
        for at in times
    ]
    odd = [
        "",
        " 7 ",
        "NA",
        "nan",
        "inf",
        "1e3",
        "+.5",
        "0x1",
        "1_0",
        "1 000",
        '"4"',
        '"4\n"',
        "-",
        "2024-03-13",
    ]
    rows[rng.integers(8)][int(rng.random() < 0.8)] = rng.choice(odd)
    rows.insert(rng.integers(9), [[], ["", ""], ["time", "net load"]][rng.integers(3)])
    text = rng.choice(["\n", "\r\n"]).join(map(separator.join, [["time", "net load"], *rows]))

    def outcome():
        try:
            return read(text)
        except InputError as error:
            return str(error)

    quick = outcome()
    for name in ("split", "floats", "iso_times", "days_and_clocks"):
        monkeypatch.setattr(columns, name, lambda *_: None)
    np.testing.assert_equal(quick, outcome())
