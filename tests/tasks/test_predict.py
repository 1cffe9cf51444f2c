import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from sdflmq_pso.cli.predict import predict
from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.learners.examples import generator
from sdflmq_pso.tasks.mlp import images
from sdflmq_pso.tasks.predict import predict as predict_in_python
from sdflmq_pso.tasks.traffic import task as traffic
from tests.needs import shared_data
from tests.tasks.fedavg import Federation
from tests.tasks.tables import fruit, meter, save
from tests.tasks.test_mlp import write_idx


@pytest.fixture
def run(tmp_path, capsys):
    def run(federation, file, **options):
        federation.save(tmp_path)
        predict(tmp_path, file, **options)
        return None if "out" in options else pd.read_csv(io.StringIO(capsys.readouterr().out))

    return run


def test_classes_and_numbers_come_in_the_users_labels_units_and_order(tmp_path, run):
    known, new = save(tmp_path / "known.csv", fruit(300)), fruit(20, seed=1)
    asked = save(tmp_path / "new.csv", new[["buyer", "grams"]], sep=";", decimal=",")
    rows = run(Federation("csv", known, 2, target="fruit", features="grams").train(5), asked)
    assert rows.columns.tolist() == ["buyer", "grams", "predicted_fruit", "probability"]
    assert rows.predicted_fruit.tolist() == new.fruit.tolist()
    rows = run(Federation("csv", known, 2, target="price", features="grams").train(5), asked)
    np.testing.assert_allclose(rows.predicted_price, new.price, rtol=0.1)


def test_each_series_is_forecast_from_its_own_rows(tmp_path, run):
    known = save(tmp_path / "known.csv", meter(300).assign(site="a"))
    federation = Federation("csv", known, target="load", time="time", client="site", lags=4).train(3)
    new = pd.concat([meter(9, "2024-02-01").assign(site="b"), meter(9, "2024-02-01 03:00").assign(site="c")])
    asked = save(tmp_path / "new.csv", new[::-1], date_format="%d/%m/%Y %H:%M")
    with pytest.raises(InputError, match="day or the month"):
        run(federation, asked)
    for _, rows in run(federation, asked, param=["date_format=%d/%m/%Y %H:%M"])[::-1].groupby("site"):
        assert rows.next_load.isna().tolist() == [True] * 3 + [False] * 6
        np.testing.assert_allclose(rows.next_load[3:-1], rows.load[4:], atol=20)
    with pytest.raises(InputError, match="needs 4 times"):
        run(federation, save(asked, new[:3]))


def test_traffic_forecasts_give_the_runs_own_rmse(tmp_path, run):
    _, times, counts, _ = traffic.generate("a")
    table = pd.DataFrame({"TIMESTAMP": times, "vehicleCount": counts})
    federation = Federation("traffic", save(tmp_path / "a.csv", table), 1).train(2)
    tested = len(federation.learners[0].data.test)
    rows = run(federation, save(tmp_path / "a.csv", table[-tested - 12 :]))
    errors = rows.next_vehicleCount.shift() - rows.vehicleCount
    assert errors.count() == tested
    assert np.sqrt((errors**2).mean()) == pytest.approx(federation.scores()["rmse"], rel=0.01)


def test_maintenance_needs_no_failures_table(tmp_path, run):
    folder = shared_data("maintenance-20")
    (tmp_path / "new").mkdir()
    for path in folder.glob("PdM_[!f]*"):
        shutil.copyfile(path, tmp_path / "new" / path.name)
    federation = Federation("maintenance", folder, 1, neurons=8).train(1)
    rows = run(federation, tmp_path / "new" / "PdM_telemetry.csv.gz")
    assert len(rows) == 20 * (90 * 24 - 23)
    assert rows.iloc[0].tolist()[:3] == ["2015-01-02 05:00:00", 1, "none"]


def test_images_get_labels_and_a_file_is_never_overwritten(tmp_path, run):
    labels, file, out = np.arange(50) % 10, tmp_path / "images.gz", tmp_path / "out.csv"
    write_idx(file, images.generate(labels, generator("new")))
    federation = Federation("mlp", None, 1, neurons=64).train(5)
    run(federation, file, out=out)
    assert (pd.read_csv(out).predicted_label == labels).mean() > 0.7
    with pytest.raises(InputError, match="File exists"):
        run(federation, file, out=out)
    federation.params["neurons"] = 5
    with pytest.raises(InputError, match="not the model"):
        run(federation, file)


@pytest.mark.parametrize(
    ("summary", "cause"),
    [(None, "has no summary"), ("{", "damaged"), ('{"task": null}', "model of your own")],
)
def test_a_folder_without_a_built_in_model_says_so(tmp_path, summary, cause):
    save_file({"weight": np.ones(1)}, tmp_path / "model.safetensors")
    if summary:
        (tmp_path / "summary.json").write_text(summary)
    with pytest.raises(InputError, match=cause):
        predict(tmp_path, tmp_path / "new.csv")


@pytest.mark.parametrize("task", ["csv", "traffic"])
def test_new_rows_are_read_as_the_training_rows_were(tmp_path, run, task):
    names = {"time": "TIMESTAMP", "load": "vehicleCount"}
    given = {"target": "vehicleCount", "time": "TIMESTAMP"} if task == "csv" else {}
    how = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y %H:%M"}
    known = save(
        tmp_path / os.fsdecode(b"relev\xe9.csv"), meter(60, "2024-01-12").rename(columns=names), **how
    )
    federation = Federation(task, known, 1, steps=3, **given).train(1)
    new = meter(14, "2024-02-03").assign(load=lambda rows: rows.load + 0.001).rename(columns=names)
    clean = run(federation, save(tmp_path / "new.csv", new)).next_vehicleCount
    other = run(federation, save(tmp_path / "new.csv", new, float_format="%.3f", **how)).next_vehicleCount
    assert clean.count() == 3
    assert clean.equals(other)


def test_no_cell_comes_out_as_a_formula(tmp_path, run):
    formulas, plain = ["=1+1", "+A1", "-2+3", "@SUM(A1)"], ["-5", "-1,5", "-3 \u00b0C", "-", "+1e3", "a=b"]
    known = fruit(60).assign(fruit=lambda rows: "=" + rows.fruit)
    federation = Federation("csv", save(tmp_path / "a.csv", known), 1, target="fruit", features="grams")
    rows = run(federation, save(tmp_path / "new.csv", fruit(10).assign(**{"=note": formulas + plain})))
    assert rows["'=note"].tolist() == [f"'{cell}" for cell in formulas] + plain
    assert rows.predicted_fruit.str.startswith("'=").all()


def test_a_dataframe_keeps_its_index_and_types_and_gets_a_files_answers(tmp_path):
    rows = meter(40).assign(damp=[0.5, np.nan, 1.234, 3] * 10, state=["on", "off"] * 20)
    path = save(tmp_path / "a.csv", rows)
    Federation("csv", path, 1, target="load", time="time", steps=3).train(1).save(tmp_path)
    expected = predict_in_python(tmp_path, str(path))
    assert expected.load.tolist() == rows.load.tolist()
    assert expected.next_load.count() == 29
    for table in (rows.set_axis([7] * 40), rows.set_index("time"), rows.astype({"state": "category"})):
        found = predict_in_python(tmp_path, table[::-1])[::-1]
        pd.testing.assert_frame_equal(found.drop(columns="next_load"), table)
        np.testing.assert_array_equal(found.next_load, expected.next_load)
    with pytest.raises(InputError, match="the DataFrame has no column 'damp'"):
        predict_in_python(tmp_path, rows.drop(columns="damp"))
    with pytest.raises(InputError, match="a pandas DataFrame or a path, got list"):
        predict_in_python(tmp_path, [1, 2])
