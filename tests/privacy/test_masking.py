"""Masked sums without any network: the arithmetic, the shares, and what a client refuses."""

import math
import os
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.aggregation.masking import graph, shamir, tallies
from sdflmq_pso.aggregation.masking.fixed_point import Encoder, FixedPoint
from sdflmq_pso.aggregation.masking.keys import OwnKeys
from sdflmq_pso.aggregation.masking.unmasking import Unmasking
from sdflmq_pso.aggregation.masking.vector import MaskedVector
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Confusion, Mean, RootMean, pool
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Weights

NO_TALLIES = np.zeros(0, np.int64)


def whole(vector):
    return vector[Span("uint64", 0, vector.schema.size)]


def shared(count):
    """The keys of clients that have exchanged shares, their ring, and each one's masks."""
    keys = {f"c{index}": OwnKeys(f"c{index}") for index in range(count)}
    ring = graph.draw_ring(keys)
    near = graph.neighbours(ring)
    given = {n: own.share(count, {other: keys[other].public for other in near[n]}) for n, own in keys.items()}
    return (
        keys,
        ring,
        {n: own.masks({other: given[other][n] for other in near[n]}) for n, own in keys.items()},
    )


def unmasking(keys, ring, contributors):
    own = Unmasking(ring, {name: keys[name].public for name in ring}, contributors)
    for name in contributors:
        own.take(name, keys[name].reveal(own.around(name), len(contributors)))
    return own


@pytest.mark.parametrize(("clients", "dropped"), [(3, 0), (10, 3), (76, 15)])
def test_a_masked_mean_is_fedavg_of_those_who_stayed(clients, dropped):
    random, size = np.random.default_rng(clients), 20_000 if clients < 20 else 50
    model = Weights.of(
        {"w": random.normal(size=size), "mask": np.array([-np.inf, 0]), "n": np.array([2**60, 7])}
    )
    keys, ring, masks = shared(clients)
    updates, form = {}, FixedPoint(model)
    for name in sorted(keys)[dropped:]:
        own = model.arrays() | {"w": random.normal(size=size) * 20, "n": np.array([2**60 + 3, 5])}
        updates[name] = Update(Weights.of(own), int(random.integers(1, 4)))
    vectors = (MaskedVector(Encoder(form, own), size + 4, NO_TALLIES, masks[n]) for n, own in updates.items())
    sums = unmasking(keys, ring, updates).unmask(sum(map(whole, vectors))).view(np.int64)

    examples = [own.examples for own in updates.values()]
    mean = form.decode(sums, sum(examples), len(updates)).arrays()
    exact = np.average([own.weights.arrays()["w"] for own in updates.values()], axis=0, weights=examples)
    assert np.abs(mean["w"] - exact).max() < 3e-8
    assert (mean["mask"].tolist(), mean["n"].tolist()) == ([-np.inf, 0], [2**60 + 3, 5])


def test_a_vector_is_the_same_however_it_is_cut_and_however_often_it_is_read():
    model = Weights.of({"w": np.zeros(40_000, np.float32)})
    change = Encoder(FixedPoint(model, 1), Update(Weights.of({"w": np.ones(40_000, "f4")}), 1))
    vector = MaskedVector(change, 40_000, np.arange(20_000), [(os.urandom(32), True)], (os.urandom(32), 1e6))
    cuts = [0, *sorted(Random(0).sample(range(1, 60_000), 9)), 60_000]
    parts = [vector[Span("uint64", cuts[n], cuts[n + 1])] for n in reversed(range(10))]
    assert np.array_equal(np.concatenate(parts[::-1]), whole(vector))


def test_an_overflow_is_an_error():
    model = Weights.of({"w": np.zeros(2)})
    change = Encoder(FixedPoint(model), Update(Weights.of({"w": np.array([0, -3e7])}), 1000))
    change.check_range(9)
    with pytest.raises(InputError, match="would overflow a masked sum of 10"):
        change.check_range(10)


@given(st.binary(min_size=32, max_size=32), st.integers(2, 9), st.randoms(use_true_random=False))
def test_any_threshold_of_shares_give_the_secret_and_fewer_do_not(secret, threshold, random):
    shares = list(enumerate(shamir.split(secret, 12, threshold), 1))
    chosen = random.sample(shares, threshold)
    assert shamir.join(dict(chosen)) == secret
    assert shamir.join(dict(chosen[1:])) != secret


@given(st.lists(st.tuples(st.floats(-1e30, 1e30), st.floats(1e-3, 1e9), st.integers(0, 10**9)), min_size=1))
def test_summed_tallies_are_the_pooled_metrics(clients):
    metrics = [
        {"a": Mean(x, n), "b": RootMean(n, 1), "c": Confusion([[k, 1], [0, k]])} for x, n, k in clients
    ]
    shapes = tallies.shapes_of(metrics[0])
    sums = sum(tallies.encode(7, own, shapes) for own in [*metrics, {"c": Mean(1, 1)}])
    examples, pooled = tallies.decode(sums, shapes, len(clients) + 1)
    assert (examples, pooled["c"]) == (7 * len(clients) + 7, pool(metrics)["c"])
    assert pooled["a"].total == pytest.approx(math.fsum(x for x, _, _ in clients), rel=1e-15, abs=1e-20)
    assert pooled["b"].total == pytest.approx(pool(metrics)["b"].total)


def test_a_diverged_metric_stays_visible_and_a_wrong_unmasking_shows():
    shapes = [("loss", "mean", 0)]
    sums = sum(tallies.encode(1, {"loss": Mean(total, 1)}, shapes) for total in (1, math.inf, 2))
    assert math.isnan(tallies.decode(sums, shapes, 3)[1]["loss"].total)
    with pytest.raises(InputError, match="do not cancel"):
        tallies.decode(sums + 1, shapes, 3)


@pytest.mark.parametrize("clients", [3, 4, 10, 73, 74, 100, 400])
def test_the_graph_is_regular_and_mutual(clients):
    near, quorums = graph.neighbours(list(map(str, range(clients)))), graph.quorums(clients)
    assert {len(own) for own in near.values()} == {quorums.degree}
    assert all(name in near[other] for name in near for other in near[name])
    assert 3 <= quorums.threshold <= quorums.fewest <= clients


@pytest.mark.parametrize("clients", [100, 400, 5000])
def test_a_sparse_graph_meets_bells_bounds(clients):
    from scipy.stats import hypergeom

    degree, threshold = graph.quorums(clients).degree, graph.quorums(clients).threshold
    colluding = hypergeom.sf(threshold - 1, clients - 1, clients // 5, degree)
    assert clients * (colluding + 0.4 ** (degree / 2)) < 2**-40
    assert clients * hypergeom.cdf(threshold, clients - 1, clients * 4 // 5, degree) < 2**-30


def test_a_client_answers_for_one_set_of_enough_contributors():
    keys, ring, _ = shared(10)
    own, others = keys[ring[0]], ring[1:]
    for few in (ring[:6], others):
        with pytest.raises(InputError, match="too few"):
            own.reveal(few, len(few))
    assert own.reveal(ring, 10) == own.reveal(ring, 10)
    with pytest.raises(InputError, match="other contributors"):
        own.reveal(ring[:9], 9)


@pytest.mark.parametrize(("clients", "neighbours"), [(2, 1), (10, 2), (1, 0)])
def test_a_client_refuses_neighbours_that_would_not_hide_it(clients, neighbours):
    with pytest.raises(InputError, match="do not hide"):
        OwnKeys("me").share(clients, {f"c{n}": OwnKeys(f"c{n}").public for n in range(neighbours)})


def test_a_wrong_share_is_noticed():
    keys, ring, _ = shared(3)
    own = Unmasking(ring, {name: keys[name].public for name in ring}, ring)
    for name in ring:
        own.take(name, keys[name].reveal(ring, 3) | {"c0": bytes(33)})
    with pytest.raises(InputError, match="shares of c0 do not fit"):
        own.unmask(np.zeros(1, np.uint64))
