"""Links that are slow, reset or go silent, with a fraction of the usual patience and backlog."""

import sys
import time

import pytest

from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime import probe
from sdflmq_pso.transport import connection, link
from sdflmq_pso.transport.address import Address
from tests.brokers.relay import CONNECT, PUBLISH, SUBSCRIBE, Relay, kind, packets, pieces, slowly
from tests.brokers.servers import Party, await_passage


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(link, "ECHO_SECONDS", 0.5)


@pytest.mark.parametrize("way", ["up", "down"])
def test_a_link_that_moves_a_backlog_is_alive(mosquitto, federation, way):
    if way == "up" and sys.platform != "linux":
        pytest.skip("only Linux tells how much a socket has yet to send")
    payload = bytes(400_000)
    with (
        Relay(mosquitto, **{way: slowly(100_000)}) as relay,
        Party(relay.url, [f"{federation}/down"]) as slow,
        Party(mosquitto, [f"{federation}/up"]) as fast,
    ):
        speaker, listener = (slow, fast) if way == "up" else (fast, slow)
        speaker.publish(f"{federation}/{way}", payload, qos=0)
        assert listener.hear()[1] == payload
        assert slow.states.empty()


def test_an_echo_may_wait_behind_a_backlog(mosquitto, federation):
    with Party(mosquitto, [federation]) as fast, Relay(mosquitto, down=slowly(100_000)) as relay:
        fast.publish(federation, bytes(150_000), retain=True)
        fast.hear()
        with Party(relay.url, [federation, f"{federation}/own"], echoes=[f"{federation}/own"]) as slow:
            assert len(slow.hear()[1]) == 150_000


def test_a_half_open_link_is_given_up_although_it_takes_all_that_is_sent(mosquitto, federation):
    lost = []

    def lossy(stream):
        generation = len(lost)
        return (piece for piece in pieces(stream) if len(lost) == generation)

    with Relay(mosquitto, lossy, lossy) as relay, Party(relay.url, [federation]) as party:
        lost.append(True)
        for _ in range(300):
            party.publish(federation, bytes(500), qos=0)
            time.sleep(0.1)
            if not party.states.empty():
                break
        assert [party.states.get_nowait(), party.states.get(timeout=30)] == [False, True]
        await_passage(party, party, federation)


def test_after_a_reset_one_round_trip_brings_the_link_up_with_its_present_filters(each_broker, federation):
    a, b, c = (f"{federation}/{name}" for name in "abc")
    sent = []

    def held_back(stream):
        """The broker hears of CONNECT only together with the next packet."""
        sent.append(kinds := [])
        first = b""
        for packet in packets(stream):
            kinds.append(kind(packet))
            if kind(packet) == CONNECT:
                first = packet
            else:
                yield first + packet
                first = b""

    with Relay(each_broker) as relay, Party(relay.url, [a, b], echoes=[a]) as party:
        party.connection.subscribe(c)
        party.connection.unsubscribe(b)
        relay.up = held_back
        for number in range(3):
            for topic in (b, c):
                party.publish(topic, b"%d" % number)
            assert party.hear() == (c, b"%d" % number)
            relay.reset()
            assert [party.states.get(timeout=30) for _ in range(2)] == [False, True]
        assert sent[-1] == [CONNECT, SUBSCRIBE]
        assert [kinds.count(PUBLISH) for kinds in sent] == [2, 2, 0]


def test_on_a_slow_link_the_probe_stays_small(mosquitto, federation):
    with Relay(mosquitto, slowly(8000), slowly(8000)) as relay:
        assert probe.largest_chunk(Address.parse(relay.url), Topics(federation), "probe") == 7500
