"""`kind=anomaly`: what raises an alarm, what is learnt as normal, and what stays at the client."""

import json
import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sdflmq_pso as fl
from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import figures
from sdflmq_pso.tasks.csv.stream import Predictor
from sdflmq_pso.tasks.export import export
from sdflmq_pso.tasks.predict import predict
from sdflmq_pso.tasks.series import Series
from sdflmq_pso.tasks.versions import below_baseline, compare
from tests.needs import shared_data
from tests.tasks.fedavg import Federation
from tests.tasks.tables import Heard, gateway, readings, save
from tests.tasks.test_stream import assert_same, streamed


def pump(count, seed=0, topic="pump"):
    rng, steps = np.random.default_rng(seed), np.arange(count)
    columns = {
        "topic": topic,
        "time": pd.date_range("2024-01-01", periods=count, freq="10s"),
        "flow": rng.normal(32, 0.5, count),
        "heat": 60 + 5 * np.sin(steps / 20) + rng.normal(0, 0.1, count),
        "energy": 1e6 + rng.uniform(4, 6, count).cumsum(),
        "room": (21 + np.sin(steps / 300) / 5).round(1),
    }
    return pd.DataFrame(columns).round(dict.fromkeys(["flow", "heat", "energy"], 3))


def changed(rows, field, start, end, by):
    rows = rows.copy()
    rows.loc[start : end - 1, field] += by
    return rows


@pytest.fixture(scope="module")
def federation():
    clients = [gateway(pump(400, seed), f"gateway-{seed}") for seed in (10, 11)]
    return Federation("csv", clients, kind="anomaly").train(2)


@pytest.fixture
def scored(federation, tmp_path):
    federation.save(tmp_path)
    return lambda rows, **params: predict(tmp_path, rows, {"normal": 400} | params)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("field", "by"),
    [
        ("flow", -1.5),
        ("flow", np.linspace(0, 15, 200)),
        ("flow", np.tile([3, -3], 100)),
        ("heat", 12),
        ("room", 2),
    ],
)
def test_a_fault_raises_an_alarm_while_it_lasts_and_names_its_field(scored, seed, field, by):
    rows = scored(changed(pump(1100, seed), field, 600, 800, by))
    assert rows.alarm[620:800].mean() > 0.95
    assert rows.alarm.drop(range(600, 830)).mean() < 0.02
    assert rows.cause[620:800].mode().item() == field
    assert rows.alarm.equals(rows.score > 1)
    assert rows.alarm.equals(rows.cause.notna())
    assert rows.score.isna().tolist() == [True] * 400 + [False] * 700


def test_a_fault_is_not_learnt_until_it_has_lasted(scored):
    rows = changed(changed(pump(2400), "flow", 500, 2400, 5), "flow", 2200, 2400, 5)
    alarms = scored(rows).alarm
    assert alarms[505:1480].all()
    assert alarms[1520:2200].mean() < 0.02
    assert alarms[2205:].all()
    assert scored(rows, lasting=5000).alarm[505:].all()


def test_an_outage_or_a_field_that_comes_and_goes_is_no_fault(scored):
    rows = pump(1500).drop(range(700, 760))
    rows.loc[900:1000, "flow"] = rows.loc[:500, "room"] = np.nan
    assert scored(rows).alarm.mean() < 0.01


def test_a_stream_gets_the_scores_of_a_file(tmp_path):
    federation = Federation("csv", [gateway(pump(200))], kind="anomaly", target="heat", lasting=150).train(1)
    federation.save(tmp_path)
    one, other = changed(pump(700, 1, "a"), "heat", 400, 700, 9), pump(700, 2, "b").drop(columns="heat")
    rows = pd.concat([one, other]).sort_values("time", kind="stable", ignore_index=True)
    rows["flow"] = rows.flow.mask(np.random.default_rng(0).random(len(rows)) < 0.1)
    expected = predict(tmp_path, save(tmp_path / "new.csv", rows))
    assert expected.alarm.sum() > 100
    assert (expected.next_heat.shift(2) - rows.heat)[300:780].abs().mean() < 0.25
    assert expected.next_heat[rows.topic == "b"].isna().all()
    predictor = Predictor(federation.version())
    assert predictor.columns == ("next_heat", "score", "alarm", "cause")
    assert_same(streamed(predictor, readings(rows), 0), expected)
    for series in Heard(rows[:500]).series():
        predictor.remember(series)
    assert_same(streamed(predictor, readings(rows[500:]), 1), predict(tmp_path, rows, {"normal": 250})[500:])


@pytest.mark.parametrize("field", ["flow", "heat"])
def test_readings_with_an_alarm_stay_abnormal_through_a_restart(federation, field):
    heard = readings(changed(pump(1000), field, 500, 1000, 12))
    alarms = [own["alarm"] for own in Predictor(federation.version()).answer(heard[:900])]
    series, restarted = (
        Series.of("pump", [own[1:] for own in heard[:900]], alarms),
        Predictor(federation.version()),
    )
    restarted.remember(series)
    assert all(own["alarm"] for own in restarted.answer(heard[900:]))
    restarted.remember(replace(series, alarms=None))
    assert not any(own["alarm"] for own in restarted.answer(heard[900:]))


def test_readings_with_an_alarm_are_not_trained_on():
    def weights(by):
        client = gateway(changed(pump(500), "flow", 200, 300, by))
        series = replace(client.source.series()[0], alarms=np.isin(np.arange(500), range(200, 300)))
        client.source.series = lambda params: [series]
        return Federation("csv", [client], kind="anomaly").train(1).version().weights["autoregression"]

    np.testing.assert_allclose(weights(5), weights(-50), atol=1e-6)


def test_no_scale_or_threshold_leaves_a_client(federation):
    moved = [
        gateway(pump(400, seed).assign(flow=lambda rows: 7 * rows.flow + 100), f"gateway-{seed}")
        for seed in (10, 11)
    ]
    other = Federation("csv", moved, kind="anomaly").train(2)
    assert json.dumps([other.surveys, other.agreed]) == json.dumps([federation.surveys, federation.agreed])
    (one,), (two,) = (own.version().weights.values() for own in (federation, other))
    np.testing.assert_allclose(one, two, atol=1e-5)
    assert other.scores() == pytest.approx(federation.scores(), abs=1e-3)


def test_versions_are_ranked_by_the_planted_faults_that_they_find(federation):
    version, client = federation.version(), gateway(pump(100, 5))
    assert below_baseline(federation.scores()) is None
    blind = Federation("csv", [gateway(pump(400)[["topic", "time", "room"]])], kind="anomaly").train(1)
    misled = replace(version, weights={"autoregression": np.full((4, 3), -30, np.float32)})
    for worse in (blind.version(), misled):
        new, old = compare(client, version, worse)
        assert new["error"].count == old["error"].count
        assert figures(new)["error"] < figures(old)["error"]
    assert Federation("csv", [client], kind="anomaly", live=version).warm


def test_clients_need_not_have_the_same_fields(tmp_path):
    save(tmp_path / "a.csv", pump(99).drop(columns="heat").assign(leak=0))
    save(tmp_path / "b.csv", pump(99).drop(columns="flow"))
    federation = Federation("csv", tmp_path, kind="anomaly", time="time").train(1)
    assert [own["name"] for own in federation.agreed["features"]] == ["energy", "flow", "heat", "room"]
    assert list(federation.agreed["left_out"]) == ["leak", "topic"]
    Federation("csv", tmp_path, kind="anomaly", features="leak", noisy=True, clients=1).train(1).save(
        tmp_path
    )
    rows = predict(tmp_path, pd.DataFrame({"leak": ["OFF"] * 150 + ["ON"] * 50}))
    assert rows.alarm.tolist() == [False] * 150 + [True] * 50


def test_a_file_may_name_its_time_and_its_series_otherwise(scored):
    rows = pd.concat([pump(450), pump(450, 1, "other")], ignore_index=True)[::-1]
    expected = scored(rows).score
    assert expected.count() == 100
    assert scored(rows.rename(columns={"time": "DateTime"})).score.equals(expected)
    renamed = rows.rename(columns={"time": "at", "topic": "machine"})
    assert scored(renamed, time="at", client="machine").score.equals(expected)
    with pytest.raises(InputError, match="param `time`"):
        scored(renamed)


def test_a_model_that_has_converged_is_no_cause_for_a_warning(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sdflmq_pso")
    data = save(tmp_path / "a.csv", pump(2000)[["flow"]])
    run = fl.run("csv", data=data, clients=1, params={"kind": "anomaly"}, keep_every=1, out=tmp_path / "run")
    np.testing.assert_equal(run.weights(9), run.weights(10))
    assert "the model has 3 values" in caplog.text
    assert "unchanged" not in caplog.text


def test_what_cannot_be_watched_says_why(tmp_path, scored):
    for rows, given, cause in [
        (pump(40), {}, "no series of 47 rows"),
        (pump(60)[["topic", "time"]], {}, "no column is left to watch"),
        (pump(60), {"target": "flo"}, "no client has numbers in the target 'flo'"),
        (pump(60), {"noisy": True}, "`features`"),
        (pump(60), {"kind": "auto", "normal": 50}, "for kind=anomaly"),
        (pd.concat([pump(60), pump(60, 1)]), {"time": "time"}, "`client`"),
    ]:
        with pytest.raises(InputError, match=cause):
            Federation("csv", save(tmp_path / "a.csv", rows), 1, **{"kind": "anomaly"} | given)
    for rows, given, cause in [
        (pump(400), {}, "first 400 are taken as normal"),
        (pump(400), {"normal": 3}, "normal.*30"),
        (pump(500)[["time"]], {}, "none of the model's columns"),
    ]:
        with pytest.raises(InputError, match=cause):
            scored(rows, **given)
    with pytest.raises(InputError, match="cannot be exported"):
        export(tmp_path, tmp_path / "model.onnx")


def test_the_faults_of_a_real_pump_are_found(tmp_path):
    tables = [pd.read_csv(file, sep=";") for file in sorted(shared_data("skab").iterdir())]
    rows = pd.concat(own.assign(pump=number) for number, own in enumerate(tables))
    path = save(tmp_path / "a.csv", rows[rows.index < 400])
    Federation("csv", path, kind="anomaly", time="datetime", client="pump").train(3).save(tmp_path)
    alarms = predict(tmp_path, rows.drop(columns="anomaly"), {"normal": 400}).alarm[rows.index >= 400]
    truth = rows.anomaly[rows.index >= 400] > 0
    assert 2 * (alarms & truth).sum() / (alarms.sum() + truth.sum()) > 0.83
    assert alarms[~truth].mean() < 0.12
