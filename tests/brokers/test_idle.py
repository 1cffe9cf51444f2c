"""What an idle link costs, and that it is still given up quickly once it is used."""

import time
from types import SimpleNamespace

import pytest

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.security.provision.authority import Authority, key_pem
from sdflmq_pso.transport import connection, link, pump
from tests.brokers.relay import CONNECT, Relay, body, kind, packets, pieces
from tests.brokers.servers import Party, await_passage, plain, running, until

MONTH = 31 * 24 * 3600
# IPv6, and TCP with timestamps.
HEADER_BYTES = 40 + 32


@pytest.fixture
def skip(monkeypatch):
    """A function that moves the links' clock ahead, and returns once `party` has had any ping answered."""
    clock = SimpleNamespace(ahead=0, monotonic=lambda: time.monotonic() + clock.ahead)
    for module in (pump, link):
        monkeypatch.setattr(module, "time", clock)
    looks, keep_alive = [], pump.Pump._keep_alive

    def look(self, now):
        code = keep_alive(self, now)
        looks.append((self, now))
        return code

    def skip(seconds, party, answered=True):
        own = party.connection._link._pump
        clock.ahead += seconds
        now = clock.monotonic()
        until(lambda: own._wake() or any(who is own and at >= now for who, at in looks[-10:]))
        until(lambda: own._pinged is None or not answered)

    monkeypatch.setattr(pump.Pump, "_keep_alive", look)
    return skip


def settle(skip, party):
    """Get past the ping that follows the link's first traffic."""
    until(lambda: not party.connection._link._pump.unacknowledged())
    for _ in range(2):
        skip(6, party)


def test_an_idle_link_over_tls_costs_under_5_mb_a_month(tmp_path, skip):
    authority, port, segments = Authority.create(), free_port(), []
    pair = authority.for_broker(["127.0.0.1"])
    (tmp_path / "ca.crt").write_text(authority.certificate_pem)
    (pem := tmp_path / "server.pem").write_text(pair.certificate_pem + key_pem(pair.key))

    def counting(stream):
        for piece in pieces(stream):
            segments.append(len(piece))
            yield piece

    with (
        running(plain(tmp_path, f"user root\nlistener {port} 127.0.0.1\ncertfile {pem}\nkeyfile {pem}\n")),
        Relay(f"mqtt://127.0.0.1:{port}", counting, counting) as relay,
        Party(f"mqtts://127.0.0.1:{relay.port}", ["t"], tmp_path, echoes=["t"]) as party,
    ):
        settle(skip, party)
        segments.clear()
        for _ in range(62):
            skip(connection.KEEPALIVE_SECONDS / 15, party)
        assert party.states.empty()
        pings = segments.copy()
    assert len(pings) == 8, "four pings and their answers"
    # Each answer is acknowledged in a segment of its own.
    each = (sum(pings) + HEADER_BYTES * len(pings) * 1.5) / 4
    assert 3e6 < each * MONTH / (0.98 * connection.KEEPALIVE_SECONDS) < 5e6


@pytest.mark.parametrize("use", ["publish", "receive"])
def test_an_idle_link_is_given_up_within_20_s_of_its_next_use(mosquitto, federation, skip, use):
    dead = []

    def way(stream):
        return (piece for piece in pieces(stream) if not dead)

    with Relay(mosquitto, way, way) as relay, Party(relay.url, [federation]) as party:
        settle(skip, party)
        skip(60, party)
        if use == "receive":
            with Party(mosquitto, []) as other:
                other.publish(federation, b"a chunk", qos=0)
            party.hear()
        dead.append(True)
        if use == "publish":
            party.publish(federation, b"a chunk", qos=0)
        skip(5, party, answered=False)
        until(lambda: party.connection._link._pump._pinged)
        skip(15, party, answered=False)
        assert party.states.get(timeout=5) is False


def test_a_proxy_that_ends_idle_links_is_met_with_a_shorter_keepalive(mosquitto, federation, skip):
    keepalives = []

    def noting(stream):
        for packet in packets(stream):
            keepalives.extend([int.from_bytes(body(packet)[8:10])] if kind(packet) == CONNECT else [])
            yield packet

    with Relay(mosquitto, noting) as relay, Party(relay.url, [federation]) as party:
        # The first end is a chance one.
        for quiet in (70, 120, 120):
            settle(skip, party)
            skip(quiet, party)
            relay.reset()
            assert [party.states.get(timeout=30) for _ in range(2)] == [False, True]
        await_passage(party, party, federation)
    assert keepalives[:3] == [150] * 3
    assert 63 <= keepalives[3] <= 65, "half of the 126 s since the last ping"
