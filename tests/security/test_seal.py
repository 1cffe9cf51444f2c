"""The sealing layers around the real state machines, with a broker in memory that forges and replays."""

import base64
import json
from dataclasses import replace
from random import Random
from typing import Literal

import numpy as np
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Connected, Publish, Received, Tick
from sdflmq_pso.protocol.fields import Wire
from sdflmq_pso.protocol.messages import Presence, Refusal, Status, Stop
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer_messages import Chunk
from sdflmq_pso.security.seal.channel import WINDOW, Cipher, ReplayWindow
from sdflmq_pso.security.seal.envelope import (
    BLANK,
    NOBODY,
    Envelope,
    Header,
    SealType,
    room_within,
    split_message,
)
from sdflmq_pso.security.seal.key_messages import KeyDelivery, KeyRequest
from sdflmq_pso.security.seal.processes import MAX_PER_NAME
from tests.security.mutations import change_bytes, mutate
from tests.security.sealed_world import Sealing, keys_of
from tests.simulation.fleet import TOPICS, Fleet
from tests.simulation.masked_world import MaskedWorld
from tests.simulation.slow_world import SlowWorld
from tests.simulation.world import ROUNDS, World, play

NAMES = ["ann", "bob", "cyd", "dan"]
TO_BOB, TO_COORDINATOR = TOPICS.inbox("bob", "ann"), TOPICS.inbox(COORDINATOR, "ann")
WAYS = [
    ("ann", "bob", TO_BOB),
    ("ann", COORDINATOR, TO_COORDINATOR),
    (COORDINATOR, "bob", TOPICS.inbox("bob", COORDINATOR)),
    (COORDINATOR, "bob", TOPICS.model),
]


class Novel(Wire):
    """A kind of message that the layers have never heard of."""

    kind: Literal["novel"] = "novel"
    to: str = "somebody"
    secret: str = "the secret"


@pytest.fixture
def sealing(monkeypatch):
    return Sealing(monkeypatch)


def under_way(**options):
    """A fleet that has committed its first round."""
    fleet = Fleet({name: {"latency": 0.01} for name in NAMES}, **{"rounds": 50} | options)
    for name in NAMES:
        fleet.start_client(name)
    fleet.start_coordinator()
    return go_on(fleet, 1)


def go_on(fleet, rounds):
    goal, deadline = len(fleet.commits) + rounds, fleet.clock.now + 100
    while len(fleet.commits) < goal:
        fleet.clock.step()
        assert fleet.clock.now < deadline, fleet.failure
    return fleet


def say(party, topic, message):
    """What leaves the seal when the machine beneath publishes this."""
    handle, party.inner.handle = party.inner.handle, lambda *_: [Publish(topic, message)]
    effects = party.machine.handle(Tick(), party.world.clock.now)
    party.inner.handle = handle
    return effects


def sealed(fleet, sender, topic, message):
    """An authentic message that the broker has held back."""
    for _ in range(2):
        effects = say(fleet.party(sender), topic, message)
        if effects[-1].topic == topic:
            return Received(topic, effects[-1].message)
        fleet.broker.publish(fleet.party(sender), effects[-1])
        go_on(fleet, 1)
    raise AssertionError("it never got the key")


def passes(party, event):
    """What the machine hears, but for the two messages that only call a party and so may come again."""
    statuses = [own.payload for own in party.heard if own.topic == TOPICS.coordinator]
    calls = statuses[-1:] if party.name != COORDINATOR else []
    before = len(party.heard)
    party.machine.handle(event, party.world.clock.now)
    heard = [own.payload for own in party.heard[before:]]
    return [own for own in heard if own not in calls and not own.startswith(b'{"kind":"probe"')]


@pytest.mark.parametrize("world", [World, MaskedWorld, SlowWorld])
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 100), marks=pytest.mark.soak)], ids=len)
def test_the_promise_holds_under_random_faults(sealing, seeds, world):
    assert sum(len(play(seed, world).struck) for seed in seeds) >= len(seeds)


def test_without_faults_nothing_is_done_twice(sealing):
    for seed in (0, 8):
        assert [record.attempts for record in World(seed, faults=False).run().ledger.records] == [1] * ROUNDS


@pytest.mark.parametrize(("sender", "reader", "topic"), WAYS)
def test_a_new_kind_is_sealed_and_opens_once_unchanged_on_its_own_topic(sealing, sender, reader, topic):
    fleet = under_way(codec="json")
    event = sealed(fleet, sender, topic, Novel())
    document = json.loads(event.payload)
    box = base64.b64decode(document.pop("sealed"))
    assert document == {"kind": "sealed"}
    assert b"secret" not in box

    for at in range(len(box)):
        changed = box[:at] + bytes([box[at] ^ 1]) + box[at + 1 :]
        payload = event.payload.replace(base64.b64encode(box), base64.b64encode(changed))
        assert not passes(fleet.party(reader), Received(topic, payload)), at
    assert not passes(fleet.party(reader), Received(topic, event.payload.replace(b"sealed", b"notice", 1)))
    for other in {event.topic for event in sealing.traffic}.union(way[2] for way in WAYS) - {topic}:
        assert not any(passes(party, Received(other, event.payload)) for party in fleet.parties), other
    if topic != TOPICS.model:
        assert not any(passes(party, event) for party in fleet.parties if party.name != reader)

    assert [Novel.model_validate_json(text) for text in passes(fleet.party(reader), event)] == [Novel()]
    assert not passes(fleet.party(reader), event)


def test_a_message_to_a_stranger_waits_for_the_key(sealing):
    fleet = under_way()
    ann = fleet.party("ann")
    ann.machine._keyring.peers.clear()
    [request] = say(ann, TO_BOB, Novel())
    assert request.topic == TO_COORDINATOR
    fleet.broker.publish(ann, request)
    go_on(fleet, 2)
    assert sum(b"the secret" in event.payload for event in fleet.party("bob").heard) == 1


def test_nothing_of_a_run_is_heard_twice(sealing):
    fleet = go_on(under_way(), 1)
    recording = list(sealing.traffic)
    go_on(fleet, 2)
    assert len(recording) > 50
    for party in fleet.parties:
        assert not [event for event in recording if passes(party, event)], party.name


def test_a_recording_gets_nothing_from_a_new_client_or_a_resumed_coordinator(sealing):
    fleet = go_on(under_way(), 1)
    recording = list(sealing.traffic)
    for party in list(fleet.parties):
        party.kill()
    fleet.start_client("ann")
    assert not [event for event in recording if passes(fleet.party("ann"), event)]
    for name in NAMES[1:]:
        fleet.start_client(name)
    fleet.start_coordinator()
    go_on(fleet, 1)
    for name in ("ann", COORDINATOR):
        assert not [event for event in recording if passes(fleet.party(name), event)]


def test_what_is_not_sealed_is_dropped(sealing):
    fleet = under_way()
    for party in fleet.parties:
        opened = [event for event in party.heard if b'"probe"' not in event.payload]
        assert len(opened) > 5
        assert not [event for event in opened if passes(party, event)]


def test_a_member_has_the_groups_key_but_cannot_speak_for_the_coordinator(sealing):
    fleet = under_way()
    keyring, bob = fleet.party("ann").machine._keyring, fleet.party("bob")
    header = Header(SealType.GROUP, keyring.signer.key[:8], keyring.generation, 10**6)
    model = keyring.group.close(Envelope(TOPICS.model, BLANK, header, None, wire.dump(Novel())))
    failed = wire.dump(Status(state="failed", session="x", run="run", epoch=1))
    header = header._replace(type=SealType.SIGNED)
    statuses = [
        keyring.group.close(Envelope(TOPICS.coordinator, failed, header, signer, b""))
        for signer in (keyring.signer, keys_of("ann").signer(keyring.signer.key))
    ]
    for envelope in (model, *statuses):
        assert not passes(bob, Received(envelope.topic, keys_of("ann").sign(envelope).dump()))
    assert passes(bob, Received(model.topic, keys_of(COORDINATOR).sign(model).dump()))


@pytest.mark.parametrize(
    "keys",
    [keys_of("ann"), keys_of("eve", "theirs"), keys_of("operator")],
    ids=["another's", "another authority's", "the operator's"],
)
def test_a_client_with_the_wrong_keys_is_refused_and_given_no_key(sealing, keys):
    fleet = under_way()
    sealing.keys["eve"] = replace(keys, name="eve", authority=keys_of("eve").authority)
    fleet.start_client("eve")
    eve = fleet.party("eve")
    while eve.alive:
        go_on(fleet, 1)
    assert "'eve' was refused: its key is not certified" in str(eve.end.error)
    assert [type(wire.parse(event.payload)) for event in eve.heard] == [Refusal]


@pytest.mark.parametrize("keys", [keys_of("ann"), keys_of(COORDINATOR, "theirs")], ids=["member", "stranger"])
def test_nobody_works_for_a_coordinator_with_the_wrong_keys(sealing, keys):
    sealing.keys[COORDINATOR] = replace(keys, name=COORDINATOR, authority=keys_of("ann").authority)
    fleet = Fleet({"bob": {}})
    fleet.start_client("bob")
    fleet.start_coordinator()
    while fleet.clock.now < 20:
        fleet.clock.step()
    assert any(event.topic == TOPICS.coordinator for event in sealing.traffic)
    assert not fleet.party("bob").heard


def test_only_the_operator_stops_a_run_and_only_the_process_that_it_meant(sealing):
    coordinator, topic = under_way().party(COORDINATOR), TOPICS.control("operator")
    own, stop = coordinator.machine._own.public, wire.dump(Stop(run="run"))

    def request(keys, to):
        return passes(coordinator, Received(topic, keys.sign_cleartext(topic, stop, NOBODY, to)))

    assert not passes(coordinator, Received(topic, stop))
    assert not request(keys_of("ann"), own)
    assert not request(keys_of("operator", "theirs"), own)
    assert not request(keys_of("operator"), NOBODY)
    assert request(keys_of("operator"), own) == [stop]


@pytest.mark.parametrize("site", [None, "north"])
def test_a_revoked_member_cannot_read_later_models(sealing, site):
    fleet = under_way(at=dict.fromkeys(NAMES, site), sites={"north": {}}, quorum=2)
    go_on(fleet, 1)
    ann, topics = fleet.party("ann"), TOPICS.at(site)
    keyring, request = ann.machine._keyring, sealed(fleet, "ann", topics.inbox("bob", "ann"), Novel())

    def readable(traffic):
        envelopes = [Envelope.parse(e.topic, e.payload) for e in traffic if e.topic == topics.model]
        assert len(envelopes) > 1
        found = []
        for envelope in envelopes:
            try:
                found.append(keyring.group.open(envelope))
            except InputError:
                continue
        return found

    assert any(isinstance(wire.parse(message), Chunk) for message in readable(sealing.traffic))
    sealing.revoked.add(keys_of("ann").signer().identity)
    sealing.traffic.clear()
    while ann.alive:
        fleet.clock.step()
    assert "its key was revoked" in str(ann.end.error)
    late = len(sealing.traffic)
    go_on(fleet, 3)
    assert fleet.ledger.records[-1].contributors == NAMES[1:]
    for event in sealing.traffic:
        passes(ann, event)
    assert not readable(sealing.traffic[late:])
    # Nor does a neighbour hear it, or the coordinator give it a key, on the old channels or on new ones.
    assert not passes(fleet.party("bob"), request)
    ask = keyring.channel.close(SealType.KEYS, topics.inbox(COORDINATOR, "ann"), BLANK, b'{"peer":"bob"}', 2)
    assert not fleet.party(COORDINATOR).machine.handle(Received(ask.topic, ask.dump()), fleet.clock.now)
    fleet.start_client("ann")
    while fleet.party("ann").alive:
        fleet.clock.step()
    assert "its key was revoked" in str(fleet.party("ann").end.error)
    assert not fleet.party("ann").machine._keyring


def test_a_client_that_restarts_often_takes_bounded_memory_and_its_recording_stays_dead(sealing):
    fleet = under_way(quorum=2, rounds=1000)
    coordinator = fleet.party(COORDINATOR)
    for _ in range(3 * MAX_PER_NAME):
        fleet.party("ann").kill()
        fleet.start_client("ann")
        while "ann" not in go_on(fleet, 2).ledger.records[-1].contributors:
            pass
    processes = list(coordinator.machine._processes)
    assert len(processes) == len(NAMES) - 1 + MAX_PER_NAME
    assert all(set(process.peers) <= set(processes) for process in processes)

    # The greetings of forgotten processes are in it, and are answered.
    recording = [event for event in sealing.traffic if event.topic.endswith("/ann")]
    heard = [payload for event in recording for payload in passes(coordinator, event)]
    assert all(wire.parse(payload).state == "gone" for payload in heard)
    assert len(list(coordinator.machine._processes)) == len(processes)
    assert go_on(fleet, 3).ledger.records[-1].contributors == NAMES


@pytest.mark.parametrize("how", ["left", "offline"])
def test_revoking_a_client_that_is_away_changes_the_group_key(sealing, how):
    fleet = under_way(quorum=2)
    ann, coordinator = fleet.party("ann"), fleet.party(COORDINATOR)
    group = ann.machine._keyring.group
    if how == "left":
        goodbye = Presence(state="left", session=ann.machine._session)
        assert passes(coordinator, sealed(fleet, "ann", TOPICS.member("ann"), goodbye))
    ann.kill()
    go_on(fleet, 2)
    assert len(coordinator.machine._processes.named("ann")) == (how == "offline")

    def latest_model():
        event = next(event for event in reversed(sealing.traffic) if event.topic == TOPICS.model)
        return Envelope.parse(event.topic, event.payload)

    assert group.open(latest_model())
    sealing.revoked.add(keys_of("ann").signer().identity)
    while coordinator.machine._group.generation == 1:
        go_on(fleet, 1)
    assert go_on(fleet, 2).ledger.records[-1].contributors == NAMES[1:]
    assert not coordinator.machine._processes.named("ann")
    with pytest.raises(InputError, match="seal is broken"):
        group.open(latest_model())


def test_damaged_messages_are_dropped_and_the_run_goes_on(sealing):
    fleet, random = go_on(under_way(codec="json"), 1), Random(0)
    recording = list(sealing.traffic)
    for _ in range(1500):
        event, party = random.choice(recording), random.choice(fleet.parties)
        head, mark, box = event.payload.partition(b'"sealed":"')
        if mark and random.random() < 0.7:
            payload = head + mark + base64.b64encode(change_bytes(random, base64.b64decode(box[:-2]))) + b'"}'
        else:
            payload = mutate(random, event.payload)
        topic = random.choice(recording).topic if random.random() < 0.2 else event.topic
        if Received(topic, payload) == event:
            continue  # The damage changed nothing, and the real message may still be on its way.
        assert not payload or not passes(party, Received(topic, payload))
    assert go_on(fleet, 3).ledger.records[-1].contributors == NAMES


def test_damaged_key_messages_of_a_member_or_a_coordinator_crash_nobody(sealing):
    fleet, random = under_way(), Random(0)
    ann, coordinator = fleet.party("ann"), fleet.party(COORDINATOR)
    keyring = ann.machine._keyring
    delivery = KeyDelivery(**dict(keyring.delivery) | {"peers": {"eve": "00" * 32}})
    down = coordinator.machine._processes.admitted("ann").channel
    for party, channel, topic, note in [
        (coordinator, keyring.channel, TO_COORDINATOR, KeyRequest(peer="bob")),
        (ann, down, TOPICS.inbox("ann", COORDINATOR), delivery),
    ]:
        for _ in range(200):
            envelope = channel.close(SealType.KEYS, topic, BLANK, mutate(random, wire.dump(note)), 1)
            assert not passes(party, Received(topic, envelope.dump()))
    assert go_on(fleet, 3).ledger.records[-1].contributors == NAMES


def test_the_window_takes_each_number_once_in_any_order():
    window, numbers = ReplayWindow(floor=5), list(range(6, 500))
    Random(0).shuffle(numbers)
    assert all(map(window.accept, numbers))
    assert not any(map(window.accept, range(500)))
    assert window.accept(2**64 - 1)
    assert window.accept(2**64 - WINDOW)
    assert not window.accept(2**64 - 1 - WINDOW)


@pytest.mark.parametrize("codec", ["json", "binary", "int8"])
def test_the_sizes_are_the_same_for_a_constant_update_as_for_noise(sealing, codec):
    def sizes(scale, examples):
        fleet = Fleet({name: {} for name in NAMES}, codec=codec, rounds=2, max_examples=10**6)
        change = scale * np.random.default_rng(0).random((4, 100), np.float32)
        fleet.ledger.contribution = lambda *_: (examples, change, np.zeros(2, np.int64))
        sealing.traffic.clear()
        fleet.run()
        return [(event.topic, len(event.payload)) for event in sealing.traffic if BLANK[:-1] in event.payload]

    assert sizes(0, 1) == sizes(1, 123_456)


def test_a_client_greets_again_as_soon_as_it_can_publish(sealing):
    fleet = under_way()
    status = next(event for event in reversed(sealing.traffic) if event.topic == TOPICS.coordinator)
    fleet.start_client("eve")
    eve = fleet.party("eve").machine
    [greeting] = eve.handle(status, 0)
    assert greeting in eve.handle(Connected(), 0)


def test_a_size_does_not_tell_what_the_numbers_are():
    def size(*values):
        readiness = {"session": "c", "job": 1, "survey": {"means": values * 20}}
        cleartext, secret = split_message(Presence(session="x", readiness=readiness), 100_000)
        assert b"means" not in cleartext
        return len(secret)

    assert size(0, 0) == size(-1.2345678901234567e-300, 10**15) == size(float("nan"), None)


@pytest.mark.parametrize("text", [True, False])
@pytest.mark.parametrize("limit", [1875, 120_000])
def test_a_sealed_chunk_is_within_the_brokers_limit(limit, text):
    envelope = Envelope("t", BLANK, Header(SealType.GROUP), None, bytes(room_within(limit, text=text)))
    assert len(keys_of(COORDINATOR).sign(Cipher(bytes(32)).close(envelope)).dump(text=text)) <= limit
