"""The server optimisers and `fraction`, against their published rules."""

import math
from collections import Counter

import numpy as np
import pytest

from sdflmq_pso.aggregation.optimisers import create_optimiser, optimise
from sdflmq_pso.api.functions import coordinate
from sdflmq_pso.tensors.weights import Weights
from tests.api.clients import joined


def published(name, lr, x, deltas):
    """One weight's path, as the papers write it. `deltas` are the clients' mean minus the global weight."""
    m, v = 0.0, 1e-3**2
    for delta in deltas:
        if name == "fedavgm":  # Hsu et al. 2019, section 4.2, whose update points the other way.
            m = 0.9 * m - delta
            x -= lr * m
        else:  # Reddi et al. 2021, algorithm 2.
            m = 0.9 * m + 0.1 * delta
            yogi = v - 0.01 * delta**2 * math.copysign(1, v - delta**2)
            v = 0.99 * v + 0.01 * delta**2 if name == "fedadam" else yogi
            x += lr * m / (math.sqrt(v) + 1e-3)
        yield x


@pytest.mark.parametrize(
    ("name", "given", "lr"),
    [("fedavgm", None, 1), ("fedavgm", 0.5, 0.5), ("fedadam", None, 0.01), ("fedyogi", 0.3, 0.3)],
)
def test_an_optimiser_follows_its_rule(name, given, lr):
    # Small changes after large ones put v above the square, where Yogi and Adam part.
    deltas = [0.5, -2.0, 0.01, 0.0, 0.1, 3.0]
    optimiser = create_optimiser(name, given)
    model = Weights.of({"w": np.array([1.0, -np.inf]), "count": np.array(0)})
    for round, (delta, wanted) in enumerate(zip(deltas, published(name, lr, 1.0, deltas), strict=True)):
        model = optimise(
            optimiser, model, Weights.of({"w": model.arrays()["w"] + delta, "count": np.array(round)})
        )
        assert model.arrays()["w"].tolist() == [pytest.approx(wanted, rel=1e-12), -np.inf]
        assert model.arrays()["count"] == round


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedyogi"])
def test_an_optimiser_leaves_batch_norm_buffers_alone_across_a_resume(broker, federation, tmp_path, name):
    import torch

    def train(client, step):
        with torch.no_grad():
            step.model.weight += 0.1 * step.round
        step.model.running_var.fill_({"a": 1, "b": 5}[client] / 10**step.round)
        step.model.num_batches_tracked += 1
        step.submit({"a": 3, "b": 1}[client])

    wanted = list(published(name, 0.5, 1.0, [0.1, 0.2, 0.3, 0.4]))
    for rounds in (2, 4):
        with joined(broker, federation, "ab", train, lambda _: {"model": torch.nn.BatchNorm1d(1)}):
            settings = {"optimiser": name, "server_lr": 0.5, "rounds": rounds, "resume": rounds == 4}
            weights = coordinate(
                broker, federation=federation, min_clients=2, out=tmp_path, **settings
            ).weights()
        assert weights["weight"] == pytest.approx(wanted[rounds - 1], rel=1e-5)
        assert weights["running_var"] == pytest.approx(2 / 10**rounds, rel=1e-5)
        assert weights["num_batches_tracked"] == rounds


@pytest.mark.parametrize(("fraction", "count"), [(0.4, 2), (0.5, 3), (0.01, 1)])
def test_a_fraction_trains_and_everyone_gets_the_model(broker, federation, tmp_path, fraction, count):
    sizes, trained = dict(zip("abcde", range(1, 6), strict=True)), []

    def train(name, step):
        trained.append((step.round, name))
        step.model["w"] += sizes[name]
        step.submit(sizes[name])

    with joined(broker, federation, sizes, train, lambda _: {"model": {"w": np.zeros(1)}}) as members:
        run = coordinate(
            broker, federation=federation, min_clients=5, out=tmp_path, fraction=fraction, rounds=20
        )
    assert {len(record.contributors) for record in run.rounds} == {count}
    assert sorted(trained) == [(record.round, name) for record in run.rounds for name in record.contributors]
    assert Counter(name for _, name in trained).keys() == sizes.keys()
    # The mean is over the round's own clients, by their examples.
    shares = [[sizes[name] for name in record.contributors] for record in run.rounds]
    wanted = sum(np.average(own, weights=own) for own in shares)
    assert [member.result().model["w"][0] for member in members.values()] == pytest.approx([wanted] * 5)


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedyogi"])
def test_an_optimiser_never_takes_a_frozen_variance_below_zero(plant, name):
    import torch

    def model():
        # As Keras has them: statistics are parameters that take no gradient.
        variance = torch.nn.Parameter(torch.ones(1), requires_grad=False)
        return torch.nn.ParameterDict({"w": torch.zeros(1), "spread": variance})

    def train(_, step):
        step.model["spread"].fill_(0.01)
        step.submit(1)

    run = plant.run(model=model, train=train, score=None, optimiser=name, server_lr=1, rounds=3)
    assert run.weights()["spread"] == pytest.approx(0.01)
