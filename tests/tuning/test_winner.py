"""A winner's figures are test figures only if the search has not seen their data."""

import pytest

from tests.tuning.plant import learned

GRID = {"search": "grid", "space": {"lr": [0.1, 0.5, 0.9]}}


def without(plant, *scorers):
    whole = plant.options
    plant.options = lambda name: {key: own for key, own in whole(name).items() if key not in scorers}


def test_with_test_data_no_figure_is_marked(plant):
    run = plant.tune(**GRID)
    assert (list(run.metrics), run.summary["validation_metrics"]) == (["weight"], [])
    assert not any("too hopeful" in finding for finding in run.summary["findings"])


def test_without_test_data_the_winner_has_its_validation_figures(plant):
    without(plant, "evaluate")
    for run in (plant.tune(trials=2, **GRID), plant.tune(resume=True, trials=3)):
        assert run.metrics == {"mae": pytest.approx(abs(learned(0.5, 3) - 1.5))}
        assert run.clients == {"a": run.metrics, "b": run.metrics}
        assert run.summary["validation_metrics"] == ["mae"]
        assert "too hopeful" in (run.folder / "report.html").read_text()


def test_the_coordinators_own_figures_are_validation_figures(plant):
    run = plant.tune(evaluate=lambda model: {"loss": abs(model["w"][0] - 2)}, objective="loss:min", **GRID)
    assert run.best.config == {"lr": 0.9}
    assert (sorted(run.metrics), run.summary["validation_metrics"]) == (["loss", "weight"], ["loss"])


def test_a_client_without_validation_data_trains_and_fails_no_trial(plant):
    whole = plant.options
    plant.options = lambda name: whole(name) if name == "a" else {"model": whole(name)["model"]}
    run = plant.tune(**GRID)
    assert [trial.status for trial in run.trials] == ["finished"] * 3
    assert run.metrics == {"weight": pytest.approx(learned(0.5, 3))}
