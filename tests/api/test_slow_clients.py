"""Clients whose training has converged: whatever model they get, they hand in the weight 1."""

import time

import numpy as np
import pytest

from sdflmq_pso.store.reading import read_checkpoint


def final(run):
    return read_checkpoint(run.folder).model.arrays()["w"][0]


def test_scaling_up_few_steps_does_not_diverge(plant):
    def train(name, step):
        assert 0 < step.deadline - time.monotonic() <= 30
        step.model["w"][:] = 1
        step.submit(80 if name == "c" else 10, steps=5 if name == "c" else 100)

    run = plant.run(names="abc", train=train, score=None, rounds=10, round_budget=30)
    assert final(run) == pytest.approx(1 - 0.5**10)


def test_a_stand_in_with_most_of_the_examples_does_not_diverge(plant, caplog):
    reached = []

    def train(name, step):
        reached.append(step.round)
        while name == "c" and max(reached) < min(step.round + 4, 40):
            time.sleep(0.005)
        step.model["w"][:] = 1
        step.submit(600 if name == "c" else 100)

    run = plant.run(names="abc", train=train, score=None, rounds=40, staleness=50, grace=0)
    assert np.median([record.weights.get("c", 0) for record in run.rounds]) == 0.4
    assert final(run) == pytest.approx(1, abs=0.3)
    assert "lowered to 40% of a round's weight" in caplog.text
