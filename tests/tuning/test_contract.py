"""What every search behind `create_search` promises."""

import math
import subprocess
import sys

import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.tuning import create_search
from sdflmq_pso.tuning.searches import SEARCHES

SPACE = {"lr": [1, 0.01, 0.1, 0.03, 0.3], "neurons": "8:64", "activation": ["relu", "tanh"]}
ROUNDS = 8

pytestmark = pytest.mark.parametrize("name", SEARCHES)


def cost(config, round):
    if config["lr"] == 1 and round > 2:
        return math.nan
    return 1 / (1 + 10 * config["lr"] * round) + 1 / config["neurons"] + (config["activation"] == "tanh")


def play(search, cost=cost, stop=math.inf):
    asked = []
    while len(asked) < stop and (trial := search.ask()):
        assert search.ask() is trial
        asked.append(trial)
        curve = [cost(trial.config, round) for round in range(1, trial.rounds + 1)]
        search.tell(trial, curve, seconds=trial.rounds - trial.trained)
    return asked


@pytest.mark.parametrize("budget", [ROUNDS, 30, 120])
def test_it_keeps_its_budget_and_names_the_best_finished_config(name, budget):
    search, trained = create_search(name, SPACE | {"lr": SPACE["lr"][1:]}, rounds=ROUNDS, budget=budget), {}
    assert search.best is None
    for trial in play(search):
        assert search.holds(trial.config)
        key = tuple(trial.config.values())
        assert trained.get(key, 0) == trial.trained < trial.rounds <= ROUNDS
        trained[key] = trial.rounds
    assert sum(trained.values()) == search.spent <= budget
    finished = [dict(zip(SPACE, key, strict=True)) for key, rounds in trained.items() if rounds == ROUNDS]
    assert search.best == min(finished, key=lambda config: cost(config, ROUNDS))
    assert search.stopped
    assert search.ask() is None


def test_a_config_that_diverged_is_neither_asked_for_again_nor_the_best(name):
    search = create_search(name, {"lr": [1, 0.01]}, rounds=ROUNDS)
    asked = play(search, lambda config, round: 1 if config["lr"] < 1 else 0 if round < 3 else math.nan)
    assert all(trial.trained < 3 for trial in asked if trial.config["lr"] == 1)
    assert search.best == {"lr": 0.01}


@pytest.mark.parametrize("failure", [math.nan, math.inf, -math.inf])
def test_a_search_of_nothing_but_failures_ends_without_a_best(name, failure):
    search = create_search(name, SPACE, rounds=ROUNDS, budget=40)
    while trial := search.ask():
        search.tell(trial, [failure])
    assert (search.best, search.spent) == (None, len(search.trials))


def test_a_budget_in_seconds_ends_it_with_a_winner(name):
    search = create_search(name, SPACE | {"lr": "0.01:0.3:log"}, rounds=ROUNDS, budget_seconds=30)
    with pytest.raises(InputError, match="needs seconds="):
        search.tell(search.ask(), [1] * search.ask().rounds)
    play(search)
    assert search.spent_seconds < 30 + ROUNDS
    assert search.best
    assert "30 seconds" in search.stopped


def test_it_is_restored_from_its_history_to_go_on_alike(name):
    def fresh():
        return create_search(name, SPACE, rounds=ROUNDS, budget=80, seed=4)

    whole = play(fresh())
    for stop in (1, len(whole) // 2, len(whole) - 2):
        first, second = fresh(), fresh()
        play(first, stop=stop)
        second.restore(first.history, first.paused)
        assert play(second) == whole[stop:]


def test_a_wrong_tell_is_refused_and_loses_nothing(name):
    search = create_search(name, SPACE, rounds=ROUNDS)
    trial = search.ask()
    for curve in ([], [1.0] * (trial.rounds + 1), 0.5, ["low"], [None] * trial.rounds):
        with pytest.raises(InputError, match="cost"):
            search.tell(trial, curve)
    search.tell(trial, [1.0] * trial.rounds)
    with pytest.raises(InputError, match="takes it once"):
        search.tell(trial, [1.0] * trial.rounds)
    assert search.spent == trial.rounds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": {}}, "space"),
        ({"rounds": 0}, "rounds"),
        ({"budget": 14}, "cannot finish one trial of 15"),
        ({"budget_seconds": math.nan}, "budget_seconds"),
        ({"seed": -1}, "seed"),
        ({"speed": 1}, "no option 'speed'"),
    ],
)
def test_bad_arguments_name_their_cause(name, arguments, message):
    with pytest.raises(InputError, match=message):
        create_search(name, **{"space": SPACE} | arguments)


def test_it_needs_neither_torch_nor_a_broker(name):
    program = f"""
import sys
from sdflmq_pso.tuning import create_search
assert create_search({name!r}, space={SPACE}).ask()
assert not {{"torch", "paho", "pandas"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
