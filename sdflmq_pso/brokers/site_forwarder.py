"""Carries between a site's broker and the hub what a Mosquitto bridge cannot.

That is an operator's request to stop, and the traffic of clients with several broker URLs. Their topics name
no site, so they are forwarded by name, from a client's first presence to its farewell or last will. Where
the hub needs more than an address, the site's own topics take this way too.
"""

import logging
import threading
from contextlib import suppress

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Warnings
from sdflmq_pso.protocol.messages import Presence
from sdflmq_pso.protocol.topics import COORDINATOR, PREFIX, Topics, levels_of
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from sdflmq_pso.transport.site import ANNOUNCEMENTS

log = logging.getLogger(__name__)

_WITHOUT_A_SITE = ("member/+", "timing/+", "inbox/+/+", "aggregator/+/+/+", "control/+")


class Forwarder:
    """Beside a bridge, it dials the hub only once it has something to forward."""

    def __init__(self, site: str, local: Address, hub: Address, *, bridged: bool) -> None:
        self._announcement, self._hub_address, self._bridged = f"{ANNOUNCEMENTS}/{site}", hub, bridged
        self._lock = threading.Lock()
        # Each client's last presence, parsed and as it came, by federation and name.
        self._clients: dict[tuple[str, str], tuple[Presence, bytes]] = {}
        self._followed: set[str] = set()
        # The state of this connection to the hub, and the last one that was logged, as they are announced.
        self._state, self._logged = b"0", b""
        self._dialling = False
        up = _WITHOUT_A_SITE if bridged else (*_WITHOUT_A_SITE, f"up/{site}/#")
        down = () if bridged else (COORDINATOR, f"down/{site}/#")
        self._site = Connection(
            local, [self._announcement, *(f"{PREFIX}/+/{tail}" for tail in up)], on_message=self._from_site
        )
        warnings = Warnings()
        self._hub = Connection(
            hub,
            [f"{PREFIX}/+/{tail}" for tail in down],
            on_message=self._from_hub,
            on_state=self._hub_changed,
            on_error=lambda error: warnings.give(f"cannot forward to the hub: {error}"),
        )
        self._site.open()
        if not bridged:
            self._dial()
            self._announce()

    def close(self) -> None:
        self._hub.close()
        self._site.close()

    def _dial(self) -> None:
        if not self._dialling:
            self._dialling = True
            self._hub.open_in_background()

    def _announce(self) -> None:
        self._site.publish(self._announcement, self._state, retain=True)

    def _hub_changed(self, online: bool) -> None:
        with self._lock:
            self._state = b"1" if online else b"0"
            if not self._bridged:
                self._announce()
            # What a client said while the hub was out of reach is lost, and an idle one says no more.
            for (federation, name), (_, payload) in self._clients.items():
                self._hub.publish(Topics(federation).member(name), payload, qos=0)

    def _from_site(self, topic: str, payload: bytes) -> None:
        with self._lock:
            if topic != self._announcement:
                self._send_up(topic, payload)
            elif not self._bridged and payload != self._state:
                self._announce()
            elif payload != self._logged:
                self._logged, state = payload, "up" if payload == b"1" else "not up; trying"
                log.info("the link to the hub at %s is %s", self._hub_address, state)

    def _send_up(self, topic: str, payload: bytes) -> None:
        federation, kind, *levels = levels_of(topic)
        if not self._bridged and "member" in (kind, *levels[1:2]):
            # At AWS IoT Core, a wildcard gets no retained status.
            self._hub.subscribe(f"{PREFIX}/{federation}/{COORDINATOR}")
        if kind == "member":
            with suppress(InputError):
                if isinstance(presence := wire.parse(payload), Presence):
                    self._note(Topics(federation), levels[0], presence, payload)
        # What came from the hub is for a client here, or from one that is not, so nothing circles.
        here = [(federation, name) in self._clients for name in levels[-2:]]
        if kind in ("up", "member", "control") or here in ([True], [False, True]):
            self._dial()
            self._hub.publish(topic, payload, qos=0)

    def _from_hub(self, topic: str, payload: bytes) -> None:
        federation, kind, *levels = levels_of(topic)
        # The hub returns what was sent up for a neighbour that had not shown itself yet.
        if kind not in ("inbox", "aggregator") or (federation, levels[-1]) not in self._clients:
            self._site.publish(topic, payload, retain=kind == COORDINATOR, qos=0)

    def _note(self, topics: Topics, name: str, presence: Presence, payload: bytes) -> None:
        last = self._clients.get(key := (topics.federation, name))
        if presence.state == "here":
            self._clients[key] = presence, payload
            if last:
                return
        # The will of an earlier process may come after its successor's first word.
        elif last and last[0].session == presence.session:
            del self._clients[key]
        wanted = set()
        for federation, client in self._clients:
            topics = Topics(federation)
            # The coordinator's status comes with the site's own topics.
            wanted |= set(topics.of_client(client)) - {topics.coordinator}
        for topic in wanted - self._followed:
            self._hub.subscribe(topic)
        for topic in self._followed - wanted:
            self._hub.unsubscribe(topic)
        self._followed = wanted
