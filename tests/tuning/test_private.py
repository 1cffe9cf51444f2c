"""Searches under masks and under differential privacy."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.api.searching import tuning_of
from tests.api.clients import joined

PRIVATE = {"epsilon": 3, "delta": 1e-5, "clip": 1}


class PowerCut(BaseException):
    pass


def model(config):
    return {"w": np.zeros(2)}


def mark(name, step):
    """Each model says which config and round it is of."""
    step.model["w"][:] = step.config["error"], step.round
    step.submit(1)


def distance(weights):
    return {"loss": abs(weights["w"][0])}


@pytest.mark.parametrize("search", ["pso-race", "random", "pso", "grid"])
def test_noise_is_sized_for_twenty_trials_under_a_budget_in_seconds(search):
    space = {"lr": "0.001:0.1:0.001"}
    given = {"task": "mlp", "search": search, "space": space, "rounds": 4, "budget_seconds": 60} | PRIVATE
    settings = resolve(None, given, local=True, tune=True)
    assert tuning_of(settings, has_evaluate=True).search.most_rounds == 80


def test_under_epsilon_a_search_needs_the_coordinators_evaluate(tmp_path):
    with pytest.raises(fl.InputError, match="evaluate="):
        fl.tune("mlp", clients=3, out=tmp_path / "run", **PRIVATE)
    assert not (tmp_path / "run").exists()


def test_a_search_ends_with_its_winner_when_the_privacy_budget_is_spent(broker, federation, tmp_path):
    def tune(**settings):
        with joined(broker, federation, "abc", mark, lambda name: {"model": model}):
            place = {"broker": broker, "federation": federation, "min_clients": 3, "out": tmp_path / "run"}
            return fl.tune(evaluate=distance, **place, **settings)

    first = tune(search="grid", space={"error": [2, 1, 3]}, rounds=2, trials=2, **PRIVATE)
    assert first.summary["epsilon"] == pytest.approx(3, rel=1e-4)
    assert first.metrics == {"loss": first.best.score}
    assert first.summary["validation_metrics"] == ["loss"]
    again = tune(resume=True, trials=3)
    assert (again.status, again.trials, again.metrics) == ("finished", first.trials, first.metrics)
    assert "privacy budget" in again.summary["stopped"]
    assert again.summary["epsilon"] == first.summary["epsilon"]


def test_a_masked_search_scores_each_model_once_although_a_client_leaves(broker, federation, tmp_path):
    scored = defaultdict(list)

    def serve(name):
        def score(split, own):
            error, round = own["w"].round().tolist()
            if (name, error, round) == ("d", 9, 2):
                raise PowerCut
            scored[split, error, round].append(name)
            return {"mae": fl.Mean(error, 1)}

        scorers = {"validate": lambda own: score("valid", own), "evaluate": lambda own: score("test", own)}
        options = {"federation": federation, "name": name, "model": model} | scorers
        with suppress(PowerCut), fl.join(broker, **options) as member:
            for step in member.rounds():
                mark(name, step)

    def tune(names, **settings):
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(serve, name) for name in names]
            run = fl.tune(broker=broker, federation=federation, out=tmp_path, **settings)
        for client in clients:
            client.result()
        return run

    space = {"error": [2, 9, 5, 1, 7]}
    run = tune("abcd", search="grid", space=space, rounds=2, trials=4, mask=True, quorum=3, min_clients=4)
    assert [trial.status for trial in run.trials] == ["finished", "failed", "finished", "finished"]
    assert (run.best.config, run.best.rival, run.metrics) == ({"error": 1}, None, {"mae": pytest.approx(1)})
    assert any("masks forbid" in finding for finding in run.summary["findings"])
    longer = tune("abce", resume=True, trials=5)
    assert (longer.best, longer.metrics) == (run.best, run.metrics)
    assert all(len(names) == len(set(names)) for names in scored.values())
    assert sorted(scored["test", 1, 2]) == ["a", "b", "c"]
