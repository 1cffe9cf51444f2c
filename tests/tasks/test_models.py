"""The task `csv` on data that one scale, or one weight for all rows, would fail on."""

import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import figures
from sdflmq_pso.tasks.baseline import losses
from sdflmq_pso.tasks.csv.agree import BUCKETS
from sdflmq_pso.tasks.hashing import hashed
from sdflmq_pso.tasks.predict import predict
from tests.tasks.fedavg import Federation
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
    with pytest.raises(InputError, match="site 'barn' was not trained on"):
        predict(tmp_path, save(tmp_path / "new.csv", rows.assign(site="barn")), {})


def test_a_rare_class_is_found(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)).round(3), columns=list("abc"))
    rows["failed"] = ((rows.a * rows.b > 2.2) | (rows.c > 2.4)).astype(int)
    assert 0.02 < rows.failed.mean() < 0.04
    federation = Federation("csv", save(tmp_path / "a.csv", rows), 2, target="failed").train(4)
    assert federation.scores()["macro_f1"] > 0.8
    assert all(own["error"] < own["error_commonest"] for own in by_client(federation))
    assert not losses(federation.scores())


def test_a_stored_run_with_a_plain_model_trains_as_it_did(tmp_path):
    rows = meter(100).assign(damp=[f"{value % 5}%" for value in range(100)])
    given = {"target": "load", "time": "time", "steps": 5, "categories": "damp"}
    federation = Federation("csv", save(tmp_path / "a.csv", rows), 2, plain=True, **given)
    federation.job["features"][0]["hashes"] = [hashed(f"{value}%") % BUCKETS for value in range(5)]
    federation.learners = [
        federation.task.learner(client, federation.params, 0, federation.job) for client in federation.clients
    ]
    assert federation.train(2).scores()["rmse"] == pytest.approx(59.5492, rel=1e-4)


def test_clients_must_measure_in_one_unit(tmp_path):
    for name, unit in (("a", "g"), ("b", "oz")):
        save(
            tmp_path / f"{name}.csv",
            fruit(50).assign(grams=lambda rows, unit=unit: rows.grams.astype(str) + unit),
        )
    with pytest.raises(InputError, match="'grams' is in g at a but in oz at b"):
        Federation("csv", tmp_path, target="fruit")
    Federation("csv", tmp_path / "a.csv", 1, target="fruit").save(tmp_path)
    with pytest.raises(InputError, match="the model takes 'grams' in g, not in oz"):
        predict(tmp_path, tmp_path / "b.csv", {})


@pytest.mark.parametrize("marker", [-200, 9999])
def test_a_clear_marker_is_missing_in_training_and_in_a_few_new_rows(tmp_path, caplog, marker):
    rows = meter(100).assign(damp=[marker if at % 9 == 0 else 50 + at % 20 for at in range(100)])
    rows.loc[[30, 31, 45], "load"] = -999
    path, given = save(tmp_path / "a.csv", rows), {"target": "load", "time": "time", "lags": 2, "steps": 5}
    declared = Federation("csv", path, 2, missing=f"{marker},-999", **given).train(1)
    assert not caplog.messages
    found = Federation("csv", path, 2, **given).train(1)
    assert [f"'damp' holds {marker}" in line for line in caplog.messages] == [True, False]
    assert found.scores() == declared.scores()
    found.save(tmp_path)
    answers = [
        predict(tmp_path, save(tmp_path / "new.csv", meter(2).assign(damp=damp)), {}).next_load.iloc[-1]
        for damp in (marker, np.nan)
    ]
    assert answers[0] == answers[1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_target_of_one_sign_keeps_it(tmp_path, sign):
    rows = meter(200).assign(load=lambda rows: sign * (rows.load - 520).clip(0), hour=np.arange(200) % 24)
    path = save(tmp_path / "a.csv", rows)
    for given in ({"time": "time"}, {"features": "hour", "kind": "regress"}):
        Federation("csv", path, 1, target="load", steps=20, **given).train(1).save(tmp_path)
        new = save(tmp_path / "new.csv", rows.assign(hour=np.linspace(-500, 500, 200)))
        assert (sign * predict(tmp_path, new, {}).iloc[:, -1]).min() == 0


def test_a_series_that_has_crossed_zero_is_followed(tmp_path):
    given = {"target": "load", "time": "time", "steps": 5}
    Federation("csv", save(tmp_path / "a.csv", meter(60)), 1, **given).save(tmp_path)
    new = save(tmp_path / "new.csv", meter(12).assign(load=lambda rows: rows.load - 5000))
    assert predict(tmp_path, new, {}).next_load.iloc[-1] < -4000


@pytest.mark.parametrize("gap", ["no rows", "no values"])
def test_no_window_spans_a_long_gap(tmp_path, gap):
    rows = meter(300).assign(load=lambda rows: rows.index + 0.5)
    rows = (
        rows.drop(range(250, 280)) if gap == "no rows" else rows.assign(load=rows.load.drop(range(250, 280)))
    )
    path = save(tmp_path / "a.csv", rows.drop([100, 101]))
    federation = Federation("csv", path, 1, target="load", time="time", lags=4)
    data = federation.learners[0].data
    assert (len(data.train) + len(data.test), federation.scores()["rmse_last"]) == pytest.approx((260, 1))
    federation.save(tmp_path)
    assert predict(tmp_path, path, {}).next_load[-20:].isna().tolist() == [True] * 3 + [False] * 17


def test_a_shops_nights_are_no_gaps(tmp_path):
    rows = meter(24 * 20).query("9 <= time.dt.hour < 17")
    data = Federation("csv", save(tmp_path / "a.csv", rows), 1, target="load", time="time").learners[0].data
    assert len(data.train) + len(data.test) == len(rows) - 12


def test_a_probability_is_the_share_of_answers_that_are_right(tmp_path):
    rng, count = np.random.default_rng(1), 4000
    rows = pd.DataFrame(rng.normal(size=(count + 4000, 8)).round(3), columns=list("abcdefgh"))
    rows["failed"] = np.where(rng.random(len(rows)) < 1 / (1 + np.exp(3 - 1.5 * rows.a)), "yes", "no")
    Federation("csv", save(tmp_path / "a.csv", rows[:count]), 2, target="failed").train(6).save(tmp_path)
    new = predict(tmp_path, save(tmp_path / "new.csv", rows[count:]), {})
    for _, own in new.groupby("predicted_failed"):
        assert own.probability.mean() == pytest.approx((own.failed == own.predicted_failed).mean(), abs=0.1)
