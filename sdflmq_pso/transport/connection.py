"""A connection that outlives its sockets: after a break it goes on at whichever broker answers."""

import logging
import math
import random
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from paho.mqtt.client import MQTTv5, MQTTv311
from paho.mqtt.enums import MQTTProtocolVersion

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.transport import failures
from sdflmq_pso.transport.address import Address, Node
from sdflmq_pso.transport.credentials import Credentials
from sdflmq_pso.transport.dial import dial
from sdflmq_pso.transport.failures import DoubtfulError, DroppedError, NotSpokenError, UnreachableError
from sdflmq_pso.transport.link import Link, LinkSettings
from sdflmq_pso.transport.pump import Pace, Pump
from sdflmq_pso.transport.quota import WINDOW_SECONDS, Throttle
from sdflmq_pso.transport.session import Session

log = logging.getLogger(__name__)

# Processes may start in any order, the broker too. After the shorter time, a party says that it waits.
CONNECT_SECONDS, _TELL_SECONDS = 20.0, 2.0
# A link in use is given up after this silence, and sooner with another broker to turn to.
SILENCE_SECONDS, FAILOVER_SECONDS = 20, 10
# A ping over TLS costs up to 270 bytes on the wire, so an idle client stays under 5 MB a month.
KEEPALIVE_SECONDS = 180
# AWS IoT Core allows no less.
SHORTEST_KEEPALIVE = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# A link may be paid by the byte, so in a long outage the pause is this share of it, up to these seconds.
_OUTAGE_SHARE, _OUTAGE_PAUSE = 0.02, 120.0
# A reset can look like a refusal. So many in a row are taken for one.
_STRIKES = 3


def outage_pause(outage: float) -> float:
    """The least to wait before the next attempt, once a broker has been away for `outage` seconds."""
    return min(_OUTAGE_PAUSE, _OUTAGE_SHARE * outage)


class Connection:
    """The callbacks run on the connection's threads, and must not raise.

    `echoes` are topics that this party may both write and read. The first link to a broker counts as up only
    once an empty message has come back on each. `optional` are subscriptions whose refusal is no error.
    With a `session`, messages go to that and not to `on_message`.
    """

    def __init__(
        self,
        address: Address,
        subscriptions: Sequence[str],
        *,
        on_message: Callable[[str, bytes], None] = lambda *_: None,
        on_state: Callable[[bool], None] = lambda _: None,
        on_error: Callable[[Error], None] = lambda _: None,
        will: tuple[str, bytes, bool] | None = None,
        echoes: Sequence[str] = (),
        optional: Sequence[str] = (),
        session: Session | None = None,
    ) -> None:
        if session:
            address = replace(address, client_id=address.client_id or session.client_id)
        self._address, self._on_state = address, on_state
        # MQTT 5 comes first for its error codes and stated limits.
        self._versions = (MQTTv5, MQTTv311)
        several, rates = len(address.nodes) > 1, (address.publish_rate, address.byte_rate)
        self._patience = FAILOVER_SECONDS if several else CONNECT_SECONDS
        try:
            credentials = Credentials.load(address)
        except InputError as error:
            address.worded(error)
            raise
        self._settings = LinkSettings(
            credentials=credentials,
            keepalive=KEEPALIVE_SECONDS,
            pace=Pace(
                FAILOVER_SECONDS if several else SILENCE_SECONDS,
                Throttle(*rates) if any(rates) else None,
                hosted=bool(address.tls or address.client_id or any(rates)),
            ),
            clustered=several,
            echoes=echoes,
            will=will,
            on_message=on_message,
            on_error=on_error,
            on_end=self._lost,
            session=session,
        )
        # Links share this dict, so it is replaced and never changed.
        self._filters = dict.fromkeys(optional, False) | dict.fromkeys(subscriptions, True)
        # Each party has its own order, so the load spreads, and so does that of a lost node. The user's
        # seed must not decide it: clients with one seed would all choose alike.
        self._random = random.SystemRandom()
        self._nodes = self._random.sample(address.nodes, len(address.nodes))
        # The version of the last link that came up at a node, and the refusals there since.
        self._proven: dict[Node, MQTTProtocolVersion] = {}
        self._refusals: Counter[Node] = Counter()
        # The given id, or that of the first link that came up. A redial then takes over its own session.
        self._client_id = address.client_id
        self._ever_up = False
        self._link: Link | None = None
        self._dialled, self._last_quiet = -math.inf, 0.0
        self._closed = threading.Event()
        # Keeps the calls of `on_state` in the order of the changes.
        self._changing = threading.RLock()
        # Guards the filters. No callback runs under it.
        self._following = threading.Lock()

    def open(self) -> None:
        began, pause, told = time.monotonic(), _FIRST_PAUSE, False
        while isinstance(found := self._find(), UnreachableError):
            if (waited := time.monotonic() - began) > CONNECT_SECONDS:
                raise self._why_absent(found)
            if waited > _TELL_SECONDS and not told:
                log.warning("still waiting for a broker at %s: %s", self._address, found)
                told = True
            pause = self._rest(min(pause, 0.5))
        if isinstance(found, Error):
            raise found
        self._adopt(found)

    def open_in_background(self) -> None:
        """Try until the connection is closed. A broker's outright refusal goes to `on_error`."""
        threading.Thread(target=self._keep_trying, name="sdflmq-reconnect", daemon=True).start()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, qos: int = 1) -> None:
        """It never waits. Nothing is queued while the link is down: the protocol repeats whatever matters."""
        if link := self._link:
            link.publish(topic, payload, retain=retain, qos=qos)

    def deliver(self, messages: Sequence[tuple[str, bytes]]) -> bool:
        """Publish at QoS 1, and wait for the broker to confirm. False if the link is down or breaks."""
        link = self._link
        return link is not None and link.deliver(messages)

    @property
    def unmatched(self) -> int:
        """How many messages the broker has dropped for want of a subscriber. Only MQTT 5 may tell."""
        return self._settings.unmatched

    def subscribe(self, topic: str) -> None:
        """On this link and every later one. It never waits, and precedes what is published after it."""
        with self._following:
            self._follow({topic: True} | self._filters)

    def unsubscribe(self, topic: str) -> None:
        with self._following:
            self._follow({other: needed for other, needed in self._filters.items() if other != topic})

    def close(self) -> None:
        """Leave without the last will, once the last message is out."""
        self._closed.set()
        link, self._link = self._link, None
        if link:
            link.close()
        if self._address.client_id:
            self._await_turn()  # The next connection with this id may follow at once.

    def _follow(self, filters: dict[str, bool]) -> None:
        self._filters = filters
        if link := self._link:
            link.follow(filters)

    def _await_turn(self) -> None:
        """AWS IoT Core takes one CONNECT a second for a client id."""
        time.sleep(max(0, self._dialled + WINDOW_SECONDS - time.monotonic()))

    def _find(self) -> Link | Error:
        """Try each broker once. Of several errors, a refusal says more than a silence."""
        errors: list[Error] = []
        for node in self._nodes:
            for version in [self._proven[node]] if node in self._proven else self._versions:
                try:
                    return self._open_link(node, version)
                except Error as caught:
                    error = self._address.worded(caught)
                if not isinstance(error, NotSpokenError):
                    break
            errors.append(error)
            self._note_failure(node, error)
        return next((error for error in errors if isinstance(error, InputError)), errors[0])

    def _open_link(self, node: Node, version: MQTTProtocolVersion) -> Link:
        if self._client_id:
            self._await_turn()
        # Two connections with one id would evict each other for ever, so no id is made from a name.
        client_id = self._client_id or f"sdflmq{secrets.token_hex(8)}"
        stream = dial(node, self._settings.credentials.tls, self._patience)
        self._dialled = time.monotonic()
        try:
            pump = Pump(stream, client_id, version, self._settings.pace, self._settings.session)
            link = Link(self._settings, node, pump)
        except OSError as error:
            raise failures.from_system(error) from error
        link.open(self._patience, self._filters, proven=node in self._proven)
        self._proven[node], self._refusals[node], self._client_id, self._ever_up = version, 0, client_id, True
        return link

    def _note_failure(self, node: Node, error: Error) -> None:
        refused = isinstance(error, NotSpokenError | DroppedError)
        self._refusals[node] = self._refusals[node] + 1 if refused else 0
        if self._refusals[node] < _STRIKES:
            return
        # Another kind of broker may have taken the address.
        self._proven.pop(node, None)
        # AWS IoT Core and RabbitMQ refuse a subscription by ending the connection.
        if isinstance(error, DroppedError) and not self._ever_up:
            with self._following:
                self._follow({topic: True for topic, needed in self._filters.items() if needed})

    def _why_absent(self, error: Error) -> Error:
        """A broker of MQTT 3.1.1 objects to a topic by hanging up."""
        will = self._settings.will
        why = failures.suspect("", [*(will[:1] if will else ()), *self._filters])
        if why and isinstance(error, NotSpokenError | DroppedError):
            return DoubtfulError(f"cannot connect to {self._address}: {error}{why}")
        return RunError(f"no broker at {self._address} after {CONNECT_SECONDS:g} s: {error}")

    def _adopt(self, link: Link) -> None:
        with self._changing:
            with self._following:
                self._link = link
                link.follow(self._filters)
            if self._closed.is_set():
                self.close()
                return
            self._on_state(True)
            link.release()
            if link.ended.is_set():
                self._lost(link)

    def _lost(self, link: Link) -> None:
        if link is not self._link:
            return
        with self._changing:
            if link is not self._link or self._closed.is_set():
                return
            self._link = None
            brief = time.monotonic() - self._dialled < 2 * WINDOW_SECONDS
            if brief and self._address.client_id and not link.cause:
                link.cause = f"another party may be using the client id {self._address.client_id!r}"
            if link.cause:
                log.warning("the link to %s ended: %s", link.node, link.cause)
            self._fit_keepalive(link)
            self._on_state(False)
        self._nodes.sort(key=link.node.__eq__)
        self.open_in_background()

    def _fit_keepalive(self, link: Link) -> None:
        """Two links in a row that end after the same long quiet have met a proxy's or router's timeout."""
        if link.quiet > SHORTEST_KEEPALIVE and math.isclose(link.quiet, self._last_quiet, rel_tol=0.03):
            self._settings.keepalive = seconds = max(SHORTEST_KEEPALIVE, int(link.quiet / 2))
            log.warning("something on the way to %s ends idle links; pinging every %d s", link.node, seconds)
        self._last_quiet = link.quiet

    def _keep_trying(self) -> None:
        told, pause, began = "", _FIRST_PAUSE, time.monotonic()
        while True:
            pause = self._rest(max(pause, outage_pause(time.monotonic() - began)))
            if self._closed.is_set():
                return
            if isinstance(found := self._find(), Link):
                log.info("the link to %s is up", found.node)
                self._adopt(found)
                return
            if isinstance(found, InputError) and told != str(found):
                told = str(found)
                if isinstance(found, DoubtfulError):
                    log.warning("%s", told)
                else:
                    self._settings.on_error(found)

    def _rest(self, pause: float) -> float:
        """Wait about `pause`, with jitter for all who lost the same broker, and return the next pause."""
        self._closed.wait(pause * self._random.uniform(0.5, 1))
        return min(2 * pause, _LONGEST_PAUSE)
