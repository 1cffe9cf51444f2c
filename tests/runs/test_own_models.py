"""Users' own models, through real brokers."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch

import sdflmq_pso as fl
from sdflmq_pso.protocol.topics import Topics
from tests.api.clients import joined
from tests.runs.commands import listening

EXAMPLES = {"a": 1, "b": 20, "c": 300, "d": 7, "e": 0}
UNEVEN = {"placement": "fixed", "tree": {"b": "a", "c": "b", "d": "b", "e": "a"}}


def network(seed):
    random = torch.Generator().manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(300, 100), torch.nn.BatchNorm1d(100))
    model.brain = torch.nn.Parameter(torch.zeros(50, dtype=torch.bfloat16))
    model.register_buffer("constant", torch.linspace(-3e38, 1e-30, 50, dtype=torch.float64).bfloat16())
    model.register_buffer("mask", torch.tensor([0.0, -torch.inf]))
    for name, tensor in model.state_dict().items():
        if name not in ("constant", "mask"):
            tensor.copy_(torch.rand(tensor.shape, generator=random))
    model[1].num_batches_tracked.fill_(2**40 + seed)
    return model


@pytest.mark.parametrize("codec", ["json", "binary"])
def test_an_uneven_tree_gives_flat_fedavg_of_every_kind_of_tensor(each_broker, federation, tmp_path, codec):
    trained = {name: network(seed).state_dict() for seed, name in enumerate(EXAMPLES, 1)}
    models = {name: network(0) for name in EXAMPLES}
    held = [model[0].weight for model in models.values()]

    def train(name, step):
        step.model.load_state_dict(trained[name])
        step.submit(EXAMPLES[name], {"loss": len(name) * EXAMPLES[name]})

    with joined(each_broker, federation, EXAMPLES, train, lambda name: {"model": models[name]}) as clients:
        settings = {"federation": federation, "min_clients": 5, "rounds": 1, "codec": codec, **UNEVEN}
        run = fl.coordinate(each_broker, out=tmp_path, **settings)
    assert [client.exception() for client in clients.values()] == [None] * 5

    (record,) = run.rounds
    assert (record.parent, record.examples) == (UNEVEN["tree"] | {"a": None}, 328)
    assert record.metrics["loss"] == pytest.approx(sum(n * n for n in EXAMPLES.values()) / 328)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    for key in ("0.weight", "1.running_mean", "1.running_var", "brain"):
        mean = sum(trained[name][key].double() * count for name, count in EXAMPLES.items()) / 328
        torch.testing.assert_close(stored[key], mean.to(trained["a"][key].dtype))
    for key in ("constant", "mask", "1.num_batches_tracked"):
        torch.testing.assert_close(stored[key], trained["d"][key], rtol=0, atol=0)
    for model, weight in zip(models.values(), held, strict=True):
        torch.testing.assert_close(dict(model.state_dict()), stored, rtol=0, atol=0)
        assert model[0].weight is weight


def count_up(broker, federation, out, by, names="abc", shapes=None, before=None, **settings):
    """Every client adds `by` in each round."""

    def train(name, step):
        step.model["w"] += by
        if before:
            before(name, step)
        step.submit(1)

    def options(name):
        return {"model": {"w": np.zeros((shapes or {}).get(name, (40, 40)), np.float32)}}

    with joined(broker, federation, names, train, options) as clients:
        run = fl.coordinate(
            broker, federation=federation, out=out, **{"min_clients": 3, "rounds": 3} | settings
        )
    return run, clients


def test_two_federations_on_one_broker_leave_each_other_alone(each_broker, federation, tmp_path):
    with ThreadPoolExecutor() as pool:
        runs = pool.map(
            lambda by: count_up(each_broker, f"{federation}{by}", tmp_path / str(by), by), [1, 10]
        )
        finals = [{client.result().model["w"].mean() for client in clients.values()} for _, clients in runs]
    assert finals == [{3}, {30}]


@pytest.mark.parametrize("codec", ["fp16", "int8"])
def test_a_lossy_codec_keeps_all_on_the_stored_model(each_broker, federation, tmp_path, codec):
    by = np.random.default_rng(0).uniform(-1, 1, (40, 40))
    _, clients = count_up(each_broker, federation, tmp_path, by, codec=codec, placement="random", rounds=6)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")["w"].numpy()
    np.testing.assert_allclose(stored, 6 * by, atol=0.05)
    for client in clients.values():
        np.testing.assert_array_equal(client.result().model["w"], stored)


def test_compact_brings_every_kind_of_tensor_to_all_clients_alike(broker, federation, tmp_path):
    """Each client has first weights of its own, and all train towards one model."""
    goal, models = network(9).state_dict(), {name: network(seed) for seed, name in enumerate(EXAMPLES)}

    def train(name, step):
        step.model.load_state_dict(goal)
        step.submit(EXAMPLES[name])

    with joined(broker, federation, EXAMPLES, train, lambda name: {"model": models[name]}):
        settings = {"federation": federation, "min_clients": 5, "rounds": 12, "codec": "compact", **UNEVEN}
        run = fl.coordinate(broker, out=tmp_path, **settings)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    torch.testing.assert_close(stored, dict(goal), rtol=0, atol=0.02)
    for model in models.values():
        torch.testing.assert_close(dict(model.state_dict()), stored, rtol=0, atol=0)
    assert run.rounds[0].bytes["c"]["up"] < 4 * 30_000 / 10


def test_a_client_with_other_shapes_is_refused_and_the_others_go_on(broker, federation, tmp_path):
    run, clients = count_up(broker, federation, tmp_path, 1, "xabc", {"x": (40, 41)}, rounds=50)
    assert isinstance(error := clients["x"].exception(), fl.InputError)
    assert "'w'" in str(error)
    assert "41" in str(error)
    assert run.rounds[-1].contributors == ["a", "b", "c"]


def test_a_nan_is_refused_by_client_and_tensor(broker, federation, tmp_path):
    def spoil(name, step):
        if (name, step.round) == ("b", 2):
            step.model["w"][3, 3] = np.nan

    run, clients = count_up(broker, federation, tmp_path, 1, before=spoil)
    assert run.rounds[1].failed == {"b": "tensor 'w' holds NaN"}
    assert (clients["b"].result().model["w"] == 3).all()


def test_malformed_messages_on_every_topic_stop_nobody(each_broker, federation, tmp_path, caplog):
    topics = Topics(federation)
    patterns = {*topics.of_coordinator(), *topics.of_client("a")}
    rubbish = [b"{", b"\xff\0\xff", b"[]", b'{"kind":"chunk"}', b'{"kind":"role","to":7}']
    with listening(each_broker, federation) as (connection, _):

        def litter(name, step):
            for pattern, payload in itertools.product(patterns, rubbish if name == "a" else ()):
                connection.publish(pattern.replace("+", "b"), payload)

        run, clients = count_up(each_broker, federation, tmp_path, 1, before=litter)
    assert [(record.attempts, len(record.contributors)) for record in run.rounds] == [(1, 3)] * 3
    assert (clients["a"].result().model["w"] == 3).all()
    assert "ignored a malformed message" in caplog.text
