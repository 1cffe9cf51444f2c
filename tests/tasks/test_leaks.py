"""What leaves a client, and who may train together."""

import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils import murmurhash3_32

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import ClientData, agreement, get_task
from sdflmq_pso.tasks.agreement import Agreement
from sdflmq_pso.tasks.base import DataError, MixedDataError
from sdflmq_pso.tasks.export import export
from sdflmq_pso.tasks.hashing import hashed
from sdflmq_pso.tasks.maintenance import machines
from sdflmq_pso.tasks.predict import predict
from tests.tasks.fedavg import Federation
from tests.tasks.tables import fruit, meter, save, unlike_sites
from tests.tasks.test_mlp import write_idx

each_task = pytest.mark.parametrize("name", ["csv", "maintenance", "mlp", "traffic"])


def real(name, folder):
    """Data for a task, and its params. Every text that is no class holds the word secret."""
    folder.mkdir()
    if name == "csv":
        rows = meter(90).assign(outside=np.arange(90) % 7, state=["secret a", "secret b"] * 45)
        return save(folder / "a.csv", rows), {"target": "load", "time": "time", "neurons": 4}
    if name == "traffic":
        save(folder / "a.csv", meter(90).set_axis(["TIMESTAMP", "vehicleCount"], axis=1))
    if name == "mlp":
        for part in ("train", "t10k"):
            write_idx(folder / f"{part}-images-idx3-ubyte.gz", np.zeros((20, 784), np.uint8))
            write_idx(folder / f"{part}-labels-idx1-ubyte.gz", np.arange(20, dtype=np.uint8) % 10)
    if name == "maintenance":
        keys = {"datetime": meter(200).time, "machineID": 1}
        columns = {
            "telemetry": dict.fromkeys(machines.SENSORS, np.arange(200) % 9),
            "machines": {"model": "secret press", "age": 3},
            "errors": {"errorID": "secret jam"},
            "maint": {"comp": "comp1"},
            "failures": {"failure": "comp1"},
        }
        for table, own in columns.items():
            save(folder / f"PdM_{table}.csv", pd.DataFrame(keys | own)[:: 1 if table == "telemetry" else 150])
    return folder, {"neurons": 4}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text())
def test_the_hash_is_murmur(text):
    assert hashed(text) == murmurhash3_32(text.encode().lower(), positive=True)


@pytest.mark.parametrize("name", ["csv", "maintenance", "sites"])
def test_no_text_feature_is_in_a_survey_a_summary_or_an_export(tmp_path, name):
    if name == "sites":
        rows = unlike_sites(60).assign(site=lambda rows: "secret " + rows.site)
        name, data, params = "csv", save(tmp_path / "a.csv", rows), {"target": "load", "client": "site"}
    else:
        data, params = real(name, tmp_path / "data")
    federation = Federation(name, data, **params, clients=None if "client" in params else 1)
    federation.save(tmp_path)
    export(tmp_path, tmp_path / "model.onnx")
    assert "secret" not in json.dumps([*federation.surveys.values(), federation.agreed]).lower()
    assert b"secret" not in (tmp_path / "model.onnx").read_bytes()


def test_a_stored_runs_text_is_hashed_for_clients_and_exports(tmp_path):
    data, params = real("csv", tmp_path / "data")
    federation = Federation("csv", data, 1, **params)
    federation.save(tmp_path)
    before = predict(tmp_path, data, {})
    texts = sorted(["secret a", "secret b"], key=lambda text: hashed(text) % 65536)
    federation.agreed["features"][1] = {"name": "state", "categories": texts}
    federation.save(tmp_path)
    export(tmp_path, tmp_path / "model.onnx")
    assert predict(tmp_path, data, {}).equals(before)
    assert b"secret" not in (tmp_path / "model.onnx").read_bytes()
    assert "secret" not in json.dumps(Agreement("csv").for_clients(federation.agreed))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("time,load\n2024-01-01,1\n2024-01-02,2\n2024-01-03,secret\n", "line 4: load is not a number"),
        ("time,load\n2024-01-01,1\nsecret,2\n", "line 3: time is not a time"),
        ("time,load\n2024-01-01 10:00 (secret),1\n", "line 2: time has a zone"),
        ("secret,1\nsecret,2\n", "has no column 'load'"),
        (
            "time,load\n" + "".join(f"{n},{n} secret\n" for n in range(20)) + "21,3 kg\n",
            "line 22: load is not",
        ),
    ],
)
def test_a_fault_is_told_without_the_cell(tmp_path, text, told):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(DataError) as raised:
        Federation("csv", tmp_path / "a.csv", 1, target="load", time="time")
    public = pickle.loads(pickle.dumps(raised.value)).public
    assert told in public
    assert "secret" not in public


def test_no_sensors_scale_goes_to_the_clients():
    federation = Federation("traffic", clients=2, neurons=1)
    assert (len(federation.agreed["scales"]), federation.job) == (2, {"generated": True})


@each_task
def test_under_noise_nothing_depends_on_the_rows(tmp_path, name):
    data, params = real(name, tmp_path / "data")
    if name == "csv":
        params |= {"ranges": "load:0:700,outside:0:7", "categories": "state"}
    one, other = (Federation(name, own, 1, noisy=True, **params).train(1) for own in (data, None))
    assert list(one.surveys.values()) == [{"generated": False, "noisy": True}]
    assert one.agreed | {"generated": True} == other.agreed


def test_under_noise_the_params_describe_a_table(tmp_path):
    path = save(tmp_path / "a.csv", fruit(300))
    for params, wanted in [
        ({}, "ranges=fruit:LOW:HIGH"),
        ({"classes": "a,b", "features": "tax"}, "ranges=tax:"),
    ]:
        with pytest.raises(InputError, match=wanted):
            Federation("csv", path, 2, noisy=True, target="fruit", **params)
    params = {"classes": "plum,apple,melon", "ranges": "grams:0:1400", "categories": "shelf"}
    federation = Federation("csv", path, 2, noisy=True, target="fruit", **params).train(3)
    federation.save(tmp_path)
    rows = predict(tmp_path, path, {})
    assert (rows.predicted_fruit == rows.fruit).mean() > 0.95
    assert export(tmp_path, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="COLUMN:LOW:HIGH"):
        get_task("csv").params({"ranges": "grams:5:1"})


def test_under_masks_a_survey_does_not_change_with_the_number_of_rows(tmp_path):
    surveys = []
    for copies in (40, 55):
        path = save(
            tmp_path / "a.csv",
            pd.concat([fruit(10).drop(columns="buyer")] * copies).assign(step=range(10 * copies)),
        )
        federation = Federation("csv", path, 1, masked=True, target="fruit", time="step")
        surveys.append(federation.surveys)
    assert surveys[0] == surveys[1]
    assert federation.train(1).scores()["accuracy"] == 1


@each_task
def test_real_data_wins_from_the_start_and_against_a_late_client(tmp_path, name):
    data, given = real(name, tmp_path / "data")
    task, clients = get_task(name), {"demo": ClientData("demo"), "plant": ClientData("plant", data)}
    params = task.params(given)
    surveys = {
        at: agreement.survey(task, own, params, masked=False, noisy=False) for at, own in clients.items()
    }
    coordinator = Agreement(name)
    assert list(coordinator.misfits(surveys)) == ["demo"]
    assert list(coordinator.misfits({"demo": surveys["demo"]})) == ["demo"]
    agreed = coordinator.settle({"plant": surveys["plant"]}, params)
    with pytest.raises(MixedDataError, match="give it --data"):
        agreement.learner(task, clients["demo"], params, 0, coordinator.for_clients(agreed))
    with pytest.raises(MixedDataError, match="began on generated data"):
        agreement.learner(task, clients["plant"], params, 0, Federation(name, clients=1, **given).job)


@each_task
@pytest.mark.parametrize("generated", [False, True])
def test_a_stored_run_that_does_not_name_its_kind_of_data_keeps_it(tmp_path, name, generated):
    data, params = real(name, tmp_path / "data")
    federation = Federation(name, None if generated else data, 1, **params)
    agreed = {key: value for key, value in federation.agreed.items() if key != "generated"}
    if name == "csv":
        texts = ["closed", "open"] if generated else ["secret a", "secret b"]
        agreed["features"][1] = {"name": "state", "categories": texts}
    first = SimpleNamespace(examples=len(federation.learners[0].data.train), contributors=["a"])
    resumed = Agreement(name, {"agreed": agreed, "params": federation.params}, [first])
    assert resumed.for_clients(agreed)["generated"] == generated


def test_a_coordinator_needs_neither_torch_nor_pandas(tmp_path):
    runs = {name: Federation(name, clients=1, neurons=1) for name in ("csv", "maintenance", "mlp", "traffic")}
    jobs = {name: [run.surveys, run.params, run.job] for name, run in runs.items()}
    code = """
import json, sys
sys.modules.update(torch=None, pandas=None)
from sdflmq_pso.tasks import agreement, get_task
for name, (surveys, params, job) in json.load(sys.stdin).items():
    coordinator = agreement.Agreement(name)
    assert coordinator.for_clients(coordinator.settle(surveys, params)) == job
get_task("csv").seats(None, 1, {})
"""
    done = subprocess.run(
        [sys.executable, "-c", code], input=json.dumps(jobs), text=True, capture_output=True
    )
    assert done.stderr.endswith("pip install 'sdflmq-pso[torch,tables]'\n"), done.stderr
