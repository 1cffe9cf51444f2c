"""The code that docs/python.md and docs/tuning.md show."""

import re

import sdflmq_pso as fl
from tests.needs import ROOT


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(first_block("python.md", "python"), names)
    assert (names["run"].status, len(names["run"].rounds)) == ("finished", 2)
    assert names["search"].best.score == max(trial.score for trial in names["search"].trials)


def test_the_config_of_a_search(tmp_path):
    (tmp_path / "tune.toml").write_text(first_block("tuning.md", "toml"))
    small = {"clients": 2, "rounds": 1, "trials": 1, "neurons": 2, "params": {"windows": 64}}
    run = fl.tune(config=tmp_path / "tune.toml", out=tmp_path / "run", **small)
    assert run.best.config.keys() == {"layers", "neurons", "lr", "batch_size", "mu"}
    assert run.summary["params"].items() >= (run.best.config | {"epochs": 2, "holdout": True}).items()
