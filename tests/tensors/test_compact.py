import base64
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sdflmq_pso.aggregation.differences import distance
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import deflated, wire
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.transfer.compact import CompactChunks, receiver_for
from sdflmq_pso.protocol.transfer_messages import Offer
from sdflmq_pso.tensors.compact import payload
from sdflmq_pso.tensors.compact.encoder import compact
from sdflmq_pso.tensors.compact.entropy import Lane, Reader, Writer
from sdflmq_pso.tensors.compact.factors import MAX_ENTRY, MAX_RANK, MAX_WEIGHT, Factors
from sdflmq_pso.tensors.compact.first_model import compact_first
from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Weights

ID = MessageId(session="c", job=1, round=1, attempt=1, sequence=1)
# Factors, single values and an exact tensor, as an x86-64 machine packed them.
STORED = (
    "0bmyYkcE07YMAQAAAAAAAFJigAAHRgasQIABAhiZGBga/rMwMFj3HrIwdf3234GRAQwYTyk0XL27nZcBAAAA//8EwdtSglAUgOF/"
    "rb1F9gmQQBNhBHQ0O9k0zZRTd933/o/T95H0/OCfT9Wws6vZrl0oXsJZf7+bVLTz8Y7PU2nEPbWL7KPOmqFz/YHSXab0x2q3iJvx"
    "y/3sa9Pk4W0KfjSuMsv4GDPf1SWxiur9e3I2bf1oo7s4d/XDrR/z+5z1Zt9mV7ctZjF1715NyLvQpDTmGSGkZVtON6ACAAUAUAUF"
    "gCMgICggBSiKwgEQABAQAEABYBJEUAVBAEWxVkClUKwAKMAEgiBoCaCAAigAIIj8AwAA//9jZWNAAQA="
)
KINDS = {
    "noise": lambda random, shape: random.standard_normal(shape),
    "constant": lambda random, shape: np.ones(shape),
    "heavy tails": lambda random, shape: random.standard_cauchy(shape),
    "a few rows": lambda random, shape: random.standard_normal(shape) * (random.random((shape[0], 1)) < 0.1),
    "low rank": lambda random, shape: random.standard_normal((shape[0], 3)) @ random.random((3, shape[1])),
}


def received(packed, base):
    weights = base.copy()
    payload.apply(packed.payload, weights)
    assert weights.digest() == packed.weights.digest()
    assert len(packed.payload) <= payload.largest_payload(base.schema)
    return weights.arrays()


def moved(kind="low rank", shape=(60, 90), seed=0):
    random = np.random.default_rng(seed)
    base = random.standard_normal(shape, np.float32)
    return Weights.of({"w": base + KINDS[kind](random, shape).astype(np.float32)}), Weights.of({"w": base})


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    shape=st.sampled_from([(1, 3000), (3000, 1), (2, 900), (40, 50), (400, 16)]),
    dtype=st.sampled_from(["float32", "float64"]),
    scale=st.sampled_from([1e-15, 1e-3, 1, 1e20]),
    effort=st.sampled_from([1, 4, 800]),
)
def test_each_message_delivers_a_share_of_the_change_and_keeps_the_rest(kind, shape, dtype, scale, effort):
    change = (scale * KINDS[kind](np.random.default_rng(0), shape)).astype(dtype)
    base = Weights.of({"w": np.zeros_like(change)})
    packed = compact(Weights.of({"w": change}), base, effort)
    got, left = received(packed, base)["w"].astype(float), packed.remainder.arrays()["w"].astype(float)
    np.testing.assert_allclose(got + left, change, atol=1e-6 * abs(change).max())
    most = {1: 0.8, 4: 0.35, 800: 1e-4}[effort]
    assert np.square(left).sum() <= most * np.square(change.astype(float)).sum()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(data=st.data(), dtype=st.sampled_from(["float16", "float32", "float64", "bool", "int8", "uint64"]))
def test_small_tensors_and_integers_arrive_exactly_beside_a_rounded_one(data, dtype):
    shape = data.draw(array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=4))
    old, new = (data.draw(arrays(dtype, shape)) for _ in range(2))
    weights, base = moved()
    base = Weights.of(base.arrays() | {"other": old})
    got = received(compact(Weights.of(weights.arrays() | {"other": new}), base, 1), base)
    np.testing.assert_array_equal(got["other"], new, strict=True)


def test_statistics_masks_and_frozen_tensors_arrive_exactly_and_unchanged_ones_cost_nothing():
    random = np.random.default_rng(0)
    mask, frozen = np.triu(np.full((80, 80), -np.inf, np.float32)), random.random((300, 300), np.float32)
    old, new = (
        {"mask": mask, "frozen": frozen, "running_var": random.lognormal(-4, 4, 2000).astype(np.float32)}
        for _ in range(2)
    )
    schema = Schema(Spec(name, own.shape, "float32", name == "running_var") for name, own in old.items())
    base = Weights.of(old, schema)
    packed = compact(Weights.of(new, schema), base, 1)
    np.testing.assert_equal(received(packed, base), new)
    assert len(packed.payload) < 8200


def test_rounding_never_makes_a_variance_zero_or_negative():
    old, new = np.random.default_rng(0).lognormal(-4, 2, (2, 20_000)).astype(np.float32)
    base = Weights.of({"var_": old})
    assert received(compact(Weights.of({"var_": new}), base, 1), base)["var_"].min() > 0


def test_a_change_in_a_few_directions_takes_a_fraction_of_a_bit_a_value():
    weights, base = moved(shape=(400, 500))
    packed = compact(weights, base, 1)
    assert 8 * len(packed.payload) < 0.15 * base.schema.size
    assert distance(packed.weights, weights) < 0.06 * distance(base, weights)


def test_a_tensor_that_moves_little_is_served_as_well_as_one_that_moves_much():
    change = moved(shape=(100, 100))[0].arrays()["w"]
    new = {"loud": change * np.float32(2**10), "quiet": change / np.float32(2**10)}
    base = Weights.zeros(Weights.of(new).schema)
    got = received(compact(Weights.of(new), base, 1), base)
    assert got["quiet"].any()
    np.testing.assert_allclose(got["loud"], got["quiet"] * 2**20, rtol=1e-4)


def test_a_repaid_remainder_never_takes_an_update_past_its_bound():
    weights, base = moved("noise")
    owed = Weights.of({"w": 10 * moved(seed=1)[0].arrays()["w"]})
    bound = distance(weights, base)
    packed = compact(weights, base, 1, owed, longest=bound)
    got = received(packed, base)["w"]
    assert distance(packed.weights, base) == pytest.approx(bound, rel=1e-4)
    due = weights.arrays()["w"] + owed.arrays()["w"]
    np.testing.assert_allclose(got + packed.remainder.arrays()["w"], due, atol=1e-4)


def test_the_product_of_factors_is_exact_at_its_largest():
    random = np.random.default_rng(0)
    left, right = random.integers(MAX_ENTRY - 1, MAX_ENTRY + 1, (2, MAX_RANK, 5)).astype(np.int16)
    weights = np.full(MAX_RANK, MAX_WEIGHT, np.uint8)
    product = (left.T.astype(object) * MAX_WEIGHT) @ right.astype(object)
    np.testing.assert_array_equal(Factors(1.0, weights, left, right).values(), product.astype(np.float32))


def test_a_stored_payload_gives_the_same_bits_on_this_machine():
    """`apply` compares the result with the digest that the machine which packed it has put in."""
    base = Weights.of({"w": np.arange(1600, dtype=np.float32).reshape(40, 40) / 7, "n": np.arange(2)})
    payload.apply(base64.b64decode(STORED), base)
    assert base.digest() == "db7ddd58020ca65874b381d2f64ee4be"


@given(seed=st.integers(0, 99), density=st.sampled_from([0, 0.001, 0.3, 1]), top=st.sampled_from([1, 32767]))
@settings(max_examples=30, deadline=None)
def test_integers_come_back_at_any_density(seed, density, top):
    random = np.random.default_rng(seed)
    values = (random.integers(-top, top + 1, 3000) * (random.random(3000) < density)).astype(np.int16)
    writer = Writer()
    writer.integers(Lane.LEVELS, values)
    np.testing.assert_array_equal(Reader(writer.payload(), 10_000).integers(Lane.LEVELS, 3000), values)


def framed(content):
    stream = zlib.compress(content, wbits=-15)
    return struct.pack("<QQ", xxhash.xxh3_64_intdigest(stream), len(stream)) + stream


def test_a_damaged_payload_is_refused_before_it_is_unpacked(monkeypatch):
    weights, base = moved()
    good = compact(weights, base, 1).payload
    monkeypatch.setattr(zlib, "decompressobj", None)
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    for bad in [*flipped, good[:-1], good + b"\0", b""]:
        with pytest.raises(InputError, match="damaged"):
            payload.apply(bad, base)


@pytest.mark.parametrize("declared", [100, 2**24])
def test_a_payload_that_would_unpack_to_more_than_the_model_takes_no_memory(declared):
    bomb, base = framed(struct.pack("<5Q", declared, 0, 0, 0, 0) + bytes(2**24)), moved()[1]
    tracemalloc.start()
    with pytest.raises(InputError, match=r"would unpack to over|does not describe"):
        payload.apply(bomb, base)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**18


def test_nonsense_with_a_right_checksum_is_refused():
    (weights, base), random = moved("heavy tails"), np.random.default_rng(0)
    weights.pools["float32"][:] += 30 * (moved()[0].pools["float32"] - base.pools["float32"])
    content, refused = zlib.decompress(compact(weights, base, 4).payload[16:], -15), 0
    for at in [*range(120), *random.integers(len(content), size=80)]:
        changed = bytearray(content)
        changed[at] ^= int(random.integers(1, 256))
        try:
            payload.apply(framed(bytes(changed)), base.copy())
        except InputError:
            refused += 1
    assert refused > 190


def transfer(payloads, base, most=1, **manifest):
    chunks, got = CompactChunks(payloads, base.schema, ID, 1000), Weights.zeros(base.schema)
    offered = chunks.manifest(None, digest=False, tensors=False).model_copy(update=manifest)

    def sink(span, values):
        got[span][:] = values

    offer = Offer(session="s", id=ID, manifest=offered)
    receiver = receiver_for(offer, base.schema, sink, base=base, session="r", most=most)
    for index in reversed(range(chunks.count)):
        assert not got.pools["float32"].any()
        receiver.take(chunks.chunk(index))
    assert receiver.done
    return got


def test_a_receiver_adds_payloads_in_order_and_refuses_too_many_or_too_large():
    weights, base = moved("noise")
    first = compact(weights, base, 2)
    second = compact(weights, first.weights, 2)
    both = first.payload + second.payload
    assert transfer(both, base, most=2).digest() == second.weights.digest()
    assert transfer(b"", base).digest() == base.digest()
    for payloads, manifest, reason in [
        (both, {}, "does not describe"),
        (first.payload[:-1], {}, "cut short"),
        (second.payload, {}, "another model"),
        (first.payload, {"size": 2**40}, "larger than the model"),
    ]:
        with pytest.raises(InputError, match=reason):
            transfer(payloads, base, **manifest)


def test_a_rounds_messages_are_short_and_none_inflates_past_the_limit():
    offer = Offer(session="0123456789abcdef", id=ID, examples=640, contributors=("c0",))
    short = wire.dump(offer, short=True)
    assert wire.parse(short) == offer
    assert len(short) < len(wire.dump(offer)) / 3
    for bad in (short[:-2], deflated.MARK + b"\xff", deflated.deflate(b" " * (wire.MAX_MESSAGE_BYTES + 1))):
        with pytest.raises(InputError, match=r"deflate stream|cut short"):
            wire.parse(bad)


@pytest.mark.parametrize("trained", [False, True])
def test_a_first_model_is_rounded_only_if_all_of_it_is_a_random_draw(trained):
    random = np.random.default_rng(0)
    model = {
        "head": random.uniform(-0.1, 0.1, (10, 300)).astype(np.float32),
        "body": random.normal(0, 0.1, (300, 200)).astype(np.float32),
    }
    model["body"] += trained * 0.01 * KINDS["low rank"](random, (300, 200)).astype(np.float32) * 2
    weights = Weights.of(model)
    packed = compact_first(weights)
    got = received(packed, Weights.zeros(weights.schema))
    assert np.array_equal(got["body"], model["body"]) == trained
    assert (8 * len(packed.payload) < 4 * weights.schema.size) != trained
    assert got["body"].std() == pytest.approx(model["body"].std(), rel=0.02)
    assert compact_first(packed.weights).weights.digest() == packed.weights.digest()
