"""FUZZ_SEEDS=5000 runs more seeds, and FUZZ_SEEDS=17:18 replays one."""

import os
from contextlib import contextmanager, suppress
from random import Random
from typing import get_args

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer_messages import Chunk
from sdflmq_pso.tensors import codecs
from sdflmq_pso.tensors.schema import WIRE_DTYPES, Span
from tests.security.bus import HONEST, ROUNDS, TOPICS, Bus
from tests.security.mutations import mutate

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "60").split(":")))
CODECS = get_args(codecs.Codec)
# It sorts first, so it is also asked for the first weights.
ODD = "a"
WRITABLE = [
    *(TOPICS.member(ODD), TOPICS.timing(ODD), TOPICS.inbox(COORDINATOR, ODD)),
    *(TOPICS.inbox(name, ODD) for name in HONEST),
    *(TOPICS.aggregator(0, name, ODD) for name in HONEST),
]
HEADER = {"kind": "chunk", "index": 0}
HEADER["id"] = {"session": "c", "job": 1, "round": 1, "attempt": 1, "sequence": 1}

documents = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
spans = st.builds(Span, st.sampled_from(sorted(set(WIRE_DTYPES.values()))), st.just(0), st.integers(1, 3))


@pytest.fixture(scope="module")
def genuine():
    """All messages of a run in each codec."""
    seen = set()

    def record(topic, payload):
        seen.add(payload)
        return [(topic, payload)]

    for codec in CODECS:
        for odd in (ODD, COORDINATOR):
            Bus(odd, record, codec=codec, aggregates=True).run()
    for odd in (ODD, COORDINATOR):
        Bus(odd, record, codec="binary", aggregates=True, mask=True).run()
    return sorted(seen)


@contextmanager
def replayable(seed):
    try:
        yield Random(seed)
    except BaseException as error:
        error.add_note(f"replay with FUZZ_SEEDS={seed}:{seed + 1}")
        raise


def read(payload, span):
    """Refused, or else exactly the numbers that were asked for."""
    with suppress(InputError):
        message = wire.parse(payload)
        if isinstance(message, Chunk):
            values = codecs.decode(message.body, span)
            assert (values.dtype, values.shape) == (span.pool, (span.stop - span.start,))
        else:
            assert wire.dump(wire.parse(wire.dump(message))) == wire.dump(message)
        return True
    return False


@given(st.binary(max_size=30), spans)
def test_any_bytes_as_a_message_or_a_chunk(body, span):
    assert not read(body, span)
    assert read(orjson.dumps(HEADER) + b"\0" + body, span) == (
        len(body) == span.stop * np.dtype(span.pool).itemsize
    )


@given(documents | st.lists(documents, min_size=1, max_size=3), spans)
def test_any_json_as_a_chunks_values(values, span):
    assert isinstance(values, list) >= read(orjson.dumps(HEADER | {"values": values}), span)


def test_damaged_messages_are_read_or_refused(genuine):
    outcomes = set()
    for seed in SEEDS:
        with replayable(seed) as random:
            for payload in random.choices(genuine, k=100):
                outcomes.add(read(mutate(random, payload), Span("int64", 0, 3)))
    assert outcomes == {True, False}


def tampering(random, topics, others=(), spare=()):
    """Now and then a message is changed, sent elsewhere, or joined by an old one or another party's."""
    rate, earlier = random.choice((0.03, 0.1, 0.4)), []

    def tamper(topic, payload):
        earlier.append(payload)
        if random.random() > rate:
            return [(topic, payload)]
        changed = (topic, mutate(random, payload, spare))
        stray = (random.choice(topics or [topic]), random.choice(random.choice([earlier, others or earlier])))
        return random.choice([[changed], [changed], [changed, (topic, payload)], [stray, (topic, payload)]])

    return tamper


def test_a_trainers_wrong_messages_cost_nobody_else_a_round(genuine):
    others = [payload for payload in genuine if b'"aggregates":true' not in payload]
    left_out = 0
    for seed in SEEDS:
        with replayable(seed) as random:
            tamper = tampering(random, WRITABLE, others, spare=["aggregates"])
            bus = Bus(ODD, tamper, codec=random.choice(CODECS), seed=seed).run()
            assert {name: bus.ends[name].error for name in HONEST} == dict.fromkeys(HONEST)
            assert [set(record.contributors) - {ODD} for record in bus.records] == [set(HONEST)] * ROUNDS
            left_out += any(ODD not in record.contributors for record in bus.records)
    assert left_out or len(SEEDS) < 20


def test_an_aggregators_wrong_messages_do_not_end_the_run(genuine):
    for seed in SEEDS:
        with replayable(seed) as random:
            tamper = tampering(random, WRITABLE, genuine)
            bus = Bus(ODD, tamper, codec=random.choice(CODECS), aggregates=True, seed=seed).run()
            assert {name: bus.ends[name].error for name in HONEST} == dict.fromkeys(HONEST)
            assert len(bus.records) == ROUNDS


def test_a_coordinators_wrong_messages_crash_no_client():
    """It may well spoil its own run, but that ends, and with an error of ours."""
    for seed in SEEDS:
        with replayable(seed) as random:
            bus = Bus(COORDINATOR, tampering(random, ()), codec=random.choice(CODECS), seed=seed).run()
            assert bus.ends.keys() >= set(HONEST)


@pytest.mark.parametrize("odd", [ODD, COORDINATOR])
@pytest.mark.parametrize(
    "settings",
    [{"mask": True, "clip": 1}, {"staleness": 3, "round_budget": 1, "clip": 1}],
    ids=["mask", "slow"],
)
def test_wrong_keys_shares_and_notices_crash_nobody(odd, settings, genuine):
    """A member can spoil a masked sum, so not every round need count. But the others' run ends well."""
    for seed in SEEDS[: max(1, len(SEEDS) // 5)]:
        with replayable(seed) as random:
            tamper = tampering(random, WRITABLE, genuine) if odd == ODD else tampering(random, ())
            bus = Bus(odd, tamper, codec="binary", aggregates=True, seed=seed, **settings).run(600)
            assert bus.ends.keys() >= set(HONEST)
            assert odd == COORDINATOR or not any(bus.ends[name].error for name in HONEST)
