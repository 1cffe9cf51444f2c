"""Whole runs over a broker, for what the coordinator and the clients do together."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sdflmq_pso as fl
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.tasks import ClientData
from tests.tasks.tables import fruit, meter, save

pytestmark = pytest.mark.usefixtures("clients_on_threads")


def test_a_run_with_noise_agrees_on_the_params_alone(tmp_path):
    params = {"target": "fruit", "classes": "apple,melon,plum", "ranges": "grams:0:1200", "steps": 2}
    options = {"clients": 3, "rounds": 1, "epsilon": 8, "delta": 1e-5, "clip": 1, "out": tmp_path / "run"}
    agreed = fl.run("csv", data=save(tmp_path / "a.csv", fruit(90)), params=params, **options).summary[
        "agreed"
    ]
    assert ("counts" in agreed, agreed["features"][0]["mean"]) == (False, 600)


def test_a_masked_run_learns_no_count_of_rows(tmp_path):
    data, params = save(tmp_path / "a.csv", fruit(90)), {"target": "fruit", "steps": 2}
    run = fl.run("csv", data=data, params=params, clients=3, rounds=1, mask=True, out=tmp_path / "run")
    assert all(count % 100 == 0 for count in run.summary["agreed"]["counts"])
    assert "top" not in json.dumps(run.summary["agreed"])


@pytest.fixture
def client(broker, federation):
    with ThreadPoolExecutor() as threads:

        def start(name, data=None):
            settings = ClientSettings(broker=broker, federation=federation, name=name, patience=30)
            joined = threading.Event()
            future = threads.submit(serve, settings, ClientData(name, data), lambda _: joined.set())
            assert joined.wait(30)
            return future

        yield start


def test_generated_data_never_joins_real_data(tmp_path, broker, federation, client):
    data = save(tmp_path / "a.csv", meter(90).set_axis(["TIMESTAMP", "vehicleCount"], axis=1))
    options = {"federation": federation, "out": tmp_path / "run", "min_clients": 2}
    early = client("early")
    with fl.start_coordinator(broker, task="traffic", rounds=2, **options):
        client("a", data)
        assert "give it --data" in str(early.exception(60))
        client("b", data)
    with fl.start_coordinator(broker, resume=True, rounds="+1", **options):
        assert "give it --data" in str(client("resumed").exception(60))
        client("a", data), client("b", data)
    assert [sorted(own.contributors) for own in fl.load_run(tmp_path / "run").rounds] == [["a", "b"]] * 3


def test_the_coordinator_hears_of_a_faulty_cell_without_its_text(tmp_path, broker, federation, client):
    data = save(tmp_path / "a.csv", fruit(20).assign(grams=["Jane Doe", *range(19)]))
    faulty = client("a", data)
    options = {"federation": federation, "out": tmp_path / "run", "min_clients": 1, "start_timeout": 5}
    with pytest.raises(fl.RunError, match="line 2: grams is not a number"):
        fl.coordinate(broker, task="csv", params={"target": "fruit"}, **options)
    assert "grams 'Jane Doe' is not a number" in str(faulty.exception(30))
