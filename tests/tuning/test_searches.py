import math
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.trials import Trial
from sdflmq_pso.tuning import create_search
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.space import PAPER_SPACE, parse_space

SEARCHES = ["pso-race", "pso", "grid", "random"]


def play(specs, cost, name="pso", **options):
    search, tried = create_search(name, specs, rounds=1, **options), []
    while trial := search.ask():
        tried.append(trial)
        search.tell(trial, [cost(trial.config)])
    return tried


def bowl(config):
    return (config["x"] - 0.3) ** 2 + (config["y"] - 0.8) ** 2


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("1:5", [1, 2, 3, 4, 5]),
        (" 1 : 50 ", [1, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50]),
        ("10:45:10", [10, 20, 30, 40]),
        ("0.1:0.3:0.1", [0.1, 0.2, 0.3]),
        ("1:1024:LOG", [2**n for n in range(11)]),
        ("1e-10:1:log", [float(f"1e-{n}") for n in range(10, -1, -1)]),
        ({"Low": 2, "High": 6, "step": 2}, [2, 4, 6]),
        (range(2, 7, 2), [2, 4, 6]),
        ("32, 64,32,", [32, 64]),
        ("relu,True,0.5", ["relu", True, 0.5]),
        ([[8], [8, 4], None], [[8], [8, 4], None]),
        (3, [3]),
        ("3:3", [3]),
    ],
)
def test_spellings_of_a_dimension(spec, values):
    dimension = parse_space({"x": spec})["x"]
    assert repr(dimension.grid()) == repr(values)
    assert parse_space({"x": dimension.spec()})["x"] == dimension


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("5:1", "low is above high"),
        ("1:", "must be numbers"),
        ("0,1:0,5", "must be numbers"),
        ("1:inf", "must be numbers"),
        ("0:1:log", "low above 0"),
        ("1:9:0", "step must be above 0"),
        ("0:1:1e-9", "at most 100,000"),
        ("1:2:3:4", "write low:high"),
        ("1-5", "write a range as"),
        ("1..5", "write a range as"),
        ("", "empty"),
        ({"min": 1, "max": 2}, "has low and high"),
        ((1, 5), "write a range as"),
        ([object()], "travel as JSON"),
    ],
)
def test_a_bad_dimension_names_its_cause(spec, cause):
    with pytest.raises(InputError, match=f"cannot search x over .*{cause}"):
        parse_space({"x": spec})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from(SEARCHES), st.integers(0, 2**32 - 1), st.sampled_from([0.0, 1.0, math.inf]))
def test_configs_are_valid_and_never_repeat(name, seed, scale):
    specs = {"n": "1:7:3", "lr": "1e-4:0.1:log", "width": "1:9:log", "act": ["relu", "tanh"]}
    tried = [c.config for c in play(specs, lambda c: scale * c["lr"], name, seed=seed, trials=25)]
    assert 1 <= len({str(config) for config in tried}) == len(tried) <= 25
    for config in tried:
        assert config["n"] in (1, 4, 7)
        assert 1e-4 <= config["lr"] <= 0.1
        assert type(config["width"]) is int
        assert 1 <= config["width"] <= 9
        assert config["act"] in ("relu", "tanh")


@pytest.mark.parametrize("name", ["grid", "random"])
def test_a_small_space_is_tried_once_and_the_search_ends(name):
    tried = play({"a": "1:2", "b": "x,y,z"}, lambda _: 0, name)
    assert sorted(tuple(c.config.values()) for c in tried) == [(a, b) for a in (1, 2) for b in "xyz"]


def test_random_search_gives_every_value_and_every_decade_the_same_chance():
    tried = play({"n": "1:4", "lr": "1e-4:1:log"}, lambda _: 0, "random", trials=2000)
    for counts in (
        Counter(c.config["n"] for c in tried),
        Counter(math.floor(math.log10(c.config["lr"])) for c in tried),
    ):
        assert list(counts.values()) == pytest.approx([500] * 4, abs=70)


def test_a_particle_moves_by_at_most_a_tenth_of_the_range():
    tried = play(PAPER_SPACE | {"unique": "0.0:1.0"}, lambda c: -c["layers"] - c["neurons"], stall=0)
    assert {c.particle for c in tried} == {1, 2, 3, 4, 5}
    assert max(c.iteration for c in tried) == 10
    paths = sorted(tried, key=lambda c: c.particle)
    moves = [(a, b) for a, b in pairwise(paths) if (a.particle, a.iteration + 1) == (b.particle, b.iteration)]
    for name, limit in {"layers": 0.4, "neurons": 19.9, "epochs": 4.9}.items():
        assert max(abs(a.position[name] - b.position[name]) for a, b in moves) == pytest.approx(limit)


def test_the_swarm_closes_in_where_random_search_does_not():
    def median_best(name):
        specs = {"x": "0.0:1.0", "y": "0.0:1.0"}
        options = {"stall": 0} if name == "pso" else {}
        runs = (play(specs, bowl, name, seed=seed, **options) for seed in range(21))
        return sorted(min(bowl(c.config) for c in tried) for tried in runs)[10]

    assert median_best("pso") < median_best("random") / 10


@pytest.mark.parametrize(("cost", "stall", "last"), [(1, 1, 2), (1, 3, 4), (1, 0, 10), (math.inf, 1, 10)])
def test_the_swarm_stops_when_its_best_stalls_but_not_before_it_has_one(cost, stall, last):
    assert play({"x": "0.0:1.0", "y": "0.0:1.0"}, lambda _: cost, stall=stall)[-1].iteration == last


def test_a_huge_grid_is_refused():
    with pytest.raises(InputError, match="161,051 configs"):
        create_search("grid", dict.fromkeys("abcde", "1:100"))


def test_objectives():
    assert Objective.parse("Top:5 : MAX") == Objective("Top:5", "max")
    assert Objective.parse("RMSE").read({"rmse": 2}) == 2
    assert Objective.among({"loss": 1.0, "Accuracy": 0.5}) == Objective("Accuracy", "max")
    with pytest.raises(InputError, match="NAME:min or NAME:max"):
        Objective.parse("dice")
    with pytest.raises(InputError, match="the clients report 'dice'"):
        Objective.among({"dice": 0.5, "matrix": [[1]]})


@pytest.mark.parametrize(
    ("curve", "peers", "hopeless"),
    [
        ([1, 2], 3, True),
        ([1, 2], 2, False),
        ([1], 3, False),
        ([1, 4], 3, False),
        ([9, 2], 3, False),
        ([1, None], 3, False),
        ([1] * 6, 3, False),
    ],
)
def test_the_median_rule(curve, peers, hopeless):
    shared = {"config": {}, "score": 99, "rounds": 6, "status": "finished", "first_round": 1}
    trials = [Trial(trial=n, curve=[2, 2 + n, 99, 99, 99, 99], **shared) for n in range(1, peers + 1)]
    assert Objective("accuracy", "max").hopeless(curve, 6, trials) is hopeless
