"""What a service needs of a task from night to night."""

import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import figures, pool
from sdflmq_pso.tasks import sources
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.owned import own_parts
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.predict import predict
from sdflmq_pso.tasks.versions import below_baseline, comparable, compare, service_params
from tests.tasks.fedavg import Federation
from tests.tasks.tables import fruit, meter, save

FORECAST = {"target": "load", "time": "time"}


@pytest.fixture
def night(tmp_path):
    def night(rows, live=None, **given):
        path = tmp_path / "a.csv"
        path.write_bytes(rows) if isinstance(rows, bytes) else save(path, rows)
        return Federation("csv", path, 1, live=live, **service_params("csv", {"steps": 10} | given))

    return night


def compared(federation, live):
    pairs = [compare(client, federation.version(), live) for client in federation.clients]
    return [pool(scores) for scores in zip(*pairs, strict=True)]


def test_a_warm_start_keeps_the_scaling_and_so_ties_until_it_trains(night):
    rows = meter(300).assign(heat=np.arange(300) ** 1.5)
    live = night(rows[:200], **FORECAST).train(1).version()
    second = night(rows, live, **FORECAST)
    assert second.warm
    assert second.job["features"] == live.agreed["features"] != night(rows, **FORECAST).job["features"]
    new, old = compared(second, live)
    assert new == old
    assert figures(new) == pytest.approx(second.scores(), rel=1e-4)
    new, old = map(figures, compared(second.train(3), live))
    assert new["error"] < old["error"]


@pytest.mark.parametrize(
    ("change", "given"),
    [
        (lambda rows: rows.assign(height=np.sin(rows.grams)), {}),
        (lambda rows: rows.drop(columns="grams"), {}),
        (lambda rows: rows.assign(grams=np.where(rows.grams > 100, "heavy", "light")), {}),
        (lambda rows: rows.assign(shelf=rows.shelf.mask(rows.index < 30, "floor")), {}),
        (lambda rows: rows.assign(fruit=rows.fruit.replace("plum", "fig")), {}),
        (lambda rows: rows, {"neurons": 5}),
    ],
)
def test_other_columns_or_classes_train_afresh_and_are_compared_on_the_same_rows(night, change, given):
    live = night(fruit(400), target="fruit").train(1).version()
    second = night(change(fruit(400)), live, target="fruit", **given).train(1)
    assert not second.warm
    new, old = (np.sum(own["confusion"].matrix, axis=1) for own in compared(second, live))
    assert new.tolist() == old.tolist()
    assert new.sum() > 5


def test_forecasts_of_other_lags_meet_on_the_same_rows(night):
    rows = meter(300).drop(range(260, 280))
    live = night(rows[:200], lags=3, **FORECAST).version()
    new, old = compared(night(rows, live, lags=9, **FORECAST), live)
    assert new["rmse"].count == old["rmse"].count > 20
    assert figures(new)["rmse_last"] == pytest.approx(figures(old)["rmse_last"])


def test_another_target_is_no_rival(night):
    live = night(fruit(100), target="fruit").version()
    second = night(fruit(100), live, target="price")
    assert not comparable(second.version(), live)
    new, old = compare(second.clients[0], second.version(), live)
    assert (figures(new), old) == (second.scores(), None)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_no_test_row_was_ever_trained_on_as_a_table_grows_and_slides(night, timed, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"y": np.arange(900) + 0.5, "x": rng.normal(size=900).round(2)})
    rows = rows.assign(time=meter(900).time) if timed else rows
    live, trained, start, end = None, set(), 0, 200
    for number in range(4):
        tonight = rows[start:end].sample(frac=1, random_state=number)
        tonight = tonight.assign(extra=rng.normal(size=len(tonight))) if number > 1 else tonight
        federation = night(tonight, live, target="y", kind="regress", time="time" if timed else None)
        live, data = federation.version(), federation.learners[0].data
        train, test = (
            set(np.rint(own.truth * own.scale[1] + own.scale[0] - 0.5)) for own in (data.train, data.test)
        )
        trained |= train
        assert not trained & test
        assert 0.1 < len(test) / len(tonight) < 0.3
        start, end = start + rng.integers(100), end + rng.integers(150)


def test_a_table_of_few_distinct_rows_trains_on_each(night):
    rows = pd.DataFrame({"x": list("abcdefghij") * 30, "y": list("uv") * 150})
    data = night(rows, target="y").learners[0].data
    assert data.train.inputs[data.train.rows].any(axis=0).all()
    assert 30 < len(data.test) < 90


@pytest.mark.parametrize("task", ["maintenance", "mlp", "traffic"])
def test_the_other_tasks_go_on_from_the_live_version(task):
    given = service_params(task, {"neurons": 8, "steps": 3})
    live = Federation(task, clients=1, **given).train(1).version()
    second = Federation(task, clients=1, live=live, **given)
    assert second.warm
    new, old = compared(second, live)
    objective = second.task.objective[0]
    assert new == old
    assert figures(new)[objective] == pytest.approx(second.scores()[objective], rel=0.02)
    wider = Federation(task, clients=1, live=live, **given | {"neurons": 9})
    assert not wider.warm
    assert compared(wider, live)[1] == old


def test_a_first_version_must_beat_its_baseline():
    assert below_baseline({"rmse": 1.0, "rmse_last": 2.0}) is None
    assert "repeating the last value" in below_baseline({"rmse": 2.0, "rmse_last": 2.0})
    assert "no client had a row" in below_baseline({})


BAD_LINES = [
    b"2024-01-03 00:30:00,ERR\n",
    b"2024-01-03 00:3\n",
    b"2024-01-03 00:30:00,1,2,3\n",
    b"2024-13-45 00:30:00,500\n",
    b"ERR,500\n",
    b",500\n",
    b"\0\0\0\0\n",
]


@pytest.mark.parametrize("ending", [b"2024-01-09 08:00:00,5", b"2024-0", b"2024-01-09 08:00:00,\xc2"])
def test_a_few_bad_rows_and_an_unfinished_line_are_skipped_and_counted(tmp_path, night, caplog, ending):
    lines = meter(200).to_csv(index=False).encode().splitlines(keepends=True)
    clean = night(b"".join(lines), **FORECAST).train(1)
    dirty = night(b"".join([*lines[:50], *BAD_LINES, *lines[50:], ending]), **FORECAST).train(1)
    assert dirty.scores() == clean.scores()
    assert dirty.agreed == clean.agreed | {"skipped": 8}
    assert "skipped 8 of 208 rows" in caplog.text
    with pytest.raises(InputError, match=r"line 52|not UTF-8"):
        Federation("csv", tmp_path / "a.csv", 1, **FORECAST)
    dirty.save(tmp_path)
    with pytest.raises(InputError, match=r"line 52|not UTF-8"):
        predict(tmp_path, tmp_path / "a.csv")
    assert predict(tmp_path, tmp_path / "a.csv", {"bad_rows": "skip"}).next_load.count() == 189


def test_many_bad_rows_are_an_error_that_keeps_the_cell_at_the_client(night):
    rows = meter(200).astype(str)
    rows.loc[:20, "load"] = "secret"
    with pytest.raises(DataError, match=r"line 2: load 'secret' is not a number.*too many") as raised:
        night(rows, **FORECAST)
    assert "secret" not in raised.value.public


def test_json_lines_and_sensor_files_skip_too(tmp_path):
    rows = meter(60).rename(columns={"time": "TIMESTAMP", "load": "vehicleCount"})
    text = rows.to_json(orient="records", lines=True, date_format="iso")
    (tmp_path / "a.jsonl").write_text(f'oops\n{text}{{"TIMESTAMP": "20')
    assert Federation("traffic", tmp_path / "a.jsonl", 1, bad_rows="skip").agreed["skipped"] == 2


def test_only_a_files_newest_rows_stay_in_memory(tmp_path, night):
    for count in range(30, 40):
        federation = night(meter(count), **FORECAST)
    params = CsvParams(**federation.params)
    assert len(own_parts(federation.clients[0], Layout.asked(params), params)[0]) == 39
    assert [len(parts[0]) for parts in sources._PARSED[tmp_path / "a.csv"][1].values()] == [39, 39]
