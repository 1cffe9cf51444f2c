"""Training on sensors' readings, and answering them one by one as `predict` does a file."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import ClientData
from sdflmq_pso.tasks.csv.stream import Predictor
from sdflmq_pso.tasks.predict import predict
from tests.tasks.fedavg import Federation
from tests.tasks.tables import Heard, gateway, meter, readings, save


def plant(count, seed=0):
    """Three meters at paces of their own, with outages, and fields that come and go."""
    rng, tables = np.random.default_rng(seed), []
    for number, minutes in enumerate([5, 5, 180]):
        steps = minutes * np.where(rng.random(count) < 0.02, 40, 1)
        rows = pd.DataFrame(
            {
                "topic": f"tele/{number}/SENSOR",
                "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(steps.cumsum(), "min"),
                "ENERGY.Power": (meter(count).load + rng.normal(size=count)).round(2),
                "relay": rng.integers(2, size=count).astype(float),
                "mode": rng.choice(["eco", "Boost"], count),
                "heat": rng.normal(20, 3, count).round(1),
            }
        )
        for name in rows.columns[2:]:
            rows[name] = rows[name].mask(rng.random(count) < 0.1)
        tables.append(rows.assign(heat=rows.heat.where((rows.index < count / 3) & (number > 0))))
    return pd.concat(tables).sort_values("time", kind="stable", ignore_index=True)


def streamed(predictor, heard, seed):
    cuts = np.sort(np.random.default_rng(seed).integers(len(heard), size=len(heard) // 4)).tolist()
    batches = (heard[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    return pd.DataFrame([answer for batch in batches for answer in predictor.answer(batch)])


def assert_same(answers, expected):
    for name in answers:
        assert [None if pd.isna(own) else own for own in answers[name]] == [
            None if pd.isna(own) else own for own in expected[name]
        ]


@pytest.mark.parametrize(
    "given",
    [
        {"target": "ENERGY.Power"},
        {"target": "energy.power", "lags": 3, "layers": 2},
        {"target": "ENERGY.Power", "lags": 1, "categories": "relay"},
        {"target": "ENERGY.Power", "noisy": True, "ranges": "ENERGY.Power:0:900,heat:0:40"},
        {"target": "ENERGY.Power", "kind": "regress"},
        {"target": "mode"},
    ],
)
def test_a_stream_gets_the_answers_of_a_file_to_the_last_digit(tmp_path, given):
    federation = Federation("csv", [gateway(plant(150))], steps=5, **given).train(1)
    federation.save(tmp_path)
    new = plant(200, seed=1)
    written = new.assign(relay=new.relay.map({1: "ON", 0: "off"})) if "categories" not in given else new
    expected = predict(tmp_path, save(tmp_path / "new.csv", written.rename(columns={"time": "ts"})))
    predictor = Predictor(federation.version())
    assert list(predictor.columns) == expected.columns.tolist()[len(new.columns) :]
    assert expected[predictor.columns[0]].count() > 400
    assert_same(streamed(predictor, readings(new), 0), expected)
    restarted = Predictor(federation.version())
    for series in Heard(new[:300]).series():
        restarted.remember(series)
    assert_same(streamed(restarted, readings(new[300:]), 1), expected[300:])


def test_a_target_is_all_that_the_hub_must_name():
    state = pd.DataFrame({"topic": "tele/0/STATE", "time": meter(50).time, "Uptime": np.arange(50.0) ** 2})
    clients = [gateway(pd.concat([plant(200), state])), gateway(plant(200, 1), "other")]
    federation = Federation("csv", clients, target="ENERGY.Power", steps=60).train(2)
    assert federation.agreed["kind"] == "forecast"
    assert [own["name"] for own in federation.agreed["features"]] == ["heat", "mode", "relay"]
    assert federation.scores()["rmse"] < 0.8 * federation.scores()["rmse_last"]


@pytest.mark.parametrize(
    ("task", "count", "target", "cause"),
    [
        ("csv", 0, "load", "no readings yet"),
        ("csv", 5, "load", "after its first 12.*in its readings"),
        ("csv", 50, "lode", "no reading with the field 'lode'"),
        ("traffic", 50, None, "the task csv alone"),
    ],
)
def test_readings_that_cannot_be_learnt_say_why(task, count, target, cause):
    with pytest.raises(InputError, match=cause):
        Federation(task, [gateway(meter(count).assign(topic="a"))], **({"target": target} if target else {}))


def test_a_file_beside_gateways_must_name_its_time(tmp_path):
    clients = [gateway(meter(50).assign(topic="a")), ClientData("old", save(tmp_path / "a.csv", meter(50)))]
    with pytest.raises(InputError, match=r"old reads a file.*`time`"):
        Federation("csv", clients, target="load")
    assert len(Federation("csv", clients, target="load", time="time").learners) == 2


def test_no_reading_stops_the_answers_or_spoils_later_ones():
    rows = meter(40).assign(topic="a")
    model, heard = Federation("csv", [gateway(rows)], target="load", lags=2).version(), readings(rows)
    time = heard[19][1]
    junk = [("a", time, {"load": 1.0}), ("a", time - 9, {"load": 1.0}), ("b", time, {})]
    junk += [("c", time + at, {"load": own}) for at, own in enumerate(["x", np.inf, np.nan, 1e300, 10**400])]
    answers = Predictor(model).answer([*heard[:20], *junk, *heard[20:]])
    assert answers[20:28] == [{"next_load": None}] * 8
    assert answers[:20] + answers[28:] == Predictor(model).answer(heard)


def test_answers_need_neither_pandas_nor_torch():
    code = (
        "import sys, sdflmq_pso.tasks.csv.stream; sys.exit('pandas' in sys.modules or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
