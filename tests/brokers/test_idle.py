"""What an idle link costs, and that it is still given up quickly once it is used."""

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.functions import coordinate
from sdflmq_pso.runtime import watch
from sdflmq_pso.transport import connection
from sdflmq_pso.transport.address import Address
from tests.brokers.idle import HEADER_BYTES, HOURS_IN_A_MONTH, Clock, Meter, on_the_wire, with_tls
from tests.brokers.relay import CONNECT, Relay, body, kind, packets, pieces
from tests.brokers.servers import Party, await_passage, background, running, until


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.mark.parametrize("coordinator", ["absent", "waiting"])
def test_an_idle_client_over_tls_costs_under_5_mb_a_month(tmp_path, clock, coordinator):
    broker, port = with_tls(tmp_path)
    # Without a coordinator, a client with the default patience would end after ten minutes.
    options = {"patience": 10**6} if coordinator == "absent" else {}
    with (
        running(broker),
        Meter(port) as relay,
        Party(broker.url, ["sdflmq/v1/default/inbox/a/coordinator"]) as onlooker,
        fl.join(
            relay.url,
            name="a",
            model={"w": np.zeros(3)},
            credentials=tmp_path,
            **options,
        ) as member,
    ):
        rounds = background(list, member.rounds())
        if coordinator == "waiting":
            run = background(coordinate, broker.url, min_clients=2, start_timeout=10**6, out=tmp_path / "run")
            until(lambda: b"standby" in onlooker.hear()[1])
        for _ in range(10):
            clock.skip(6)
        relay.segments.clear()
        for _ in range(600):
            clock.skip(6)
        hour = relay.segments.copy()
        assert not rounds.done()
        if coordinator == "waiting":
            assert (
                watch.stop(Address.parse(broker.url), "default").state == run.result(30).status == "stopped"
            )
    megabytes = {
        version: round(on_the_wire(hour, version) * HOURS_IN_A_MONTH / 1e6, 2) for version in HEADER_BYTES
    }
    print(f"{len(hour)} segments with {sum(hour)} bytes in an hour; MB in 31 days: {megabytes}")
    assert len(hour) >= 2 * (3600 // (connection.KEEPALIVE_SECONDS + 6)), "it must keep its link alive"
    assert megabytes["IPv6"] < 5


@pytest.mark.parametrize("use", ["publish", "receive"])
def test_an_idle_link_is_given_up_within_20_s_of_its_next_use(mosquitto, federation, clock, use):
    dead = []

    def way(stream):
        return (piece for piece in pieces(stream) if not dead)

    with Relay(mosquitto, way, way) as relay, Party(relay.url, [federation]) as party:
        clock.settle(party)
        clock.skip(60)
        if use == "receive":
            with Party(mosquitto, []) as other:
                other.publish(federation, b"a chunk", qos=0)
            party.hear()
        dead.append(True)
        if use == "publish":
            party.publish(federation, b"a chunk", qos=0)
        clock.skip(5, answered=False)
        until(lambda: party.connection._link._pump._pinged)
        clock.skip(15, answered=False)
        assert party.states.get(timeout=5) is False


def test_a_proxy_that_ends_idle_links_is_met_with_a_shorter_keepalive(mosquitto, federation, clock):
    keepalives = []

    def noting(stream):
        for packet in packets(stream):
            keepalives.extend([int.from_bytes(body(packet)[8:10])] if kind(packet) == CONNECT else [])
            yield packet

    with Relay(mosquitto, noting) as relay, Party(relay.url, [federation]) as party:
        # The first end is a chance one.
        for quiet in (70, 120, 120):
            clock.settle(party)
            clock.skip(quiet)
            relay.reset()
            assert [party.states.get(timeout=30) for _ in range(2)] == [False, True]
        await_passage(party, party, federation)
    assert keepalives[:3] == [180] * 3
    assert 63 <= keepalives[3] <= 65, "half of the 126 s since the last ping"
