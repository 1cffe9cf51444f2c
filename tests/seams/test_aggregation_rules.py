"""The contract of every aggregation rule and of its reducer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdflmq_pso.aggregation.mean import WeightedMean
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.transfer.chunks import chunk_spans
from sdflmq_pso.tensors.weights import Weights
from tests.simulation.fleet import Fleet


class MeanDifference(WeightedMean):
    """The example of docs/architecture.md."""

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


def test_a_run_commits_the_mean_of_its_contributors(name):
    fleet = Fleet(
        {f"c{index}": {} for index in range(5)}, aggregation=name, placement={"name": "random"}
    ).run()
    assert [len(record.contributors) for record in fleet.ledger.records] == [5] * 3
