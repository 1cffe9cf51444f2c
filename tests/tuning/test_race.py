"""`pso-race`: on its own, and with trials that pause on clients."""

import json
import math

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.tuning import create_search
from sdflmq_pso.tuning.cube import Cube
from sdflmq_pso.tuning.findings import importance
from sdflmq_pso.tuning.race import MAX_PAUSED
from sdflmq_pso.tuning.space import parse_space
from sdflmq_pso.tuning.surrogate import Kernel, Samples, Surrogate
from tests.tuning.plant import learned, outcome

PLANE = {"x": "0.0:1.0", "y": "0.0:1.0"}


def play(search, cost, pace=lambda config: 1):
    while trial := search.ask():
        curve = [cost(trial.config, round) for round in range(1, trial.rounds + 1)]
        search.tell(trial, curve, pace(trial.config) * (trial.rounds - trial.trained))
        assert len(search.paused) <= MAX_PAUSED
    return search


def test_it_finds_a_slow_starter_and_the_parameter_that_matters():
    def cost(config, round):
        return 4 * (config["x"] - 0.3) ** 2 + (1 - config["x"]) * 3 / round**2

    search = play(create_search("pso-race", PLANE, budget=200), cost)
    assert search.best["x"] == pytest.approx(0.3, abs=0.05)
    assert importance(search)["x"] > 0.8


def test_under_a_budget_in_seconds_it_shuns_what_is_slow_and_no_better():
    def slow_share(**budget):
        search = create_search("pso-race", PLANE, seed=1, **budget)
        play(search, lambda c, round: (c["x"] - 0.3) ** 2 + 1 / round, lambda c: 50 ** c["y"])
        return sum(len(t.curve) * t.proposal.config["y"] for t in search.trials.values()) / search.spent

    assert slow_share(budget_seconds=500) < 0.25 < slow_share(budget=100)


def test_configs_that_diverge_take_little_of_the_budget():
    search = create_search("pso-race", PLANE, budget=200)
    play(search, lambda c, round: math.nan if c["x"] > 0.6 and round > 1 else 1 / round - c["x"])
    assert sum(len(told.curve) for told in search.trials.values() if told.cost == math.inf) < 80
    assert 0.45 < search.best["x"] <= 0.6


@pytest.mark.parametrize(
    ("given", "search", "space"),
    [
        ({}, "pso-race", {"layers": 2, "neurons": 64, "epochs": 3, "lr": 0.15}),
        ({"task": "mlp", "epochs": "1:2"}, "pso-race", {"layers": 2, "neurons": 1000, "epochs": 2}),
        ({"paper_space": True}, "pso-race", {"layers": 5, "neurons": 200, "epochs": 50}),
        ({"stall": 1}, "pso", {"layers": 5, "neurons": 200, "epochs": 50}),
    ],
)
def test_the_default_search_and_its_space(given, search, space):
    settings = resolve(None, {"task": "traffic"} | given, local=True, tune=True)
    assert settings.search == search
    assert {name: spec["high"] for name, spec in settings.space.items()} == space


def test_an_option_of_the_papers_swarm_is_refused_for_a_race():
    with pytest.raises(fl.InputError, match="stall is an option of the search pso"):
        resolve(None, {"search": "pso-race", "stall": 2}, local=True, tune=True)


def test_a_paused_trial_goes_on_from_its_own_model(plant):
    ended, stored = [], []

    def count_models(_):
        stored.append(len(list(plant.folder.glob("run/paused-*"))))

    run = plant.tune(
        search="pso-race",
        particles=MAX_PAUSED + 2,
        space={"lr": "0.05:0.95"},
        rounds=4,
        budget=50,
        on_trial=ended.append,
        on_round=count_models,
    )
    for trial in run.trials:
        rounds = range(1, trial.rounds + 1)
        assert trial.curve == pytest.approx([abs(learned(trial.config["lr"], n) - 1.5) for n in rounds])
        own = [segment.first_round + n for segment in trial.stints for n in range(segment.rounds)]
        assert own == [record.round for record in run.rounds if record.trial == trial.trial]
    assert any(t.stints[-1].step - t.stints[0].step >= len(t.stints) for t in run.trials)
    assert {trial.status for trial in run.trials} == {"finished", "pruned"}
    assert sorted(ended, key=lambda trial: trial.trial) == run.trials
    assert 47 <= len(run.rounds) <= 50
    assert run.weights()["w"][0] == pytest.approx(learned(run.best.config["lr"], 4))
    # A model is written before the one that it displaces is removed.
    assert MAX_PAUSED <= max(stored) <= MAX_PAUSED + 1
    assert not list(run.folder.glob("paused-*"))
    assert "of its budget of 50 rounds" in run.summary["stopped"]


def test_a_pause_changes_no_curve_with_a_server_optimiser_and_one_model_for_all_trials(plant):
    plant.factory = False
    settings = {"space": {"lr": [0.1, 0.3, 0.6]}, "rounds": 4, "optimiser": "fedadam", "server_lr": 0.3}
    raced, unbroken = plant.tune("race", **settings), plant.tune("grid", search="grid", **settings)
    assert {t.config["lr"]: t.curve for t in raced.trials} == {
        t.config["lr"]: t.curve for t in unbroken.trials
    }


def test_a_finished_race_is_left_alone_or_extended(plant):
    short = plant.tune(space={"lr": "0.05:0.95"}, rounds=2, budget=6)
    assert outcome(fl.tune(resume=True, out=short.folder)) == outcome(short)
    longer = plant.tune(resume=True, rounds=2, budget=12)
    assert longer.trials[: len(short.trials)] == short.trials
    assert 11 <= len(longer.rounds) <= 12


@pytest.mark.parametrize("damage", ["model", "swap", "line"])
def test_a_damaged_search_is_refused_by_name(plant, damage):
    def stop(record):
        if record.round == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        plant.tune(space={"lr": "0.05:0.95"}, rounds=15, on_round=stop)
    folder = plant.folder / "run"
    first, second, *_ = sorted(folder.glob("paused-*"))
    if damage == "line":
        lines = (folder / "trials.jsonl").read_text().splitlines(keepends=True)
        assert json.loads(lines.pop(1))["trial"] == 2
        (folder / "trials.jsonl").write_text("".join(lines))
    else:
        first.write_bytes(second.read_bytes() if damage == "swap" else first.read_bytes()[:-8] + bytes(8))
    with pytest.raises(fl.InputError, match="lacks trial 2" if damage == "line" else first.name):
        fl.tune(resume=True, out=folder)


@pytest.mark.parametrize("seed", range(3))
def test_where_quick_configs_overfit_it_finds_the_one_that_is_best_at_the_end(seed):
    """Each curve is the same valley, passed at its own speed. In round 15, 0.02 is at the bottom."""

    def cost(config, round):
        return math.log(config["lr"] * round / 0.3) ** 2

    space = {"lr": "0.001:0.3:log"} | PLANE
    assert 0.015 < play(create_search("pso-race", space, budget=100, seed=seed), cost).best["lr"] < 0.027


def test_the_surrogates_gradient_is_that_of_its_likelihood():
    rng, cube = np.random.default_rng(0), Cube(parse_space(PLANE | {"kind": "a,b,c"}))
    owners, values = np.arange(18) % 6, rng.normal(size=18)
    samples = Samples(
        cube.points(cube.latin(6, rng)), owners, -rng.random(18), rng.integers(1, 4, 18), values
    )
    surrogate, numbers = Surrogate(cube, samples), rng.normal(size=12) / 2

    def likelihood(own):
        inverse = surrogate._invert(Kernel(own[:7], own[7:]))[0]
        return (np.linalg.slogdet(inverse)[1] - values @ inverse @ values) / 2

    slopes = [(likelihood(numbers + step) - likelihood(numbers - step)) / 2e-5 for step in 1e-5 * np.eye(12)]
    assert surrogate._gradient(Kernel(numbers[:7], numbers[7:])) == pytest.approx(slopes, abs=1e-5)


def test_a_space_with_many_parameters_gets_a_start_for_each():
    search = create_search("pso-race", {f"x{n}": "0.0:1.0" for n in range(9)} | {"fixed": 1}, budget=70)
    starts = [told.proposal for told in play(search, lambda config, round: config["x0"]).history[:9]]
    assert sorted(int(9 * start.config["x3"]) for start in starts) == list(range(9))
    assert {start.particle for start in starts} == {1, 2, 3, 4, 5}
