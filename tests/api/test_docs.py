"""The code that the manual shows."""

import re

import pytest

import sdflmq_pso as fl
from tests.needs import ROOT


def first_block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.mark.usefixtures("clients_on_threads")
def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(first_block("reference/python.md", "python"), names)
    assert (names["run"].status, len(names["run"].rounds)) == ("finished", 2)
    assert names["search"].best.score == max(trial.score for trial in names["search"].trials)


@pytest.mark.usefixtures("clients_on_threads")
def test_the_config_of_a_search(tmp_path):
    (tmp_path / "tune.toml").write_text(first_block("guides/tuning.md", "toml"))
    small = {"clients": 2, "rounds": 1, "trials": 1, "neurons": 2, "params": {"windows": 64}}
    run = fl.tune(config=tmp_path / "tune.toml", out=tmp_path / "run", **small)
    assert run.best.config.keys() == {"layers", "neurons", "lr", "batch_size", "mu"}
    assert run.summary["params"].items() >= (run.best.config | {"epochs": 2, "holdout": True}).items()


def test_the_page_on_hooks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(first_block("guides/research.md", "python"), names)
    # Round n closes 1 / 2n of the gap to the clients' mean.
    assert names["run"].metrics["error"] == pytest.approx(1 / 2 * 3 / 4 * 5 / 6 * 7 / 8)
    assert names["run"].best_round == 4


@pytest.mark.usefixtures("clients_on_threads")
def test_scaffold_is_ahead_of_fedavg_on_skewed_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    import scaffold

    monkeypatch.setattr(scaffold, "ROUNDS", 20)
    plain, corrected = (
        sum(record.metrics["loss"] for record in scaffold.federate(name, 0).rounds[-10:])
        for name in ("fedavg", "scaffold")
    )
    assert corrected < plain
