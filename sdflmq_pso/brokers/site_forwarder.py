"""Ties clients that know nothing of sites, at a site's broker, to the hub.

Their topics name no site, so a bridge could carry them only by taking in all of the hub's traffic. This
forwards by name instead, for each client while its presence shows at the site.
"""

import logging
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Presence
from sdflmq_pso.protocol.topics import COORDINATOR, PREFIX, Topics
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

log = logging.getLogger(__name__)

_PLAIN = ("member/+", "timing/+", "inbox/+/+", "aggregator/+/+/+", "control/+")
# A client's last will ends its forwarding. This is for one whose will was missed.
_FORGET_SECONDS = 600.0


class _Seen(NamedTuple):
    at: float
    incarnation: str
    presence: bytes


class Forwarder:
    def __init__(self, site: Address, hub: Address) -> None:
        self._lock = threading.Lock()
        # By federation and name.
        self._clients: dict[tuple[str, str], _Seen] = {}
        self._followed: set[str] = set()
        self._needed, self._closed = threading.Event(), threading.Event()
        self._site = Connection(
            site,
            [f"{PREFIX}/+/{tail}" for tail in _PLAIN],
            on_message=self._from_site,
            on_state=lambda _: None,
            on_error=_complain,
        )
        self._hub = Connection(
            hub,
            [],
            on_message=self._from_hub,
            on_state=self._introduce,
            on_error=_complain,
        )
        self._site.open()
        threading.Thread(target=self._dial_hub, name="sdflmq-forwarder", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._needed.set()
        self._site.close()
        self._hub.close()

    def _dial_hub(self) -> None:
        """A site without such clients has no second connection on its link."""
        self._needed.wait()
        while not self._closed.is_set():
            try:
                self._hub.open()
                return
            except Error as error:
                _complain(error)
                self._closed.wait(10 if isinstance(error, InputError) else 0)

    def _introduce(self, online: bool) -> None:
        """What a client said while the hub was out of reach is lost, and its next word may be seconds off."""
        with self._lock:
            for (federation, name), seen in self._clients.items() if online else ():
                self._hub.publish(Topics(federation).member(name), seen.presence, qos=0)

    def _from_site(self, topic: str, payload: bytes) -> None:
        federation, kind, *levels = topic.removeprefix(f"{PREFIX}/").split("/")
        sender, recipient = levels[-1], levels[-2] if len(levels) > 1 else COORDINATOR
        with self._lock:
            ours = kind == "control" or (federation, sender) in self._clients
            if kind == "member":
                with suppress(InputError):
                    if isinstance(presence := wire.parse(payload), Presence):
                        self._note(Topics(federation), sender, presence, payload)
                        ours = True
            # What came from the hub has a sender that is not ours, so nothing circles.
            if ours and (federation, recipient) not in self._clients:
                self._needed.set()
                self._hub.publish(topic, payload, qos=0)

    def _from_hub(self, topic: str, payload: bytes) -> None:
        federation, kind, *levels = topic.removeprefix(f"{PREFIX}/").split("/")
        # The hub returns what was sent up for a neighbour that had not shown itself yet.
        if kind in ("role", "trainer") or (federation, levels[-1]) not in self._clients:
            self._site.publish(topic, payload, qos=0)

    def _note(self, topics: Topics, name: str, presence: Presence, payload: bytes) -> None:
        key, now = (topics.federation, name), time.monotonic()
        if presence.state == "here":
            known = key in self._clients
            self._clients[key] = _Seen(now, presence.incarnation, payload)
            if known:
                return
        # The will of an earlier process may come after its successor's first word.
        elif key in self._clients and self._clients[key].incarnation == presence.incarnation:
            del self._clients[key]
        self._clients = {key: seen for key, seen in self._clients.items() if now - seen.at < _FORGET_SECONDS}
        wanted = set()
        for federation, client in self._clients:
            topics = Topics(federation)
            # The bridge brings the coordinator's status.
            wanted |= set(topics.of_client(client)) - {topics.coordinator}
        for topic in wanted - self._followed:
            self._hub.subscribe(topic)
        for topic in self._followed - wanted:
            self._hub.unsubscribe(topic)
        self._followed = wanted


def _complain(error: Error) -> None:
    log.warning("cannot forward for clients without a site: %s", error)
