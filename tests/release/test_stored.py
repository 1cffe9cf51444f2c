"""What users stored with the released commits keeps working. The files under `stored/` never change.

Each `predictions.json` has the last column that `predict` gave for each folder with commit 43cb51b.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import sdflmq_pso as fl
from tests.runs.commands import in_process

STORED = Path(__file__).parent / "stored"
# The rounds and the trials of each.
FOLDERS = {
    "1f472e6/run": (2, 0),
    "1f472e6/search": (2, 2),
    "43cb51b/run": (2, 0),
    "43cb51b/unfinished": (2, 0),
    "43cb51b/search": (10, 7),
    "43cb51b/private": (2, 0),
    "43cb51b/table": (2, 0),
}

pytestmark = pytest.mark.usefixtures("clients_on_threads")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Gives a copy of a stored path, and works in its folder, as a run's `data` is relative."""

    def copy(name):
        commit, _, path = name.partition("/")
        monkeypatch.chdir(shutil.copytree(STORED / commit, tmp_path / commit))
        return Path(path)

    return copy


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_opens_whole_and_is_drawn(stored, name):
    folder = stored(name)
    run = fl.load_run(folder)
    assert run.summary == json.loads((folder / "summary.json").read_text())
    for file, records in (("rounds.jsonl", run.rounds), ("trials.jsonl", run.trials)):
        lines = (folder / file).read_text().splitlines() if (folder / file).exists() else []
        for line, record in zip(lines, records, strict=True):
            assert json.loads(line).items() <= record.model_dump(by_alias=True).items()
    assert (len(run.rounds), len(run.trials)) == FOLDERS[name]
    assert sum(values.size for values in run.weights().values()) > 10
    in_process("report", folder)
    assert f"<dt>rounds</dt><dd>{len(run.rounds)}</dd>" in (folder / "report.html").read_text()


@pytest.mark.parametrize("name", FOLDERS)
def test_a_model_predicts_what_it_did(stored, name):
    folder = stored(name)
    printed = in_process("predict", folder, "fruit.csv" if folder.name == "table" else "sensor.csv")
    answers = [float(row[-1]) for row in list(csv.reader(printed.splitlines()))[1:] if row[-1]]
    assert answers == pytest.approx(json.loads(Path("predictions.json").read_text())[folder.name], abs=2e-3)


@pytest.mark.parametrize(
    ("name", "given", "rounds"),
    [
        ("1f472e6/run", {"rounds": 3}, 3),
        ("43cb51b/run", {"rounds": "+1"}, 3),
        ("43cb51b/unfinished", {}, 4),
        ("43cb51b/private", {"rounds": "+1", "epsilon": 12}, 3),
        ("43cb51b/table", {"rounds": "+1"}, 3),
    ],
)
def test_a_run_goes_on(stored, name, given, rounds):
    before = fl.load_run(folder := stored(name))
    run = fl.run(resume=True, out=folder, **given)
    assert (run.status, run.rounds[:2], len(run.rounds)) == ("finished", before.rounds, rounds)
    assert sorted(run.rounds[-1].contributors) == sorted(before.rounds[-1].contributors)
    if "epsilon" in given:
        assert before.summary["epsilon"] < run.summary["epsilon"] <= 12
        assert run.summary["privacy"]["sums"] == 3
    else:
        assert run.metrics["rmse"] < 1.05 * before.metrics["rmse"]


def test_a_finished_search_takes_more_trials(stored):
    before = fl.load_run(folder := stored("1f472e6/search")).trials
    run = fl.tune(resume=True, out=folder, trials=3)
    assert (run.trials[:2], len(run.trials)) == (before, 3)


def test_a_race_goes_on_with_its_paused_trials(stored):
    before = fl.load_run(folder := stored("43cb51b/search")).trials
    run = fl.tune(resume=True, out=folder)
    assert (run.status, run.trials[0]) == ("finished", before[0])
    for old, new in zip(before, run.trials, strict=False):
        assert (new.config, new.curve[: old.rounds]) == (old.config, old.curve)
    assert sum(trial.rounds for trial in run.trials[:7]) > sum(trial.rounds for trial in before)


@pytest.mark.parametrize("commit", ["1f472e6", "43cb51b"])
def test_a_config_gives_the_same_run(stored, commit):
    new = fl.run(config=stored(f"{commit}/run.toml"), out="new")
    old = fl.load_run("run")
    for key, value in old.summary["settings"].items():
        now = new.summary["settings"][key]
        assert value.items() <= now.items() if key == "params" else value == now
    assert new.metrics["rmse"] == pytest.approx(old.metrics["rmse"], rel=1e-3)


@pytest.mark.parametrize("name", ["1f472e6/run", "43cb51b/table"])
def test_a_model_is_exported(stored, name):
    assert in_process("export", stored(name), "--onnx", "model.onnx").endswith("wrote model.onnx\n")
    assert Path("model.onnx").stat().st_size > 500
