"""The contract of every robust rule, and each one's values, against plain NumPy."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdflmq_pso.aggregation.robust.rules import RULES, bad_clients, rule_of
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.protocol.transfer.chunks import chunk_spans
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Weights


def combine(rule, updates, bad, random=None, schema=None):
    """The roots' chunks arrive in any order. One root has no examples, and may be the last to say so."""
    random = random or Random(0)
    models = {f"c{n:02}": Weights.of(own, schema) for n, own in enumerate(updates)}
    origin = Weights.zeros(models["c00"].schema)
    combiner = rule_of(rule)(origin, [*models, "idle"], bad)
    events = [(root, span) for root in models for span in chunk_spans(origin.schema, "binary", 1000)]
    for root, span in random.sample([*events, ("idle", None)], len(events) + 1):
        if root in combiner.unheard:
            combiner.announce(root, random.randint(1, 10**9) if span else 0)
        if span:
            combiner.take(root, span, models[root][span])
    combiner.finish()
    return combiner.weights.arrays()


def reference(rule, rows, bad):
    count = len(rows)
    if rule == "median":
        return np.median(rows, axis=0)
    if rule == "trimmed-mean":
        cut = min(bad, (count - 1) // 2)
        return np.sort(rows, axis=0)[cut : count - cut].mean(axis=0)
    nearest = max(1, count - min(bad, (count - 3) // 2) - 2)
    scores = [sum(sorted(((row - other) ** 2).sum() for other in rows)[1 : nearest + 1]) for row in rows]
    return rows[np.argmin(scores)]


@pytest.mark.parametrize("rule", RULES)
@settings(max_examples=25)
@given(count=st.integers(1, 12), bad=st.integers(0, 6), seed=st.integers(0, 2**32))
def test_a_rule_gives_numpys_values_whatever_the_order_and_the_examples(rule, count, bad, seed):
    rows = np.random.default_rng(seed).normal(size=(count, 300))
    first, second = (combine(rule, [{"w": row} for row in rows], bad, Random(n))["w"] for n in (seed, 1))
    np.testing.assert_allclose(first, reference(rule, rows, bad), atol=1e-12)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(("rule", "most"), [("median", 5), ("trimmed-mean", 5), ("krum", 4)])
@pytest.mark.parametrize("value", [50.0, -1e308])
def test_a_rule_survives_as_many_of_eleven_as_the_manual_says_and_no_more(rule, most, value):
    honest = [{"w": row} for row in np.random.default_rng(0).uniform(1, 2, (11, 20))]

    def result(bad, value):
        return combine(rule, [{"w": np.full(20, value)}] * bad + honest[bad:], most)["w"]

    assert (abs(result(most, value) - 1.5) <= 0.5).all()
    assert (result(6, 50.0) == 50).all()


@pytest.mark.parametrize("rule", RULES)
def test_constants_stay_and_integers_and_statistics_cannot_hide_or_carry_an_attack(rule):
    constants = {"mask": np.array([-np.inf, 0.1]), "flag": np.array([True, False])}
    specs = [Spec("var", (1,), "float64", buffer=True), Spec("n", (1,), "int64"), Spec("w", (1,), "float32")]
    schema = Schema([*specs, Spec("mask", (2,), "float64"), Spec("flag", (2,), "bool")])
    updates = [
        constants | {"w": w, "var": var, "n": 2**62 + n}
        for w, var, n in [(1, 1e3, 10), (1.1, 2e3, 9000), (0.9, 4e3, 500), (1, 1e30, 2**61), (50, 3e3, 3000)]
    ]
    result = combine(rule, updates, 1, schema=schema)
    assert 0.9 <= result["w"].item() <= 1.1
    assert (result["var"].item(), result["n"].item()) == (3e3, 2**62 + 3000)
    assert (result["mask"].tolist(), result["flag"].tolist()) == ([-np.inf, 0.1], [True, False])


def test_any_share_above_zero_counts_one_bad_client():
    assert [bad_clients(*given) for given in [(0.2, 4), (0.2, 10), (0.29, 100), (0, 10)]] == [1, 2, 29, 0]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (None, "must return tensors by name"),
        ({"w": np.ones(2)}, "no tensor 'n'"),
        ({"w": np.ones(2), "n": 1, "x": 1}, "'x', which is not a tensor"),
        ({"w": np.ones(3), "n": 1}, r"'w' as float64 of shape \(3,\)"),
        ({"w": ["a", "b"], "n": 1}, "not as numbers"),
        ({"w": [np.nan, 1], "n": 1}, "'w' holds NaN"),
        ({"w": [1e300, 1], "n": 1}, "'w' holds an infinity"),
        ({"w": [1, 1], "n": np.nan}, "for the integers of 'n'"),
    ],
)
def test_what_a_function_returns_is_checked(result, cause):
    with pytest.raises(InputError, match=cause):
        combine(lambda _: result, [{"w": np.ones(2, np.float32), "n": np.array(1)}], 0)


def test_a_function_may_return_a_list_and_its_error_is_one_line():
    updates = [{"10": np.array(4), "2": np.ones(2)}]
    result = combine(lambda given: [own * 0.9 for own in given[0][0].values()], updates, 0)
    assert (result["2"].tolist(), result["10"]) == ([0.9, 0.9], 4)
    with pytest.raises(RunError, match=r"^aggregate= raised KeyError: 'x'$"):
        combine(lambda given: given[0][0]["x"], updates, 0)
