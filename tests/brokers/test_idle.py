"""What an idle link costs, and that it is still given up quickly once it is used."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.functions import coordinate
from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.runtime import driver, watch
from sdflmq_pso.security.provision.authority import Authority, key_pem
from sdflmq_pso.transport import connection, link, pump
from sdflmq_pso.transport.address import Address
from tests.brokers.relay import CONNECT, Relay, body, kind, packets, pieces
from tests.brokers.servers import Party, await_passage, background, plain, running, until

HOURS_IN_A_MONTH = 31 * 24
# IP, and TCP with timestamps.
HEADER_BYTES = {"IPv4": 20 + 32, "IPv6": 40 + 32}


class Clock:
    """The time of all links and state machines in this process, which a test moves ahead."""

    def __init__(self, monkeypatch):
        self._ahead, self._looked, self._drivers = 0, {}, []
        for module in (pump, link, driver):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=self._now))
        keep_alive, start = pump.Pump._keep_alive, driver.Driver.start

        def look(own, now):
            code = keep_alive(own, now)
            self._looked[own] = now
            return code

        monkeypatch.setattr(pump.Pump, "_keep_alive", look)
        monkeypatch.setattr(driver.Driver, "start", lambda own: self._drivers.append(own) or start(own))

    def _now(self):
        return time.monotonic() + self._ahead

    def skip(self, seconds, *, answered=True):
        """Return once every link has acted on the new time, and has had its ping `answered`."""
        self._ahead += seconds
        now = self._now()
        for own in self._drivers:
            own._alarm_changed.set()
        for own in list(self._looked):
            while own._worker.is_alive() and (self._looked[own] < now or (answered and own._pinged)):
                own._wake()
                time.sleep(0.001)

    def settle(self, party):
        """Get past the ping that follows a link's first traffic."""
        until(lambda: not party.connection._link._pump.unacknowledged())
        for _ in range(2):
            self.skip(6)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.mark.parametrize("coordinator", ["absent", "waiting"])
def test_an_idle_client_over_tls_costs_under_5_mb_a_month(tmp_path, clock, coordinator):
    authority, port, segments = Authority.create(), free_port(), []
    pair = authority.for_broker(["127.0.0.1"])
    (tmp_path / "ca.crt").write_text(authority.certificate_pem)
    (pem := tmp_path / "server.pem").write_text(pair.certificate_pem + key_pem(pair.key))
    broker = plain(tmp_path, f"user root\nlistener {port} 127.0.0.1\ncertfile {pem}\nkeyfile {pem}\n")

    def counting(stream):
        for piece in pieces(stream):
            segments.append(len(piece))
            yield piece

    # Without a coordinator, a client with the default patience would end after ten minutes.
    options = {"patience": 10**6} if coordinator == "absent" else {}
    with (
        running(broker),
        Relay(f"mqtt://127.0.0.1:{port}", counting, counting) as relay,
        Party(broker.url, ["sdflmq/v1/default/inbox/a/coordinator"]) as onlooker,
        fl.join(
            f"mqtts://127.0.0.1:{relay.port}",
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
        segments.clear()
        for _ in range(600):
            clock.skip(6)
        hour = segments.copy()
        assert not rounds.done()
        if coordinator == "waiting":
            assert (
                watch.stop(Address.parse(broker.url), "default").state == run.result(30).status == "stopped"
            )
    # Every second segment is an answer, and each answer is acknowledged in a segment of its own.
    megabytes = {
        version: round((sum(hour) + 1.5 * len(hour) * header) * HOURS_IN_A_MONTH / 1e6, 2)
        for version, header in HEADER_BYTES.items()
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
