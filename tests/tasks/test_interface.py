"""What every built-in task owes the runtime."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks import get_task
from tests.tasks.fedavg import Federation, arrays

each_task = pytest.mark.parametrize("name", ["csv", "maintenance", "mlp", "traffic"])
SMALL = {"neurons": 8, "steps": 3}


def same(one, other):
    return all(np.array_equal(tensor, arrays(other)[key]) for key, tensor in arrays(one).items())


def test_an_unknown_task_lists_the_choices():
    with pytest.raises(InputError, match="'lstm': choose from csv, maintenance, mlp, traffic"):
        get_task("lstm")


def test_a_package_adds_a_task_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "own_task.py").write_text("class Own:\n    objective = ('score', 'max')\n")
    info = tmp_path / "own-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[sdflmq_pso.tasks]\nown = own_task:Own\nbroken = own_task:Gone\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert get_task("own").objective == ("score", "max")
    with pytest.raises(InputError, match="could not be loaded from own_task:Gone"):
        get_task("broken")
    del sys.modules["own_task"]


@each_task
def test_params_are_the_same_typed_or_as_text(name):
    task = get_task(name)
    typed = {"layers": 2, "neurons": 7, "epochs": 3, "lr": 0.01, "batch_size": 5, "mu": 0.1, "holdout": True}
    params = task.params({key: str(value).lower() for key, value in typed.items()})
    assert params == task.params(typed) == task.params(params)
    assert params.items() >= typed.items()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"nuerons": 3}, "unknown param 'nuerons'.*neurons"),
        ({"layers": "0"}, "layers"),
        ({"layers": True}, "layers must be a number"),
        ({"neurons": 10**6}, "neurons.*4096"),
        ({"lr": "nan"}, "lr"),
        ({"mu": -1}, "mu"),
        ({"epochs": 1.5}, "epochs"),
        ({"steps": 2**70}, "steps"),
        ({"batch_size": str(2**70)}, "batch_size"),
        ({"lr": 1e39}, "lr must be at most"),
    ],
)
def test_a_bad_param_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        get_task("mlp").params(given)


@each_task
def test_first_weights_follow_from_the_seed_alone(name):
    one, other = Federation(name, clients=2, **SMALL).learners
    assert same(one, other)
    assert not same(one, Federation(name, clients=2, seed=1, **SMALL).learners[0])


@each_task
def test_learners_in_threads_train_as_they_do_alone(name):
    alone, together = (Federation(name, clients=3, **SMALL).learners for _ in range(2))
    results = [learner.train(2) for learner in alone]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda learner: learner.train(2), together)) == results
    assert all(map(same, alone, together))
    assert not same(*alone[:2])


@each_task
def test_holdout_takes_validation_rows_from_training_and_leaves_the_test(name):
    whole, held = (Federation(name, clients=1, holdout=holdout, **SMALL) for holdout in (False, True))
    before, after = whole.learners[0].data, held.learners[0].data
    train, validation, test = (set(part.rows) for part in (after.train, after.validation, after.test))
    assert validation
    assert not train & validation
    assert train | validation <= set(before.train.rows)
    assert test == set(before.test.rows)
    assert held.scores() == whole.scores() != held.scores("validation")
    assert math.isfinite(held.scores("validation")[held.task.objective[0]])


@pytest.mark.parametrize(
    ("name", "given", "good"),
    [
        ("traffic", {}, lambda scores: scores["rmse"] < 0.9 * scores["rmse_last"]),
        ("csv", {"epochs": 2}, lambda scores: scores["rmse"] < 0.7 * scores["rmse_last"]),
        ("maintenance", {"lr": 0.02}, lambda scores: scores["accuracy"] > scores["accuracy_none"] + 0.05),
        ("mlp", {"neurons": 64}, lambda scores: 0.8 < scores["accuracy"] < 0.99),
    ],
)
def test_generated_data_is_learnt(name, given, good):
    scores = Federation(name, clients=2, **given).train(5).scores()
    assert good(scores), scores
