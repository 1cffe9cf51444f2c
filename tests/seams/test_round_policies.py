"""The contract of the round policy, under each of its settings."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.coordinator.phases.policy import RoundPolicy
from sdflmq_pso.settings.run import RunSettings

SETTINGS = [
    {},
    {"quorum": 1},
    {"fraction": 0.1},
    {"quorum": 2, "fraction": 0.5, "seed": 7},
    {"grace": 0},
    {"round_budget": 5, "train_timeout": 60},
    {"fraction": 0.1, "staleness": 4},
    {"fraction": 0.1, "mask": True},
]


def policy_of(**settings):
    return RoundPolicy(RunSettings(round_timeout=30, **settings))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@given(clients=st.integers(3, 200), round=st.integers(1, 1000))
def test_it_ranks_everyone_repeatably_and_asks_enough_for_its_quorum(settings, clients, round):
    policy, names = policy_of(**settings), [f"c{index}" for index in range(clients)]
    ranked, count = policy.rank(round, names), policy.count(clients)
    assert sorted(ranked) == sorted(names)
    assert ranked == policy.rank(round, names)
    assert 1 <= policy.needed(count) <= count <= clients
    policy.groups.regroup(round, names, policy.needed(count))
    chosen = policy.choose(ranked, count, willing=[ranked[-1]])
    assert count <= len(set(chosen)) == len(chosen) < count + 5
    assert ranked[-1] in chosen


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@given(took=st.floats(0, 1e6))
def test_a_round_closes_without_the_rest_only_if_it_hurries(settings, took):
    policy = policy_of(**settings)
    assert policy.wait(took) >= 0
    assert math.isfinite(policy.wait(took)) == policy.hurries
    assert policy.works_first or policy.work_limit == 30


def test_a_fraction_draws_anew_each_round():
    policy, names = policy_of(fraction=0.1), [f"c{index}" for index in range(30)]
    assert policy.count(30) == 3
    assert {name for round in range(100) for name in policy.rank(round, names)[:3]} == set(names)
