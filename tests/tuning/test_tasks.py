"""`sdflmq-pso tune` on the built-in tasks."""

import json

import numpy as np
import pytest

from benchmarks.tuning.paper.table import MAINTENANCE, TRAFFIC
from sdflmq_pso.api.functions import run, tune
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.api.results import load_run
from sdflmq_pso.api.searching import _trial_settings
from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.predict import predict
from tests.needs import shared_data
from tests.runs.commands import in_process


@pytest.mark.usefixtures("clients_on_threads")
def test_the_winner_of_a_table_predicts(tmp_path, monkeypatch):
    """`features` changes what the clients agree on, and the winner is not the last trial."""
    rng = np.random.default_rng(0)
    rows = [f"{x:.3f},{noise:.3f},{100 + 30 * x:.3f}" for x, noise in rng.normal(size=(600, 2))]
    (tmp_path / "rows.csv").write_text("\n".join(["x,noise,price", *rows]))
    (tmp_path / "new.csv").write_text("x\n-1\n1\n")
    options = "--task csv --data rows.csv --clients 2 --param target=price --search grid --rounds 4 --out run"
    space = "--layers 1 --neurons 16 --epochs 5 --space features=absent,x,noise"
    monkeypatch.chdir(tmp_path)
    printed = in_process("tune", *options.split(), *space.split())
    assert "best: trial 2, layers=1 neurons=16 epochs=5 features='x'" in printed

    lines = [json.loads(line) for line in (tmp_path / "run/trials.jsonl").read_text().splitlines()]
    assert [(line["status"], line["rounds"]) for line in lines] == [("failed", 0), *[("finished", 4)] * 2]
    assert "'absent'" in lines[0]["reason"]
    found = load_run(tmp_path / "run")
    assert found.metrics["rmse"] < 5
    # A fifth of the rows is for the test, and a fifth of the rest for validation.
    assert {record.examples for record in found.rounds} == {384}
    assert found.metrics["rmse"] != found.best.score
    assert found.summary["validation_metrics"] == []
    predicted = predict(tmp_path / "run", tmp_path / "new.csv", {})["predicted_price"]
    assert list(predicted) == pytest.approx([70, 130], abs=5)
    with pytest.raises(InputError, match="can be resumed only with tune"):
        run(resume=True, out=tmp_path / "run")
    with pytest.raises(InputError, match="space cannot change"):
        tune(resume=True, out=tmp_path / "run", neurons="1:4")


@pytest.mark.parametrize("task", ["mlp", "traffic", "maintenance", "csv"])
def test_no_setting_lets_a_trial_train_on_its_validation_rows(task):
    given = {"task": task, "params": {"holdout": False}, "space": {"holdout": [False], "epochs": "1:2"}}
    params = _trial_settings(resolve(None, given, local=True, tune=True)).params({"holdout": False})
    assert params["holdout"] is True


@pytest.mark.soak
@pytest.mark.parametrize("study", [TRAFFIC, MAINTENANCE], ids=lambda study: study.task)
def test_the_benchmark_trains_what_a_live_trial_does(tmp_path, monkeypatch, study):
    data = shared_data(study.data)
    monkeypatch.setattr(type(study), "seats", lambda self, _: get_task(self.task).seats(data, 5, {}))
    space = {"layers": [2], "neurons": [3, 8], "epochs": [2]}
    params = study.params | {"windows": 256}
    live = tune(
        study.task, data=data, clients=5, params=params, search="grid", space=space, rounds=3, out=tmp_path
    )
    assert len(live.trials) == 2
    for trial in live.trials:
        stacked = zip(range(3), study.train(data.parent, trial.config, windows=256), strict=False)
        curve = [own.scores("validation")[study.objective[0]] for _, own in stacked]
        assert curve == pytest.approx(trial.curve, rel=1e-4)
