"""The contract of every aggregation rule and of its reducer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdflmq_pso.aggregation.masking.vector import ModularSum
from sdflmq_pso.aggregation.mean import WeightedMean
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.transfer.chunks import chunk_spans
from sdflmq_pso.tensors.weights import Weights
from tests.security.sealed_world import Sealing
from tests.simulation.fleet import Fleet
from tests.simulation.test_masks import Noisy


class MeanDifference(WeightedMean):
    """The example of ARCHITECTURE.md."""

    def encode(self, update, model):
        pools = {pool: values - model.pools[pool] for pool, values in update.weights.pools.items()}
        return replace(update, weights=Weights(model.schema, pools))

    def decode(self, total, model):
        pools = {pool: values + model.pools[pool] for pool, values in total.weights.pools.items()}
        return Weights(model.schema, pools)


@pytest.fixture(scope="module", params=[*AGGREGATIONS, "difference"])
def name(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(AGGREGATIONS, "difference", MeanDifference())
        yield request.param


def fold(rule, updates, random):
    schema = updates[0].weights.schema
    reducer = rule.reducer(schema)
    chunks = [(span, update) for update in updates for span in chunk_spans(schema, "binary", 1000)]
    for span, update in random.sample(chunks, len(chunks)):
        reducer.fold(span, update.weights[span], update.examples)
    return Update(reducer.weights, sum(update.examples for update in updates))


@settings(max_examples=30)
@given(
    examples=st.lists(st.integers(1, 10**6), min_size=2, max_size=6), random=st.randoms(use_true_random=True)
)
def test_neither_order_nor_grouping_changes_a_sum_or_its_inputs(name, examples, random):
    rule, numbers = AGGREGATIONS[name], np.random.default_rng(random.getrandbits(32))
    model, *trained = (Weights.of({"w": numbers.random(500, np.float32)}) for _ in range(len(examples) + 1))
    before = [weights.pools["float32"].copy() for weights in (model, *trained)]
    updates = [
        rule.encode(Update(weights, count), model) for weights, count in zip(trained, examples, strict=True)
    ]
    split = random.randrange(1, len(updates))
    nested = fold(rule, [fold(rule, updates[:split], random), *updates[split:]], random)
    flat = rule.decode(fold(rule, updates, random), model)
    assert flat.schema == model.schema
    np.testing.assert_allclose(rule.decode(nested, model).pools["float32"], flat.pools["float32"], atol=1e-6)
    np.testing.assert_array_equal([weights.pools["float32"] for weights in (model, *trained)], before)


PROTECTIONS = [
    {},
    {"clip": 5, "max_examples": 3},
    {"mask": True},
    {"mask": True, "clip": 5},
    {"codec": "int8"},
    {"codec": "fp16", "clip": 5},
    {"round_budget": 1, "clip": 5},
    {"staleness": 10, "clip": 5},
    {"staleness": 10, "codec": "int8"},
    {"staleness": 10, "codec": "compact", "clip": 5},
    {"mask": True, "codec": "compact"},
    {"mask": True, "codec": "int8"},
]


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize("options", PROTECTIONS, ids=str)
def test_a_run_commits_the_mean_of_its_contributors_under_every_protection(
    name, options, sealed, monkeypatch
):
    if sealed:
        Sealing(monkeypatch)
    names = [f"c{index}" for index in range(5)]
    fleet = Fleet(
        {own: {} for own in names}, aggregation=name, placement={"name": "random"}, rounds=4, **options
    )
    fleet.work_seconds = lambda party, phase: (phase == "train") * (3 if party.name == "c0" else 1)
    assert fleet.run().ledger.records[-1].contributors == names


def test_noise_is_added_to_the_same_change_whatever_the_rule(name):
    fleet = Noisy(aggregation=name, epsilon=1000, delta=1e-5, clip=20, rounds=2).run()
    change = np.mean([fleet.ledger.contribution(own, 2)[1] for own in fleet.names], axis=0)
    noise = fleet.ledger.models[2]["w"] - fleet.ledger.models[1]["w"] - change
    assert noise.std() == pytest.approx(fleet.summary["privacy"]["noise"] * 20 * (7 / 5) ** 0.5 / 7, rel=0.2)


def test_masks_refuse_a_rule_that_does_not_add(monkeypatch):
    class Largest(WeightedMean):
        def reducer(self, schema):
            return ModularSum(schema)

    monkeypatch.setitem(AGGREGATIONS, "largest", Largest())
    fleet = Fleet({own: {} for own in "abc"}, aggregation="largest", mask=True).run()
    assert (fleet.work["train"], "masks can only add" in fleet.failure) == (0, True)
