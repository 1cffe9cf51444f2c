"""Scores from different clients are never compared as they stand."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import sdflmq_pso as fl

# Whatever the model, b finds it far worse than a does, so any trial looks best without b.
HANDICAP = {"a": 0, "b": 100}


class PowerCut(BaseException):
    pass


def search(broker, federation, folder, cut_at, comes_back):
    """A model's error is its config's. b vanishes while it validates the (error, round) of `cut_at`."""
    cuts = [cut_at]

    def validate(name, model):
        if name == "b" and tuple(model["w"]) in cuts:
            cuts.clear()
            raise PowerCut
        return {"mae": fl.Mean(model["w"][0] + HANDICAP[name], 1)}

    def serve(name):
        options = {
            "model": lambda config: {"w": np.zeros(2)},
            "validate": lambda model: validate(name, model),
        }
        for _ in range(1 + comes_back):
            with suppress(PowerCut), fl.join(broker, federation=federation, name=name, **options) as member:
                for step in member.rounds():
                    step.model["w"][:] = step.config["error"], step.round
                    step.submit(1)
                return

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(serve, name) for name in HANDICAP]
        settings = {"search": "grid", "space": {"error": [2, 9, 5, 1]}, "rounds": 2, "quorum": 1}
        run = fl.tune(broker=broker, federation=federation, min_clients=2, out=folder, **settings)
    for client in clients:
        client.result()
    return run


@pytest.mark.parametrize("round", [1, 2])
def test_a_client_that_drops_out_of_a_validation_does_not_pick_the_worst(broker, federation, tmp_path, round):
    run = search(broker, federation, tmp_path, (9, round), comes_back=True)
    assert [(trial.score, trial.evaluators) for trial in run.trials] == [
        (50 + e, ["a", "b"]) for e in (2, 9, 5, 1)
    ]
    assert all(score is None or score > 50 for trial in run.trials for score in trial.curve)
    assert run.best.config == {"error": 1}


def test_after_a_client_has_left_the_leader_is_scored_again(broker, federation, tmp_path):
    run = search(broker, federation, tmp_path, (9, 2), comes_back=False)
    first, cut, worse, better = run.trials
    assert (first.score, cut.status, cut.reason) == (52, "failed", "it lost b")
    assert (worse.score, worse.rival, worse.evaluators) == (5, 2, ["a"])
    assert (better.score, better.rival, run.best) == (1, 2, better)
    assert any("b scored only some trials" in finding for finding in run.summary["findings"])
    assert "scored only some trials" in (run.folder / "report.html").read_text()
