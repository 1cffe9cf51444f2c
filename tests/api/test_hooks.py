"""`configure=`, `evaluate=` and `optimiser=`, and the contract that every optimiser keeps."""

from functools import partial

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.aggregation.optimisers import OPTIMISERS, optimise
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Weights
from tests.api.clients import LOSSES


class Growing(fl.Optimiser):
    """Takes the mean's change once in round 1, twice in round 2, and so on."""

    def __init__(self):
        self.steps = 0

    def step(self, weights, mean):
        self.steps += 1
        return {name: weights[name] + self.steps * (mean[name] - weights[name]) for name in weights}

    def state(self):
        return {"steps": np.array(self.steps)}

    def restore(self, state):
        self.steps = int(state.get("steps", 0))


class Returning(fl.Optimiser):
    def __init__(self, make):
        self.make = make

    def step(self, weights, mean):
        return self.make(weights)


SCHEMA = Schema(
    [
        Spec("w", (2, 3), "float32"),
        Spec("half", (), "float16"),
        Spec("variance", (2,), "float32", buffer=True),
        Spec("count", (), "int64"),
    ]
)


def drawn(seed):
    rng = np.random.default_rng(seed)
    return Weights.of({spec.name: 9 * rng.random(spec.shape) for spec in SCHEMA.specs}, SCHEMA)


def values(weights):
    return {name: array.tolist() for name, array in weights.arrays().items()}


def path(optimiser, seeds):
    return [values(optimise(optimiser, drawn(seed), drawn(seed + 100))) for seed in seeds]


@pytest.mark.parametrize("kind", [*OPTIMISERS.values(), Growing], ids=lambda kind: kind.__name__)
class TestEveryOptimiser:
    def test_leaves_the_present_model_alone_and_statistics_at_the_mean(self, kind):
        optimiser = kind()
        for seed in range(3):
            model, mean = drawn(seed), values(drawn(seed + 100))
            made = values(optimise(optimiser, model, drawn(seed + 100)))
            assert values(model) == values(drawn(seed))
            assert (made["variance"], made["count"]) == (mean["variance"], mean["count"])

    def test_goes_on_from_its_state_as_if_it_had_never_stopped(self, kind):
        first, second = kind(), kind()
        path(first, range(3))
        second.restore(first.state())
        assert path(second, range(3, 6)) == path(first, range(3, 6)) == path(kind(), range(6))[3:]

    def test_starts_afresh_from_an_empty_state(self, kind):
        used = kind()
        path(used, range(3))
        used.restore({})
        assert path(used, range(3)) == path(kind(), range(3))


def test_an_optimiser_of_the_users_own_survives_a_resume(plant):
    assert plant.run(rounds=2, optimiser=Growing()).weights() == {"w": 1 + 2}
    with pytest.raises(fl.InputError, match=r"needs its optimiser again: pass optimiser=Growing"):
        plant.alone(resume=True, rounds=3)
    assert plant.run(resume=True, rounds=3, optimiser=Growing()).weights() == {"w": 1 + 2 + 3}


def test_classes_are_found_by_name(plant):
    named = {"optimiser": f"{__name__}:Growing", "placement": "tests.api.test_functions:LastFirst"}
    plant.run(rounds=1, names="ab", **named)
    run = plant.run(resume=True, rounds=2, names="ab")
    assert (run.weights(), run.rounds[1].parent) == ({"w": 3}, {"b": None, "a": "b"})


def test_configure_reaches_each_step_and_evaluate_sees_each_model(plant):
    def evaluate(weights):
        weights["w"] *= 2
        return {"loss": weights["w"][0], "hits": fl.Mean(1, 4)}

    run = plant.run(rounds=3, configure=lambda number: {"lr": np.float32(number)}, evaluate=evaluate)
    assert run.weights() == {"w": 1 + 2 + 3}
    assert [record.config for record in run.rounds] == [{"lr": 1}, {"lr": 2}, {"lr": 3}]
    assert run.metrics == {"loss": 12, "hits": 0.25, "clients_loss": LOSSES[6], "train_loss": 100}


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ({"configure": lambda number: 0.1}, "configure= must give a dict"),
        ({"configure": lambda number: {"loss": print}}, "what JSON can hold"),
        ({"configure": lambda number: {"w": [0.5] * 10_000}}, "bytes, over the"),
        ({"evaluate": lambda weights: {"accuracy": "high"}}, "'accuracy' is 'high'"),
        ({"optimiser": Returning(lambda weights: None)}, "must return tensors by name"),
        ({"optimiser": Returning(lambda weights: {"v": 1})}, "returned 'v'"),
        ({"optimiser": Returning(lambda weights: {"w": np.zeros(2)})}, "with shape"),
        ({"optimiser": Returning(lambda weights: {"w": weights["w"] + np.nan})}, "NaN"),
    ],
)
def test_what_a_hook_returns_is_checked(plant, hook, cause):
    with pytest.raises(fl.InputError, match=cause):
        plant.run(**hook)


def test_a_hooks_exception_is_the_cause_of_the_runs(plant):
    with pytest.raises(fl.RunError, match="configure= raised KeyError: 2") as failure:
        plant.run(configure=partial(dict.__getitem__, {1: {}}))
    assert isinstance(failure.value.__cause__, KeyError)
    assert len(fl.load_run(plant.folder / "run").rounds) == 1


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("configure", {"configure": lambda _: {"lr": 2}}),
        ("evaluate", {"evaluate": lambda _: {"x": 1}, "best": "x:min"}),
    ],
)
def test_a_resume_is_refused_without_a_hook_that_its_result_depends_on(plant, name, settings):
    plant.run(rounds=1, **settings)
    with pytest.raises(fl.InputError, match=f"needs its {name}= again"):
        plant.alone(resume=True, rounds=2)


def test_an_optimiser_learns_each_round_also_after_a_resume(plant):
    class Noting(Growing):
        def before_step(self, round):
            seen.append(round)

    def train(name, step):
        step.submit({"a": 1, "b": 3, "c": 4}[name])

    seen, same = [], {"names": "abc", "train": train, "fraction": 0.6}
    plant.run(rounds=1, optimiser=Noting(), **same)
    run = plant.run(rounds=3, resume=True, optimiser=Noting(), **same)
    assert seen == [
        fl.RoundInfo(r.round, tuple(sorted(r.contributors)), ("a", "b", "c"), r.weights, r.examples)
        for r in run.rounds
    ]
    assert [len(round.weights) for round in seen] == [2, 2, 2]
