"""Answers have the values of `predict`, however the readings come."""

import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.gateway.answers import Answerer
from sdflmq_pso.tasks.predict import predict
from tests.gateway.models import START, as_table, pump
from tests.gateway.rig import at

NEXT = "next_ENERGY.Power"


def answerer(bench, model):
    return Answerer(3, model, bench.history, bench.flush)


def messages(answerer, batch):
    return [answer.message for answer in answerer.answer([taken for taken in batch if taken])]


def values(messages, column=NEXT):
    return np.array([message[column] for message in messages], float)


@pytest.mark.parametrize("seed", range(3))
def test_junk_restarts_and_batches_change_no_value(new_bench, forecaster, seed):
    (run, model), rng, readings = forecaster, np.random.default_rng(seed), list(pump(60, 9))
    bench, batch, found = new_bench(), [], []
    live = answerer(bench, model)
    for number, reading in enumerate(readings):
        batch.append(bench.hear("tele/a/SENSOR", reading, number=number))
        batch.append(bench.hear("tele/b/SENSOR", reading | {"ENERGY": {"Power": 1}}))
        junk = [b"ERR", readings[rng.integers(number + 1)], reading | {"Time": "2099-01-01T00:00:00"}]
        batch.append(bench.hear("tele/a/SENSOR", junk[rng.integers(3)]))
        if (chance := rng.random()) < 0.4 or number == 59:
            found, batch = found + messages(live, batch), []
        if chance < 0.1:
            bench = new_bench()
            live = answerer(bench, model)
    assert [(own["time"], own["version"]) for own in found[::2]] == [(own["Time"], 3) for own in readings]
    expected = predict(run, as_table(readings))[NEXT]
    assert expected.notna().sum() > 50
    np.testing.assert_allclose(values(found[::2]), expected, atol=2e-3)


def test_a_wrong_clock_and_a_redelivery_leave_no_trace(bench, forecaster):
    readings, live = list(pump(30, 9)), answerer(bench, forecaster[1])
    wrong = {"Time": at(9999, START), "ENERGY": {"Power": 0}}
    batch = [
        bench.hear("a", own, number=number)
        for number, own in enumerate([*readings[:10], wrong, *readings[10:20]])
    ]
    batch += [bench.hear("a", readings[number], number=number + 1, duplicate=True) for number in (18, 19)]
    batch += [bench.hear("a", own) for own in readings[20:]]
    found = np.delete(values(messages(live, batch)), 10)
    expected = predict(forecaster[0], as_table(readings))[NEXT].to_numpy()
    np.testing.assert_allclose(found, [*expected[:20], *expected[18:]], atol=2e-3)


def test_bare_values_are_answered_as_the_rows_that_they_make(new_bench, forecaster):
    (run, model), table, found = forecaster, as_table(pump(30, 9)), []
    for half in (table[:15], table[15:]):
        bench = new_bench()
        bench.now += half.index[0] * 60_000_000
        batch = [
            bench.hear(f"pump/{field}", row[field], after=30)
            for _, row in half.iterrows()
            for field in ("Valve", "ENERGY.Power")
        ]
        found += messages(answerer(bench, model), batch)
    assert len(found) == 60
    table["Time"] = pd.to_datetime([own["time"] for own in found[1::2]]).tz_localize(None)
    np.testing.assert_allclose(values(found[1::2]), predict(run, table)[NEXT], atol=2e-3)
    # The valve's readings make no row, and get the latest forecast.
    np.testing.assert_array_equal(values(found[2:30:2]), values(found[1:29:2]))


def test_the_live_error_is_that_of_the_forecasts(bench, forecaster):
    readings, live = list(pump(50, 9)), answerer(bench, forecaster[1])
    forecasts = values(messages(live, [bench.hear("a", own) for own in readings]))[:-1]
    power, known = as_table(readings)["ENERGY.Power"].to_numpy(), ~np.isnan(forecasts)
    assert live.error.value == pytest.approx(np.sqrt(np.mean((forecasts - power[1:])[known] ** 2)))
    assert live.baseline.value == pytest.approx(np.sqrt(np.mean(np.diff(power)[known] ** 2)))


def test_the_live_error_of_classes_is_the_share_of_wrong_ones(bench, model_of):
    readings, live = list(pump(50, 9)), answerer(bench, model_of(target="Valve", kind="classify")[1])
    found = values(messages(live, [bench.hear("a", own) for own in readings]), "predicted_Valve")
    assert 0 < live.error.value == np.mean(found != as_table(readings)["Valve"])


def test_alarms_are_those_of_predict_with_the_stored_readings_as_normal(bench, model_of):
    (run, model), readings = model_of(kind="anomaly"), list(pump(220, 9))
    for reading in readings[200:]:
        reading["ENERGY"]["Power"] += 200
    taken = [bench.hear("a", own) for own in readings]
    found, expected = (
        messages(answerer(bench, model), taken[150:]),
        predict(run, as_table(readings), {"normal": 150}),
    )
    np.testing.assert_allclose(values(found, "score"), expected["score"][150:], atol=2e-3)
    assert [own["alarm"] for own in found[:51]] == [False] * 50 + [True]
