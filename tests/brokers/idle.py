"""A clock that skips idle time, and a count of what a link over TLS carries."""

import time
from types import SimpleNamespace

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.runtime import driver
from sdflmq_pso.security.provision.authority import Authority, key_pem
from sdflmq_pso.transport import link, pump
from tests.brokers.relay import Relay, pieces
from tests.brokers.servers import plain, until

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


def with_tls(folder):
    """A Mosquitto, and its second port, which speaks TLS. `folder` then holds a client's `ca.crt`."""
    authority, port = Authority.create(), free_port()
    pair = authority.for_broker(["127.0.0.1"])
    (folder / "ca.crt").write_text(authority.certificate_pem)
    (pem := folder / "server.pem").write_text(pair.certificate_pem + key_pem(pair.key))
    return plain(folder, f"user root\nlistener {port} 127.0.0.1\ncertfile {pem}\nkeyfile {pem}\n"), port


class Meter(Relay):
    """`segments` has the size of each TCP segment that has passed, either way."""

    def __init__(self, port):
        super().__init__(f"mqtt://127.0.0.1:{port}", self._count, self._count)
        self.url, self.segments = f"mqtts://127.0.0.1:{self.port}", []

    def _count(self, stream):
        for piece in pieces(stream):
            self.segments.append(len(piece))
            yield piece


def on_the_wire(segments, version):
    """With headers, and with a bare acknowledgement for every second segment."""
    return sum(segments) + 1.5 * len(segments) * HEADER_BYTES[version]
