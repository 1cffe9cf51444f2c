"""Masked sums without any network: the arithmetic, the shares, and what a client refuses."""

import math
import os
from functools import partial
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.aggregation.masking import graph, shamir, tallies
from sdflmq_pso.aggregation.masking.fixed_point import Encoder, FixedPoint
from sdflmq_pso.aggregation.masking.keys import OwnKeys
from sdflmq_pso.aggregation.masking.ranges import UNIT, OwnRanges, exponents_for
from sdflmq_pso.aggregation.masking.streams import BLOCK
from sdflmq_pso.aggregation.masking.unmasking import Unmasking
from sdflmq_pso.aggregation.masking.vector import CHANGE, MaskedVector, ModularSum, vector_schema
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Confusion, Mean, RootMean, pool
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Weights

NO_TALLIES = np.zeros(0, np.int64)


def whole(vector):
    pools = {pool: vector[Span(pool, 0, size)] for pool, size in vector.schema.pools.items() if size}
    return Weights(vector.schema, pools)


def shared(count, ranges=None):
    """The keys of clients that have exchanged shares, their ring, and each one's masks."""
    keys = {f"c{n}": OwnKeys(f"c{n}", OwnRanges(ranges[n]) if ranges else None) for n in range(count)}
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


def masked_mean(model, updates, dropped=0):
    """The first `dropped` clients give shares, and then are lost."""
    scheme = FixedPoint(model)
    changes = [Encoder(scheme, update) for update in updates]
    keys, ring, masks = shared(len(updates), [change.ranges for change in changes])
    exponents = exponents_for(sum(np.frombuffer(own.masked_ranges(0, ()), "<u8") for own in keys.values()))
    total = ModularSum(vector_schema(size := model.schema.size, 0))
    for name, change in list(zip(keys, changes, strict=True))[dropped:]:
        vector = MaskedVector(partial(change.write, exponents=exponents), size, NO_TALLIES, masks[name])
        total.fold(Span(CHANGE, 0, size), whole(vector).pools[CHANGE], 1)
    sums = unmasking(keys, ring, list(keys)[dropped:]).unmask(total.weights).pools[CHANGE].view(np.int32)
    examples = [own.examples for own in updates[dropped:]]
    return scheme.decode(sums, exponents, sum(examples), len(examples)).arrays()


@pytest.mark.parametrize(
    ("clients", "dropped", "most"), [(3, 0, 1e7), (10, 3, 4), (76, 15, 4), (120, 0, 1e6)]
)
def test_a_masked_mean_is_fedavg_of_those_who_stayed_at_each_tensors_own_scale(clients, dropped, most):
    random, size = np.random.default_rng(clients), 40_000 if clients < 20 else 50
    scales = {"large": 300, "tiny": 1e-7, "still": 0}
    fixed = {"mask": np.array([-np.inf, 0]), "empty": np.zeros(0), "n": np.array([2**60, 7])}
    model = Weights.of(fixed | {name: random.normal(size=size) * scale for name, scale in scales.items()})
    examples = np.geomspace(1, most, clients).astype(int).tolist()
    changes = {name: random.normal(size=(clients, size)) * scale for name, scale in scales.items()}
    first = model.arrays() | {"n": np.array([2**60 + 3, 5])}
    updates = [
        Update(Weights.of(first | {name: first[name] + own[n] for name, own in changes.items()}), count)
        for n, count in enumerate(examples)
    ]
    mean = masked_mean(model, updates, dropped)
    for name, own in changes.items():
        exact = first[name] + np.average(own[dropped:], axis=0, weights=examples[dropped:])
        peak = np.average(np.abs(own).max(axis=1), weights=examples)
        assert np.abs(mean[name] - exact).max() <= clients * peak * 2**-29
    assert (mean["mask"].tolist(), mean["n"].tolist()) == ([-np.inf, 0], [2**60 + 3, 5])


@pytest.mark.parametrize("change", [-1, 1 - 2**-40, 2**20])
def test_a_sum_of_equal_extremes_does_not_wrap_around(change):
    model = Weights.of({f"w{n}": np.zeros(1) for n in range(40)})
    update = Update(Weights.of(dict.fromkeys(model.arrays(), np.full(1, float(change)))), 1024)
    assert np.concatenate(list(masked_mean(model, [update] * 8).values())) == pytest.approx(change, rel=1e-8)


def test_a_vector_is_the_same_however_it_is_cut_and_however_often_it_is_read():
    model = Weights.of({"v": np.zeros(9, np.float32), "w": np.zeros(79_991, np.float32)})
    change = Encoder(FixedPoint(model, 1), Update(Weights(model.schema, {"float32": np.arange(8e4)}), 1))
    write, masks = partial(change.write, exponents=[-24]), [(os.urandom(32), True)]
    vector = MaskedVector(write, 80_000, np.arange(80_000), masks, (os.urandom(32), 1e6))
    cuts = [0, *sorted(Random(0).sample(range(1, 80_000), 9)), 80_000]
    for kind, values in whole(vector).pools.items():
        parts = [vector[Span(kind, cuts[n], cuts[n + 1])] for n in reversed(range(10))]
        assert np.array_equal(np.concatenate(parts[::-1]), values)


def test_no_two_blocks_have_the_same_mask():
    vector = MaskedVector(lambda *_: None, BLOCK + 2, np.zeros(1, np.int64), [(os.urandom(32), True)])
    change, counts = (values.view(np.uint64) for values in whole(vector).pools.values())
    assert len({change[0], change[-1], counts[0]}) == 3


def test_an_overflow_is_an_error_that_spoils_nobody_elses_steps():
    ranges = OwnRanges(np.array([1, 3e10]))
    assert ranges.with_shares(9).all()
    assert ranges.in_vector(9).all()
    assert not ranges.with_shares(10).any()
    with pytest.raises(InputError, match="would overflow a masked sum of 10"):
        ranges.in_vector(10)


def test_ranges_show_only_in_the_sum_of_all_who_were_asked():
    keys, *_ = shared(7, [np.ones(3)] * 7)

    def total(names, turn, absent=()):
        return sum(np.frombuffer(keys[name].masked_ranges(turn, absent), "<u8") for name in names) * UNIT

    stayed = list(keys)[1:]
    assert min(*total(["c1"], 0), *total(stayed, 0)) > 100
    assert total(stayed, 1, ["c0"]) == pytest.approx([9] * 3, abs=3)
    with pytest.raises(InputError, match="with other neighbours"):
        total(["c1"], 0, ["c0"])
    with pytest.raises(InputError, match="too few"):
        total(["c1"], 2, ["c0", "c2", "c3"])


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
        own.unmask(Weights.zeros(vector_schema(1, 1)))
