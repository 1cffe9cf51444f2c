"""The client that was written from docs/reference/protocol.md, in real federations."""

import ast
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdflmq_pso as fl
from examples import minimal_client
from examples.minimal_client import SIZE, train
from tests.needs import ROOT
from tests.runs.commands import listening

SOURCE = (ROOT / "examples" / "minimal_client.py").read_text()
ROUNDS = 2


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """As behind a broker with a low limit. The model then has more chunks than a first credit allows."""
    monkeypatch.setattr("sdflmq_pso.runtime.coordination.largest_chunk", lambda *_: 1000)


@pytest.fixture
def minimal(start, broker, federation):
    return lambda name: start(f"python examples/minimal_client.py {address(broker)} {name} {federation}")


@pytest.fixture
def coordinator(broker, federation, tmp_path):
    given = {"federation": federation, "rounds": ROUNDS, "start_timeout": 60, "out": tmp_path / "run"}
    return lambda **settings: fl.start_coordinator(broker, round_timeout=60, **given | settings)


def address(broker):
    return broker.removeprefix("mqtt://")


def flat(tensors):
    return np.concatenate([tensors["bias"], tensors["weight"]])


def ordinary(broker, federation, name):
    model = {"weight": np.zeros(SIZE - 1), "bias": np.zeros(1)}
    joining = {"federation": federation, "evaluate": lambda _: {"score": 1.0}, "patience": 30}
    with fl.join(broker, name=name, model=model, **joining) as member:
        for step in member.rounds():
            values, examples, metrics = train(flat(model).tolist(), name)
            model["bias"][:], model["weight"][:] = values[:1], values[1:]
            step.submit(examples=examples, metrics={"loss": metrics["loss"]["total"] / examples})


def check_is_fedavg(run, names):
    model = np.zeros(SIZE)
    for record in run.rounds:
        models, examples, metrics = zip(*(train(model.tolist(), name) for name in names), strict=True)
        model = np.average(models, axis=0, weights=examples)
        loss = sum(own["loss"]["total"] for own in metrics) / sum(examples)
        assert (record.contributors, record.examples, record.attempts) == (names, sum(examples), 1)
        assert record.metrics["loss"] == pytest.approx(loss)
    assert len(run.rounds) == ROUNDS
    np.testing.assert_allclose(flat(run.weights()), model, rtol=0, atol=1e-14)


def ending(process):
    return process.communicate(timeout=60)[0], process.returncode


def test_it_is_short_and_needs_only_paho():
    imported = set()
    for node in ast.walk(ast.parse(SOURCE)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported |= {getattr(node, "module", alias.name).partition(".")[0] for alias in node.names}
    assert imported - sys.stdlib_module_names == {"paho"}
    assert len(SOURCE.splitlines()) < 200


def test_it_trains_beside_ordinary_clients_and_under_one(minimal, coordinator, broker, federation):
    tree = {"a": "b", "tiny": "b"}
    with ThreadPoolExecutor() as pool, coordinator(min_clients=3, placement="fixed", tree=tree) as handle:
        process = minimal("tiny")
        others = [pool.submit(ordinary, broker, federation, name) for name in "ab"]
    assert [other.result() for other in others] == [None, None]
    check_is_fedavg(run := handle.result(), ["a", "b", "tiny"])
    assert [record.parent["tiny"] for record in run.rounds] == ["b"] * ROUNDS
    assert run.metrics["score"] == 1
    assert ending(process) == ("", 0)


def test_a_federation_needs_no_other_client(minimal, coordinator, broker, federation):
    with listening(broker, federation) as (_, heard), coordinator(min_clients=2, roots="auto") as handle:
        processes = [minimal(name) for name in "ab"]
    check_is_fedavg(handle.result(), ["a", "b"])
    assert [ending(process) for process in processes] == [("", 0)] * 2
    sent = [json.loads(payload) for topic, payload in heard if topic.endswith("inbox/coordinator/a")]
    assert max(message.get("index", 0) for message in sent) > 32


def test_it_makes_up_for_lost_chunks_in_both_directions(coordinator, broker, federation):
    to_lose = {"in": {0, 17}, "out": {3, 20}}

    def lost(way, message):
        if hit := message.get("index") in to_lose[way]:
            to_lose[way].remove(message["index"])
        return hit

    class Lossy(minimal_client.Client):
        def receive(self, message):
            return lost("in", message) or super().receive(message)

        def publish(self, topic, **message):
            return lost("out", message) or super().publish(topic, **message)

    with ThreadPoolExecutor() as pool, coordinator(min_clients=1) as handle:
        served = pool.submit(Lossy(address(broker), "a", federation).serve)
    check_is_fedavg(handle.result(), ["a"])
    assert served.exception().code is None
    assert to_lose == {"in": set(), "out": set()}


def test_it_keeps_its_name_against_a_newcomer(minimal, coordinator, broker, federation):
    with (
        listening(broker, federation, "inbox/a/+") as (_, heard),
        coordinator(min_clients=2, roots=2) as handle,
    ):
        first = minimal("a")
        while not heard:
            assert first.poll() is None
            time.sleep(0.02)
        refused = ending(minimal("a"))
        minimal("b")
    assert refused == ("refused: a running client already has that name\n", 1)
    assert (handle.result().status, ending(first)) == ("finished", ("", 0))


@pytest.mark.parametrize(("settings", "feature"), [({"codec": "binary"}, "binary"), ({"mask": True}, "mask")])
def test_a_job_that_needs_a_feature_refuses_it_by_name(minimal, coordinator, settings, feature):
    handle = coordinator(min_clients=3, **settings)
    try:
        output, code = ending(minimal("tiny"))
    finally:
        handle.stop()
    assert (output, code) == (f"refused: it lacks the feature '{feature}', which this job needs\n", 1)


def test_a_model_too_large_for_arrays_refuses_it_with_the_remedy(minimal, coordinator, monkeypatch):
    monkeypatch.setattr("sdflmq_pso.tensors.codecs.READABLE_VALUES", SIZE - 1)
    handle = coordinator(min_clients=3)
    try:
        output, code = ending(minimal("tiny"))
    finally:
        handle.stop()
    assert code == 1
    assert "lacks the feature 'base64', which a model of this size needs unless --codec is json" in output
