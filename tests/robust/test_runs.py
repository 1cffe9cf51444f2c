"""Robust rules as a user runs them, on a real broker."""

import numpy as np
import pytest

from sdflmq_pso.errors import InputError, RunError
from tests.api.test_docs import first_block

CHANGES = {"a": 1.0, "b": 2.0, "c": 2.5, "d": 5.0, "e": -500.0}


def train(name, step):
    step.model["w"] += CHANGES[name]
    step.submit(10**9 if name == "e" else 10)


FIVE = {"names": "abcde", "train": train, "score": None}


def median(updates):
    """It has the name of a built-in rule, and is none."""
    return {"w": max(weights["w"] for weights, _ in updates)}


def test_the_rule_can_change_at_a_resume(plant):
    run = plant.run(rounds=1, **FIVE)
    for rule, step in {"Median": 2, "trimmed_mean": 5.5 / 3, "krum": 2, f"{__name__}:median": 5}.items():
        before = run.weights()["w"]
        run = plant.run(resume=True, rounds="+1", aggregate=rule, **FIVE)
        assert run.weights()["w"] - before == pytest.approx(step)
    assert [record.weights["b"] for record in run.rounds[1:4]] == [0.2, 0.2, 1]


def test_a_function_gets_each_update_once_and_is_needed_again_to_resume(plant):
    calls = []
    run = plant.run(rounds=1, aggregate=lambda updates: calls.append(updates) or median(updates), **FIVE)
    assert [[(own["w"].item(), n) for own, n in call] for call in calls] == [
        [(1, 10), (2, 10), (2.5, 10), (5, 10), (-500, 10**9)]
    ]
    assert run.weights()["w"] == 5
    plant.run(resume=True, rounds="+1", aggregate=median, **FIVE)
    with pytest.raises(InputError, match=r"needs its function median\(\) again"):
        plant.alone(resume=True, rounds="+1")
    assert plant.run(resume=True, rounds="+1", unset="aggregate", **FIVE).weights()["w"] < -400


def test_a_function_that_raises_fails_the_run(plant):
    with pytest.raises(RunError, match="aggregate= raised ZeroDivisionError"):
        plant.run(rounds=1, aggregate=lambda _: 1 / 0)


def test_the_manuals_function(plant):
    names = {}
    exec(first_block("guides/robust.md", "python").partition("run = ")[0], names)
    run = plant.run(rounds=1, aggregate=names["closest_half"], **FIVE)
    assert run.weights()["w"] == pytest.approx(np.mean([1, 2, 2.5]))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"aggregate": "median", "mask": True}, "median cannot be combined with mask: .* only their sum"),
        ({"aggregate": median, "epsilon": 1, "delta": 1e-5, "clip": 1}, "with epsilon, which implies mask"),
        ({"aggregate": "krum", "staleness": 2}, "with staleness: a late update"),
        ({"aggregate": "mode"}, "aggregate must be mean, median, trimmed-mean, krum"),
        ({"aggregate": "math:nothing"}, "cannot load aggregate 'math:nothing'"),
        ({"aggregate": "math:pi"}, "is not a function"),
        ({"bad_share": 0.5}, "bad_share"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(plant, settings, cause):
    with pytest.raises(InputError, match=cause):
        plant.alone(**settings)
