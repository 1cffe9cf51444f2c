"""The noise and its accounting, against independent references."""

import numpy as np
import pytest

from sdflmq_pso.aggregation.masking import accounting, graph
from sdflmq_pso.aggregation.masking.fixed_point import Encoder, FixedPoint
from sdflmq_pso.aggregation.masking.noise import discrete_gaussian, noisy_exponent, own_deviation
from sdflmq_pso.aggregation.masking.streams import BLOCK, stream
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Weights


def draw(sigma, blocks):
    return np.concatenate([discrete_gaussian(sigma, BLOCK, stream(bytes(32), n)) for n in range(blocks)])


@pytest.mark.parametrize(
    ("noise", "sums", "delta"), [(5, 50, 1e-5), (1, 1, 1e-6), (30, 2000, 1e-3), (0.7, 9, 1e-8)]
)
def test_epsilon_is_that_of_opacus(noise, sums, delta):
    from opacus.accountants import RDPAccountant

    theirs = RDPAccountant()
    theirs.history = [(noise, 1.0, sums)]
    assert accounting.epsilon(noise, sums, delta) == pytest.approx(theirs.get_epsilon(delta), rel=2e-3)


@pytest.mark.parametrize("budget", [0.1, 1, 8, 100])
def test_the_planned_sums_just_fit_the_budget(budget):
    noise = accounting.noise_for(budget, 30, 1e-5)
    assert (
        0.999 * budget < accounting.epsilon(noise, 30, 1e-5) <= budget < accounting.epsilon(noise, 31, 1e-5)
    )


def test_a_narrow_gaussian_has_the_right_probabilities():
    values, support = draw(1.5, 20), np.arange(-5, 6)
    weights = np.exp(-(support**2) / (2 * 1.5**2))
    expected = weights / np.exp(-(np.arange(-50, 51) ** 2) / (2 * 1.5**2)).sum() * len(values)
    counts = np.array([(values == value).sum() for value in support])
    assert ((counts - expected) ** 2 / expected).sum() < 35


def test_a_wide_gaussian_has_the_right_moments_and_leaves_no_bit_bare():
    values = draw(3e7, 20)
    assert abs(values.mean()) < 3e7 / 150
    assert values.std() == pytest.approx(3e7, rel=0.005)
    assert np.mean((values / 3e7) ** 4) == pytest.approx(3, rel=0.03)
    assert np.bincount(values % 16) == pytest.approx(len(values) / 16, rel=0.04)


@pytest.mark.parametrize("length", [0.999, 1, 1e6])
def test_no_private_change_is_longer_than_its_unit_and_no_buffer_moves(length):
    schema = Schema(
        [Spec("a", (9,), "float32", buffer=True), Spec("n", (1,), "int64"), Spec("w", (4,), "float32")]
    )
    update = Weights.of({"a": np.ones(9), "n": np.ones(1), "w": np.full(4, 0.15 * length)}, schema)
    values = np.zeros(14, np.int32)
    Encoder(FixedPoint(Weights.zeros(schema), 0.3), Update(update, 1000)).write(0, values, [-20])
    assert np.flatnonzero(values).tolist() == [9, 10, 11, 12]
    assert 0.99 * 2**20 < np.linalg.norm(values) <= 2**20


@pytest.mark.parametrize("clients", [3, 10, 300, 20_000])
@pytest.mark.parametrize("noise", [accounting.noise_for(1000, 1, 0.5), 1, 1e3, 1e9])
def test_a_32_bit_sum_has_all_of_the_noise_and_room_for_it(noise, clients):
    bound, own = 2.0 ** -noisy_exponent(noise, clients), own_deviation(noise, clients)
    assert own * graph.quorums(clients).fewest ** 0.5 == pytest.approx(noise * bound)
    assert 2**30 - 1 < clients * bound + 12 * own * clients**0.5 < 2**31
