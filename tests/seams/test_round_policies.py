"""The contract of every round policy."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.coordinator.policy import RandomFraction, RoundPolicy

POLICIES = [
    RoundPolicy(),
    RoundPolicy(quorum=1),
    RandomFraction(fraction=0.1),
    RandomFraction(2, 0.5, seed=7),
    RoundPolicy(grace=0),
    RoundPolicy(budget=5, train_timeout=60),
    RandomFraction(fraction=0.1, staleness=4, fewest=2),
]


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@given(clients=st.integers(2, 200), round=st.integers(1, 1000))
def test_it_ranks_everyone_repeatably_and_asks_enough_for_its_quorum(policy, clients, round):
    names = [f"c{index}" for index in range(clients)]
    ranked = policy.rank(round, names)
    assert sorted(ranked) == sorted(names)
    assert ranked == policy.rank(round, names)
    assert 1 <= policy.needed(policy.count(clients)) <= policy.count(clients) <= clients


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@given(took=st.floats(0, 1e6))
def test_a_round_closes_without_the_rest_only_if_it_hurries(policy, took):
    assert policy.wait(took) >= 0
    assert math.isfinite(policy.wait(took)) == policy.hurries
    assert policy.watches_work or policy.work_limit(30) == 30


def test_a_fraction_draws_anew_each_round():
    policy, names = RandomFraction(fraction=0.1), [f"c{index}" for index in range(30)]
    assert policy.count(30) == 3
    assert {name for round in range(100) for name in policy.rank(round, names)[:3]} == set(names)
