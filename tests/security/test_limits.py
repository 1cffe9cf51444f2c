"""The limits that docs/reference/access.md states: each works, and past it comes a cheap refusal."""

import tracemalloc
from contextlib import contextmanager

import orjson
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Presence, Refusal
from sdflmq_pso.protocol.topics import COORDINATOR, check_name
from sdflmq_pso.protocol.transfer_messages import Credit, Offer
from sdflmq_pso.tensors.schema import Schema, Spec
from tests.brokers.servers import federate
from tests.security import bus
from tests.security.bus import HONEST, Bus
from tests.simulation.fleet import empty_roster


@contextmanager
def refused_within(megabytes, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def joining(**readiness):
    readiness |= {"session": "boss", "job": 1}
    return orjson.dumps({"kind": "presence", "protocol": 2, "session": "i", "readiness": readiness})


def editing(kind, edit):
    def tamper(topic, payload):
        document = orjson.loads(payload)
        if document["kind"] == kind:
            edit(document)
        return [(topic, orjson.dumps(document))]

    return tamper


def test_message_size():
    largest = joining().ljust(4_000_000)
    assert isinstance(wire.parse(largest), Presence)
    larger = largest + b" "
    with refused_within(0.1, "4,000,000 bytes"):
        wire.parse(larger)


@pytest.mark.parametrize("depth", [250, 1_000_000])
def test_nesting(depth):
    def nested(depth):
        return joining(survey={"x": "HERE"}).replace(b'"HERE"', b"[" * depth + b"]" * depth)

    assert wire.parse(nested(190)).readiness.survey
    with pytest.raises(InputError):
        wire.parse(nested(depth))


def test_tensor_count():
    def tensors(count):
        name = "model.encoder.layers.{}.self_attention.query_projection.weight"
        return [{"name": name.format(n), "shape": [64, 64], "dtype": "float32"} for n in range(count)]

    assert len(Schema(wire.parse(joining(tensors=tensors(20_000))).readiness.tensors).specs) == 20_000
    with pytest.raises(InputError, match="20000"):
        wire.parse(joining(tensors=tensors(20_001)))


def test_model_size_and_dimensions():
    assert Schema([Spec("w", (2**31,) + (1,) * 31, "float32")]).size == 2**31
    with refused_within(0.1, "8 GiB"):
        Schema([Spec("w", (2**31 + 1,), "float32")])
    with refused_within(0.1, "impossible shape"):
        Schema([Spec("w", (1,) * 33, "float32")])


@pytest.mark.parametrize("kind", ["presence", "offer"])
def test_a_claimed_model_is_never_allocated(kind):
    def inflate(document):
        if claim := document.get("readiness") or document.get("manifest"):
            claim["tensors"] = [{"name": "w", "shape": [2**30], "dtype": "float32"}]

    tracemalloc.start()
    try:
        records = Bus("z", editing(kind, inflate)).run().records
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert [record.contributors for record in records] == [list(HONEST)] * bus.ROUNDS


@pytest.mark.parametrize(
    "lie",
    [
        {"contributors": []},
        {"contributors": ["b"]},
        {"contributors": ["z", "nobody"]},
        {"examples": 10**15},
        {"metrics": {"m": {"form": "confusion", "matrix": [[1, 2], [3]]}}},
    ],
    ids=str,
)
def test_a_false_offer_costs_only_its_sender(lie):
    records = Bus("z", editing("offer", lambda document: document.update(lie))).run().records
    assert [record.contributors for record in records] == [list(HONEST)] * bus.ROUNDS
    assert {name for record in records for name in record.failed} <= {"z"}


def test_members():
    roster, presence = empty_roster(), Presence(session="i")
    assert not [answer for number in range(20_000) for answer in roster.see(f"c{number}", None, presence, 0)]
    (answer,) = roster.see("one more", None, presence, 0)
    assert isinstance(answer.message, Refusal)
    assert len(roster.members) == 20_000


def test_unfinished_transfers(monkeypatch):
    """Forty children offer an update to one aggregator, and all their chunks are held back."""
    names = tuple(f"c{number}" for number in range(41))
    monkeypatch.setattr(bus, "HONEST", names)
    monkeypatch.setattr(bus, "SHAPE", bus.Shape(1, 1))
    admitted = set()

    class Stalled(Bus):
        def _perform(self, name, effect):
            topic, message = getattr(effect, "topic", ""), getattr(effect, "message", None)
            if isinstance(message, Credit) and message.id.round == 1 and COORDINATOR not in topic:
                admitted.add(topic)
            if "/aggregator/" not in topic or isinstance(message, Offer):
                super()._perform(name, effect)

    Stalled(COORDINATOR, lambda *sent: [sent]).run(seconds=5)
    assert len(admitted) == 16


def test_name_length():
    assert check_name("é" * 64)
    with pytest.raises(InputError, match="1 to 64"):
        check_name("x" * 65)


def test_names_from_the_wire_never_become_paths(mosquitto, federation, tmp_path):
    def files(folder, names):
        federate(folder / "run", mosquitto, {name: {} for name in names}, federation=federation + folder.name)
        return {path.relative_to(folder) for path in folder.rglob("*")}

    assert files(tmp_path / "odd", ["..", "..\\up", "~"]) == files(tmp_path / "plain", ["a", "b", "c"])
    assert len(list(tmp_path.iterdir())) == 2
