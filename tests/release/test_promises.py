"""What a release offered keeps working. The stored folders here never change."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sdflmq_pso as fl
from tests.runs.commands import sdflmq

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(HERE / "format-1", tmp_path / "format-1")


@pytest.mark.parametrize("name", ["run", "search"])
def test_a_folder_of_format_1_opens_whole(stored, name):
    run = fl.load_run(stored / name)
    assert run.summary == json.loads((stored / name / "summary.json").read_text())
    for file, records in (("rounds.jsonl", run.rounds), ("trials.jsonl", run.trials)):
        path = stored / name / file
        lines = path.read_text().splitlines() if path.exists() else []
        for line, record in zip(lines, records, strict=True):
            assert json.loads(line).items() <= record.model_dump().items()
    assert (len(run.rounds), len(run.trials)) == {"run": (2, 0), "search": (2, 2)}[name]
    assert sum(values.size for values in run.weights().values()) > 10
    assert sdflmq("report", stored / name).returncode == 0


@pytest.mark.usefixtures("clients_on_threads")
def test_a_run_of_format_1_goes_on(stored):
    before = fl.load_run(stored / "run").rounds
    run = fl.run(resume=True, out=stored / "run", rounds=3)
    assert (run.rounds[:2], run.rounds[2].round) == (before, 3)


@pytest.mark.usefixtures("clients_on_threads")
def test_a_search_of_format_1_goes_on(stored):
    before = fl.load_run(stored / "search").trials
    run = fl.tune(resume=True, out=stored / "search", trials=3)
    assert (run.trials[:2], len(run.trials)) == (before, 3)


@pytest.mark.usefixtures("clients_on_threads")
def test_a_config_of_format_1_gives_the_same_run(stored):
    old, new = fl.load_run(stored / "run"), fl.run(config=stored / "run.toml", out=stored / "new")
    assert old.summary["settings"].items() <= new.summary["settings"].items()
    assert new.metrics["rmse"] == pytest.approx(old.metrics["rmse"], rel=1e-3)


def test_a_numpy_client_loads_no_heavy_library():
    code = "import sys, sdflmq_pso.edge, sdflmq_pso.tasks.mlp; sdflmq_pso.join; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "paho" in loaded
    assert not loaded & {"torch", "pandas", "matplotlib", "docker", "rich", "typer"}
