import re
import socket
import sys
import time
from contextlib import closing, contextmanager

import pytest
from typer.testing import CliRunner

import sdflmq_pso as fl
from sdflmq_pso import InputError
from sdflmq_pso.cli import app
from sdflmq_pso.report import trackers
from sdflmq_pso.report.trackers import Tracker, require
from tests.needs import ROOT
from tests.report.folders import record, write_run

SETTINGS = {"federation": "plant", "params": {"lr": 0.1}}
RECORDS = [
    record(n, {"a": None}, n / 2, metrics={"loss": 1 / n, "../top%": 1.0, "confusion": [[1]]}) for n in (1, 2)
]


@contextmanager
def track(name, folder, settings):
    with closing(Tracker(name, settings)) as tracker:
        yield lambda record: tracker.add(folder, record)


@pytest.fixture
def folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(trackers, "CLOSING_SECONDS", 200)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    # The tests share one database, because making one takes seconds.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.getbasetemp()}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    return write_run(tmp_path / "run", RECORDS)


def test_tensorboard_reads_each_round_while_the_run_goes_on(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    with track("tensorboard", folder, SETTINGS) as on_round:
        for one in RECORDS:
            on_round(one)
        while not list(folder.glob("tensorboard/*")):
            time.sleep(0.02)
        events, last = EventAccumulator(str(folder / "tensorboard")), "round/examples"
        while last not in events.Reload().Tags()["tensors"] or len(events.Tensors(last)) < 2:
            time.sleep(0.02)
    assert not any(path.stat().st_mode & 0o077 for path in folder.rglob("*"))
    for tag, expected in {"loss": [(1, 1.0), (2, 0.5)], "round/delay": [(1, 0.5), (2, 1.0)]}.items():
        assert [(event.step, make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)] == expected


def test_a_resumed_run_stays_one_mlflow_run(folder, tmp_path_factory):
    from mlflow import MlflowClient

    for one in RECORDS:
        with track("mlflow", folder, SETTINGS) as on_round:
            on_round(one)
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("sdflmq-pso/plant").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["params.lr"]) == ("run", "FINISHED", "0.1")
    assert [(m.step, m.value) for m in client.get_metric_history(run.info.run_id, "loss")] == [
        (1, 1),
        (2, 0.5),
    ]
    assert run.data.metrics["___top_"] == 1
    assert not (tmp_path_factory.getbasetemp() / "mlflow.db").stat().st_mode & 0o077


@pytest.mark.usefixtures("clients_on_threads")
def test_a_server_that_never_answers_holds_up_neither_the_run_nor_its_end(folder, monkeypatch, caplog):
    monkeypatch.setattr(trackers, "CLOSING_SECONDS", 0.2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1000")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        heard = []
        done = fl.run(clients=2, rounds=3, neurons=2, track="mlflow", on_round=heard.append)
    assert (done.status, len(heard)) == ("finished", 3)
    assert "mlflow does not answer in time" in caplog.text


def test_a_broken_tracker_costs_one_warning_and_hides_no_error(folder, caplog):
    (folder / "tensorboard").write_text("in the way")
    with track("tensorboard", folder, SETTINGS) as on_round:
        for one in RECORDS:
            on_round(one)
    assert caplog.text.count("tracking with tensorboard failed") == 1
    with pytest.raises(KeyError), track("tensorboard", folder, SETTINGS):
        raise KeyError


def test_a_missing_or_unknown_tracker_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"pip install 'sdflmq-pso\[mlflow\]'"):
        require("mlflow")
    with pytest.raises(InputError, match="choose from tensorboard, mlflow"):
        require("wandb")


@pytest.mark.usefixtures("clients_on_threads")
def test_the_commands_of_the_manual_leave_the_files_that_it_names(folder, tmp_path):
    from mlflow import MlflowClient

    for name in ("first", "second"):
        write_run(tmp_path / "runs" / name, RECORDS)
    for line in re.findall(
        r"^sdflmq-pso ((?:run|report) .*)", (ROOT / "docs" / "guides/report.md").read_text(), re.MULTILINE
    ):
        assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0
    for pattern in ("runs/first/report.html", "comparison.html", "runs/tracked/tensorboard/events.*"):
        assert len(list(tmp_path.glob(pattern))) == 1
    assert "<dt>rounds</dt><dd>2</dd>" in (tmp_path / "runs/tracked/report.html").read_text()
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("sdflmq-pso/default").experiment_id])
    assert (run.info.status, run.data.metrics["round/clients"]) == ("FINISHED", 3)
