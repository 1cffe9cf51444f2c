"""A connection that outlives its sockets: after a break it goes on at whichever broker answers."""

import logging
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
from sdflmq_pso.transport.address import Address, Node
from sdflmq_pso.transport.credentials import Credentials
from sdflmq_pso.transport.failures import (
    DoubtfulError,
    DroppedError,
    NotSpokenError,
    UnreachableError,
    suspicion,
)
from sdflmq_pso.transport.link import Link, Session
from sdflmq_pso.transport.throttle import Throttle

log = logging.getLogger(__name__)

# Processes may start in any order, the broker too.
CONNECT_SECONDS = 20.0
# The protocol's own heartbeats find the dead. This only has to find a link that broke without a word.
SILENCE_SECONDS = 20
# What the broker is told. AWS IoT Core allows no less.
KEEPALIVE_SECONDS = 30
# With another broker to turn to, a silent one is given up sooner.
FAILOVER_SECONDS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# A link that ends sooner than this after it came up is a failed try, so the pauses keep growing.
_STEADY_SECONDS = 0.5
# A reset can look like a refusal. So many in a row are taken for one.
_STRIKES = 3


class Connection:
    """The callbacks run on the connection's threads, and must not raise.

    `echoes` are topics that this party may both write and read. The first link to a broker counts as up only
    once an empty message has come back on each. `optional` are subscriptions whose refusal is no error.
    `versions` are tried in order: MQTT 5 has error codes, and 3.1.1 connects in fewer round trips.
    """

    def __init__(
        self,
        address: Address,
        subscriptions: Sequence[str],
        *,
        on_message: Callable[[str, bytes], None],
        on_state: Callable[[bool], None],
        on_error: Callable[[Error], None],
        will: tuple[str, bytes, bool] | None = None,
        echoes: Sequence[str] = (),
        optional: Sequence[str] = (),
        versions: Sequence[MQTTProtocolVersion] = (MQTTv5, MQTTv311),
    ) -> None:
        self._address, self._on_state, self._versions = address, on_state, versions
        several = len(address.nodes) > 1
        self._patience = FAILOVER_SECONDS if several else CONNECT_SECONDS
        self._session = Session(
            client_id=self._new_id(),
            credentials=Credentials.load(address),
            keepalive=FAILOVER_SECONDS if several else KEEPALIVE_SECONDS,
            silence=FAILOVER_SECONDS if several else SILENCE_SECONDS,
            throttle=Throttle(address.publish_rate) if address.publish_rate else None,
            clustered=several,
            echoes=echoes,
            will=will,
            on_message=on_message,
            on_error=on_error,
            on_end=self._lost,
        )
        self._required, self._optional = list(subscriptions), list(optional)
        # Each party has its own order, so the load spreads, and so does that of a lost node. The user's
        # seed must not decide it: clients with one seed would all choose alike.
        self._random = random.SystemRandom()
        self._nodes = self._random.sample(address.nodes, len(address.nodes))
        # The version of the last link that came up at a node, and the refusals there since.
        self._proven: dict[Node, MQTTProtocolVersion] = {}
        self._refusals: Counter[Node] = Counter()
        self._knocked: set[Node] = set()
        self._ever_up = False
        self._link: Link | None = None
        self._up_since, self._pause = 0.0, _FIRST_PAUSE
        self._closed = threading.Event()
        # Keeps the calls of `on_state` in the order of the changes.
        self._changing = threading.RLock()
        # Guards the filters. No callback runs under it.
        self._filters = threading.Lock()

    @property
    def node(self) -> Node | None:
        """The broker in use."""
        link = self._link
        return link.node if link else None

    @property
    def packet_limit(self) -> int | None:
        """The bytes of the largest packet, as far as the broker in use has said."""
        link = self._link
        return link.limit if link else None

    def open(self) -> None:
        deadline, pause = time.monotonic() + CONNECT_SECONDS, _FIRST_PAUSE
        while isinstance(found := self._find(), UnreachableError):
            late = time.monotonic() > deadline
            self._check_topics(found, late)
            if late:
                raise RunError(f"no broker at {self._address} after {CONNECT_SECONDS:g} s: {found}")
            pause = self._rest(min(pause, 0.5))
        if isinstance(found, Error):
            raise found
        self._adopt(found)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, qos: int = 1) -> None:
        """It never waits. Nothing is queued while the link is down: the protocol repeats whatever matters."""
        if link := self._link:
            link.publish(topic, payload, retain=retain, qos=qos)

    def subscribe(self, topic: str) -> None:
        """On this link and every later one. It never waits, and precedes what is published after it."""
        with self._filters:
            if topic not in self._required + self._optional:
                self._required.append(topic)
            self._follow()

    def unsubscribe(self, topic: str) -> None:
        with self._filters:
            self._required = [other for other in self._required if other != topic]
            self._optional = [other for other in self._optional if other != topic]
            self._follow()

    def close(self) -> None:
        """Leave without the last will, once the last message is out."""
        self._closed.set()
        link, self._link = self._link, None
        if link:
            link.close()

    def _follow(self) -> None:
        if link := self._link:
            link.follow(self._required, self._optional)

    def _find(self) -> Link | Error:
        """Try each broker once. Of several errors, a refusal says more than a silence."""
        errors: list[Error] = []
        for node in self._nodes:
            try:
                link = self._open_link(node)
            except Error as error:
                errors.append(error)
                self._note_failure(node, error)
            else:
                self._proven[node], self._refusals[node], self._ever_up = link.version, 0, True
                return link
        return next((error for error in errors if isinstance(error, InputError)), errors[0])

    def _note_failure(self, node: Node, error: Error) -> None:
        self._refusals[node] = (
            self._refusals[node] + 1 if isinstance(error, NotSpokenError | DroppedError) else 0
        )
        if self._refusals[node] < _STRIKES:
            return
        # Another kind of broker may have taken the address.
        self._proven.pop(node, None)
        self._knocked.discard(node)
        # AWS IoT Core and RabbitMQ refuse a subscription by ending the connection.
        if self._optional and isinstance(error, DroppedError) and not self._ever_up:
            log.debug("going on without %s", self._optional)
            with self._filters:
                self._optional, self._refusals[node] = [], 0

    def _open_link(self, node: Node) -> Link:
        if version := self._proven.get(node):
            return self._open_as(node, version, proven=True)
        first, second = self._versions
        try:
            if first == MQTTv5 and not (self._session.credentials.username or node in self._knocked):
                # amqtt reads a full CONNECT of MQTT 5 as 3.1.1, and waits for more. It refuses a bare one.
                self._knock(node, first)
                self._knocked.add(node)
            return self._open_as(node, first)
        except NotSpokenError:
            return self._open_as(node, second)

    def _open_as(self, node: Node, version: MQTTProtocolVersion, *, proven: bool = False) -> Link:
        link = Link(self._session, node, version)
        link.open(self._patience, self._required.copy(), self._optional.copy(), proven=proven)
        return link

    def _knock(self, node: Node, version: MQTTProtocolVersion) -> None:
        """Connect with no will and no subscription, and leave."""
        link = Link(replace(self._session, client_id=self._new_id(), echoes=(), will=None), node, version)
        link.open(self._patience)
        link.close()

    def _check_topics(self, error: Error, late: bool) -> None:
        """A broker of MQTT 3.1.1 objects by hanging up. If it takes a bare connection, it is not absent."""
        node, refusals = max(self._refusals.items(), key=lambda item: item[1])
        will = self._session.will
        why = suspicion([*(will[:1] if will else ()), *self._required])
        if refusals < _STRIKES or not (late or (why and refusals >= 2 * _STRIKES)):
            return
        try:
            self._knock(node, MQTTv311)
        except Error:
            return
        why = why or f"it must offer retained messages, last wills and QoS 1 ({error})"
        raise DoubtfulError(f"the broker at {node} takes a bare connection, but ends this party's: {why}")

    def _adopt(self, link: Link) -> None:
        with self._changing:
            with self._filters:
                self._link, self._up_since = link, time.monotonic()
                self._follow()
            if self._closed.is_set():
                self.close()
                return
            self._on_state(True)
            if link.ended.is_set():
                self._lost(link)

    def _lost(self, link: Link) -> None:
        if link is not self._link:
            return
        with self._changing:
            if link is not self._link or self._closed.is_set():
                return
            self._link = None
            if time.monotonic() - self._up_since > _STEADY_SECONDS:
                self._pause = _FIRST_PAUSE
            elif self._address.client_id and not link.cause:
                link.cause = f"another party may be using the client id {self._address.client_id!r}"
            if link.cause:
                log.warning("the link to %s ended: %s", link.node, link.cause)
            self._on_state(False)
        self._nodes.sort(key=link.node.__eq__)
        threading.Thread(target=self._restore, name="sdflmq-reconnect", daemon=True).start()

    def _restore(self) -> None:
        """The state machine decides how long to wait. Only a broker's outright refusal ends it sooner."""
        told = ""
        while True:
            self._pause = self._rest(self._pause)
            if self._closed.is_set():
                return
            found = self._find()
            if isinstance(found, Link):
                log.info("connected to %s again", found.node)
                self._adopt(found)
                return
            if isinstance(found, DoubtfulError):
                if told != str(found):
                    log.warning("%s", told := str(found))
            elif isinstance(found, InputError):
                self._session.on_error(found)
                return

    def _rest(self, pause: float) -> float:
        """Wait about `pause`, unlike all others who lost the same broker, and return the next pause."""
        self._closed.wait(pause * self._random.uniform(0.5, 1))
        return min(2 * pause, _LONGEST_PAUSE)

    def _new_id(self) -> str:
        """Two connections with one id would evict each other for ever, so no id is made from a name."""
        return self._address.client_id or f"sdflmq{secrets.token_hex(8)}"
