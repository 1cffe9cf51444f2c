"""The task `csv` on data that one scale, or one weight for all rows, would fail on."""

import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import figures
from sdflmq_pso.tasks.baseline import losses
from sdflmq_pso.tasks.predict import predict
from tests.tasks.fedavg import Federation, arrays
from tests.tasks.tables import fruit, meter, save, unlike_sites

SERIES = {"target": "load", "time": "time", "client": "site"}


def by_client(federation):
    return [figures(learner.evaluate()) for learner in federation.learners]


def test_a_meter_that_only_rises_and_a_flat_beside_a_mill_are_each_forecast(tmp_path):
    rows = meter(200)
    sites = {"mill": 40 * rows.load, "flat": rows.load / 1000, "meter": 1e9 + rows.load.cumsum()}
    path = save(
        tmp_path / "a.csv", pd.concat(rows.assign(site=site, load=own) for site, own in sites.items())
    )
    federation = Federation("csv", path, **SERIES).train(3)
    assert all(own["rmse"] < 0.4 * own["rmse_last"] for own in by_client(federation))
    federation.save(tmp_path)
    whole = predict(tmp_path, path, {})
    errors = (whole.groupby("site").next_load.shift() - whole.load.astype(float))[whole.site == "meter"]
    assert np.sqrt((errors[-38:] ** 2).mean()) == pytest.approx(by_client(federation)[1]["rmse"], rel=1e-3)
    latest = save(tmp_path / "new.csv", rows.assign(load=sites["meter"])[-12:])
    assert predict(tmp_path, latest, {}).next_load.iloc[-1] == pytest.approx(
        whole.next_load.iloc[-1], abs=0.01
    )


def test_a_small_client_is_regressed_on_its_own_scale(tmp_path):
    rows = unlike_sites(300)
    federation = Federation("csv", save(tmp_path / "a.csv", rows), target="load", client="site").train(8)
    assert all(own["rmse"] < 0.3 * own["rmse_mean"] for own in by_client(federation))
    assert by_client(federation)[0]["rmse_mean"] == pytest.approx(0.1, rel=0.3)
    federation.save(tmp_path)
    with pytest.raises(InputError, match="none for 'barn': they are Mill, flat"):
        predict(tmp_path, save(tmp_path / "new.csv", rows.assign(site="barn")), {})


def test_a_rare_class_is_found(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)).round(3), columns=list("abc"))
    rows["failed"] = ((rows.a * rows.b > 2.2) | (rows.c > 2.4)).astype(int)
    assert 0.02 < rows.failed.mean() < 0.04
    federation = Federation("csv", save(tmp_path / "a.csv", rows), 2, target="failed").train(4)
    assert federation.scores()["macro_f1"] > 0.8
    assert all(own["error"] < own["error_commonest"] for own in by_client(federation))
    assert not losses(federation.scores())


def test_one_released_client_keeps_the_run_to_the_released_model_and_columns(tmp_path, caplog):
    rows = meter(100).assign(damp=[f"{value % 5}%" for value in range(100)])
    given = {"target": "load", "time": "time", "steps": 5}
    federation = Federation("csv", save(tmp_path / "a.csv", rows), 2, **given)
    assert (federation.agreed["model"], federation.agreed["features"][0]["unit"]) == ("changes", "%")
    earlier = Federation("csv", tmp_path / "a.csv", 2, released=True, **given)
    assert "client-1 runs an earlier sdflmq-pso" in caplog.text
    assert earlier.agreed["features"] == [{"name": "damp", "categories": ["0%", "1%", "2%", "3%", "4%"]}]
    # What version 0.1 itself scores.
    assert earlier.train(2).scores()["rmse"] == pytest.approx(59.5492, rel=1e-4)
    assert not {"encoding", "sheet"} & federation.params.keys()


@pytest.mark.parametrize(
    ("rows", "given"),
    [
        (meter(50), {"target": "load", "time": "time"}),
        (fruit(50), {"target": "fruit"}),
        (unlike_sites(50), {"target": "load", "client": "site"}),
    ],
)
def test_a_released_client_that_comes_late_has_other_tensors_and_is_refused(tmp_path, rows, given):
    path = save(tmp_path / "a.csv", rows)
    new, old = (Federation("csv", path, 2, released=released, **given) for released in (False, True))
    assert arrays(new.learners[0]).keys() - arrays(old.learners[0]).keys() == {"direct.weight"}


def test_clients_must_measure_in_one_unit(tmp_path):
    for name, unit in (("a", "g"), ("b", "oz")):
        save(
            tmp_path / f"{name}.csv",
            fruit(50).assign(grams=lambda rows, unit=unit: rows.grams.astype(str) + unit),
        )
    with pytest.raises(InputError, match="'grams' is in g at a but in oz at b"):
        Federation("csv", tmp_path, target="fruit")
    Federation("csv", tmp_path / "a.csv", 1, target="fruit").save(tmp_path)
    with pytest.raises(InputError, match="'grams' in oz, but the model takes g"):
        predict(tmp_path, tmp_path / "b.csv", {})


def test_an_undeclared_marker_is_warned_of_once(tmp_path, caplog):
    path = save(
        tmp_path / "a.csv",
        meter(100).assign(damp=[-200 if at % 9 == 0 else 50 + at % 20 for at in range(100)]),
    )
    Federation("csv", path, 2, target="load", time="time", missing="-200")
    assert not caplog.messages
    Federation("csv", path, 2, target="load", time="time")
    assert ["'damp' holds -200" in line and "missing=-200" in line for line in caplog.messages] == [True]
