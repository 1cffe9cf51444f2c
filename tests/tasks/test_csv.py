import json

import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.tasks import ClientData
from sdflmq_pso.tasks.hashing import hashed
from sdflmq_pso.tasks.predict import predict
from sdflmq_pso.tasks.sources import client_names
from tests.tasks.fedavg import Federation
from tests.tasks.tables import fruit, meter, save


def test_clients_agree_although_one_lacks_a_class_and_spells_otherwise(tmp_path):
    rows = fruit(400)
    south = rows[200:].query("fruit != 'plum'")
    south = south.assign(fruit=south.fruit.str.upper(), note="x").rename(columns=str.title).iloc[:, ::-1]
    save(tmp_path / "north.csv", rows[:200].sort_values("fruit"))
    save(tmp_path / "south.csv", south, sep=";", decimal=",")
    federation = Federation("csv", tmp_path, target="fruit").train(8)
    assert [name.lower() for name in federation.agreed["classes"]] == ["apple", "melon", "plum"]
    assert [feature["name"] for feature in federation.agreed["features"]] == ["grams", "price", "shelf"]
    assert federation.agreed["left_out"] == {
        "buyer": "it is text whose values hardly repeat",
        "Note": "north lacks it",
        "tax": "it is constant",
    }
    assert federation.scores()["macro_f1"] > 0.95
    sent = json.dumps(federation.surveys)
    assert not [value for value in [*rows.buyer, *rows.grams] if f"{value}," in sent or f'"{value}"' in sent]


def test_a_class_that_most_clients_lack_is_learnt(tmp_path):
    for seed, lacking in enumerate(["nothing", "plum", "plum"]):
        save(tmp_path / f"{seed}.csv", fruit(200, seed).query(f"fruit != '{lacking}'"))
    assert Federation("csv", tmp_path, target="fruit").train(15).scores()["macro_f1"] > 0.9


def test_the_scale_is_that_of_all_training_rows_together(tmp_path):
    rows = fruit(300).assign(step=range(300))
    federation = Federation("csv", save(tmp_path / "a.csv", rows), 3, target="fruit", time="step")
    seen = rows.grams[rows.step % 100 < 80]
    expected = {"name": "grams", "mean": seen.mean(), "std": seen.std(ddof=0)}
    assert federation.agreed["features"][0] == pytest.approx(expected)


def test_a_client_column_and_a_number_to_regress(tmp_path):
    path = save(tmp_path / "a.csv", fruit(400))
    federation = Federation("csv", path, target="price", client="shelf", features="grams, fruit").train(4)
    assert [client.name for client in federation.clients] == ["low", "top"]
    assert sum(learner.train(5)[0] for learner in federation.learners) in (319, 320)
    assert federation.scores()["rmse"] < 0.2 * federation.scores()["rmse_mean"]


@pytest.mark.parametrize(("given", "kind"), [({}, "classify"), ({"kind": "regress"}, "regress")])
def test_a_few_whole_numbers_are_classes_unless_told(tmp_path, given, kind):
    path = save(tmp_path / "a.csv", fruit(100).assign(grade=[1.0, 2.0] * 50))
    agreed = Federation("csv", path, 3, target="grade", **given).agreed
    assert (agreed["kind"], agreed.get("classes", ["1", "2"])) == (kind, ["1", "2"])


def test_a_marker_is_no_class(tmp_path):
    path = save(tmp_path / "a.csv", fruit(100).assign(grade=[1, 2, 1, 2, -999] * 20))
    federation = Federation("csv", path, 1, target="grade")
    assert (federation.agreed["classes"], len(federation.learners[0].data.train)) == (["1", "2"], 64)


def test_a_forecast_is_the_same_from_an_untidy_file(tmp_path):
    rows = meter(400).drop(range(100, 130))
    rows.loc[[50, 390], "load"] = np.nan
    untidy = pd.concat([rows.sample(frac=1, random_state=0), rows[:5].assign(load=0.0)]).fillna(-200)
    save(tmp_path / "untidy.csv", untidy, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M")
    save(tmp_path / "clean.csv", rows)
    clean, other = (
        Federation("csv", tmp_path / name, 1, target="load", time="time", missing=-200).train(2).scores()
        for name in ("clean.csv", "untidy.csv")
    )
    assert clean == other
    assert clean["rmse"] < 0.6 * clean["rmse_last"]


@pytest.mark.parametrize(
    ("change", "given", "cause"),
    [
        ({}, {"target": None}, "target=NAME"),
        ({}, {"target": "colour"}, "no column 'colour'"),
        ({}, {"features": "grams,Fruit"}, "two name 'fruit'"),
        ({}, {"features": "tax"}, "no column is left.*'tax' is left out: it is constant"),
        ({}, {"target": "tax", "kind": "regress"}, "'tax' is constant"),
        ({}, {"target": "buyer"}, "'buyer' has 150 classes; the limit is 100"),
        ({}, {"kind": "regress"}, "line 2: fruit .* is not a number"),
        ({"fruit": "fig"}, {}, "needs 2 to 100 classes, but has 1"),
        ({"fruit": ""}, {}, "no row with a value of 'fruit'"),
        ({"grams": ["heavy", *range(149)]}, {}, "line 2: grams 'heavy' is not a number"),
        ({"day": "2024-01-01"}, {"target": "price", "time": "day"}, "150 rows for 1 times.*`client`"),
        ({"day": range(150)}, {"target": "price", "time": "day", "lags": 200}, "after its first 200"),
    ],
)
def test_a_table_that_cannot_be_learnt_says_why(tmp_path, change, given, cause):
    path = save(tmp_path / "a.csv", fruit(150).assign(**change))
    with pytest.raises(InputError, match=cause):
        Federation("csv", path, 1, **{"target": "fruit"} | given)


def test_text_at_one_client_and_numbers_at_another_need_a_word(tmp_path):
    save(tmp_path / "a.csv", fruit(50))
    save(tmp_path / "b.csv", fruit(50).assign(shelf=3))
    with pytest.raises(InputError, match="'shelf' is text at a but numbers at b"):
        Federation("csv", tmp_path, target="fruit")
    agreed = Federation("csv", tmp_path, target="fruit", categories="shelf").agreed
    assert agreed["features"][-1] == {
        "name": "shelf",
        "buckets": 65536,
        "hashes": sorted(hashed(text) % 65536 for text in ("3", "low", "top")),
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (fruit(20).assign(fruit="fig"), "fruit 'fig' is none of the classes"),
        (fruit(20).drop(columns="grams"), "'grams'"),
    ],
)
def test_a_late_client_that_cannot_fit_is_refused(tmp_path, rows, cause):
    federation = Federation("csv", save(tmp_path / "a.csv", fruit(100)), 1, target="fruit")
    late = ClientData("late", save(tmp_path / "b.csv", rows))
    with pytest.raises(InputError, match=cause):
        federation.task.learner(late, federation.params, 0, federation.agreed)


def test_ids_counters_and_each_clients_constants_are_no_features(tmp_path):
    rng = np.random.default_rng(0)
    for site in (1, 2):
        columns = {
            "n": range(100),
            "ticket": rng.permutation(130)[:100] + 5000,
            "deviceId": rng.integers(5, size=100),
            "height": 100 * site,
            "town": f"town {site}",
            "humid": rng.integers(40, 90, 100),
            "leak": (site == 1) * rng.integers(2, size=100),
        }
        save(tmp_path / f"{site}.csv", fruit(100, site)[["grams", "price"]].assign(**columns))

    def features(**given):
        return [
            own["name"] for own in Federation("csv", tmp_path, target="price", **given).agreed["features"]
        ]

    assert features() == ["grams", "humid", "leak"]
    assert features(categories="deviceId") == ["deviceId", "grams", "humid", "leak"]
    assert features(features="n,height") == ["height", "n"]


def test_a_tables_only_feature_may_rise_step_by_step(tmp_path):
    rows = pd.DataFrame({"volts": range(60), "heat": np.arange(60) * 2.5})
    assert Federation("csv", save(tmp_path / "a.csv", rows), 1, target="heat").agreed["left_out"] == {}


def test_a_name_that_occurs_twice_matters_only_when_it_is_asked_for(tmp_path):
    path = save(tmp_path / "a.csv", fruit(60).rename(columns={"buyer": "tax"}))
    federation = Federation("csv", path, 1, target="fruit")
    assert federation.agreed["left_out"] == {"tax": "two columns have that name"}
    federation.save(tmp_path)
    assert predict(tmp_path, path).columns.tolist().count("tax") == 2
    with pytest.raises(InputError, match="two columns named 'tax'"):
        Federation("csv", path, 1, target="fruit", features="tax")


@pytest.mark.parametrize("suffix", ["jsonl", "ndjson.gz", "json", "parquet"])
def test_json_lines_and_parquet_train_as_a_csv_does(tmp_path, suffix):
    rows = meter(60).assign(state=["on", "off", None] * 20, wind=[1.234, np.nan, 3] * 20)
    other = tmp_path / f"a.{suffix}"
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
        rows.astype({"wind": "float32", "state": "category"}).set_index("time").to_parquet(other)
    else:
        rows.to_json(other, orient="records", lines=True, date_format="iso")
    given = {"target": "load", "time": "time", "steps": 3}
    clean = Federation("csv", save(tmp_path / "a.csv", rows), 1, **given).train(1).scores()
    assert Federation("csv", other, 1, decimal=",", **given).train(1).scores() == clean


@pytest.mark.parametrize("form", ["%m.%Y", "%Y%m", "%y%m%d", "%d%m%y"])
def test_a_date_that_looks_like_a_step_number_keeps_its_order(tmp_path, form):
    times = pd.date_range("2003-01-01", periods=80, freq="D" if "%d" in form else "MS")
    path = save(tmp_path / "a.csv", pd.DataFrame({"at": times.strftime(form), "kwh": np.arange(80) + 0.5}))
    given = {"target": "kwh", "time": "at"}
    if form == "%d%m%y":
        with pytest.raises(InputError, match="date_format"):
            Federation("csv", path, 1, **given)
        given["date_format"] = form
    federation = Federation("csv", path, 1, **given)
    assert (federation.agreed["dated"], federation.scores()["rmse_last"]) == (True, 1)


def test_any_labels_become_distinct_valid_names():
    names = client_names(["a/b", "a+b", "#", "$x", "coordinator", "\u00c5rhus", "\u6771\u4eac", "x" * 300])
    assert names[:7] == ["a-b", "a-b-2", "client", "x", "coordinator-2", "Arhus", "client-2"]
    assert list(map(check_name, names)) == names
