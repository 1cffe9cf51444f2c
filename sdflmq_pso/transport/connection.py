"""A connection that outlives its sockets: after a break it goes on at whichever broker answers."""

import logging
import random
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from paho.mqtt.enums import MQTTProtocolVersion

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.transport.address import Address, Node
from sdflmq_pso.transport.credentials import Credentials
from sdflmq_pso.transport.link import DoubtfulError, Link, NotSpokenError, Session, UnreachableError

log = logging.getLogger(__name__)

# Processes may start in any order, the broker too.
CONNECT_SECONDS = 20.0
# The protocol's own heartbeats find the dead. This only has to find a link that broke without a word.
KEEPALIVE_SECONDS = 30
# With another broker to turn to, a silent one is given up sooner.
FAILOVER_SECONDS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0


class Connection:
    """The callbacks run on the connection's threads, and must not raise.

    `echoes` are topics that this party may both write and read. A link counts as up only once an empty
    message has come back on each. `optional` are subscriptions whose refusal is no error.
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
    ) -> None:
        self._address, self._on_state = address, on_state
        several = len(address.nodes) > 1
        self._patience = FAILOVER_SECONDS if several else CONNECT_SECONDS
        self._session = Session(
            client_id=address.client_id or _new_id(),
            credentials=Credentials.load(address),
            keepalive=FAILOVER_SECONDS if several else KEEPALIVE_SECONDS,
            subscriptions=[*subscriptions, *optional],
            optional=optional,
            clustered=several,
            echoes=echoes,
            will=will,
            on_message=on_message,
            on_error=on_error,
            on_end=self._lost,
        )
        # Each party has its own order, so the load spreads, and so does that of a lost node. The user's
        # seed must not decide it: clients with one seed would all choose alike.
        self._random = random.SystemRandom()
        self._nodes = self._random.sample(address.nodes, len(address.nodes))
        # MQTT 5 comes first, for its error codes.
        self._versions = [MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311]
        self._link: Link | None = None
        self._closed = threading.Event()
        # Keeps the calls of `on_state` in the order of the changes.
        self._changing = threading.RLock()

    @property
    def node(self) -> Node | None:
        """The broker in use."""
        link = self._link
        return link.node if link else None

    def open(self) -> None:
        deadline, pause = time.monotonic() + CONNECT_SECONDS, _FIRST_PAUSE
        while isinstance(found := self._find(), UnreachableError) and time.monotonic() < deadline:
            pause = self._rest(min(pause, 0.5))
        if isinstance(found, UnreachableError):
            raise RunError(f"no broker at {self._address} after {CONNECT_SECONDS:g} s: {found}")
        if isinstance(found, Error):
            raise found
        self._adopt(found)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, qos: int = 1) -> None:
        # Nothing is queued while the link is down. The protocol repeats whatever matters.
        if link := self._link:
            link.publish(topic, payload, retain=retain, qos=qos)

    def subscribe(self, topic: str) -> None:
        """From now on, and on every later link. It does not wait for the broker's answer."""
        if topic not in self._session.subscriptions:
            self._session.subscriptions.append(topic)
            if link := self._link:
                link.subscribe(topic)

    def unsubscribe(self, topic: str) -> None:
        if topic in self._session.subscriptions:
            self._session.subscriptions.remove(topic)
            if link := self._link:
                link.unsubscribe(topic)

    def close(self) -> None:
        """Leave without the last will, once the last message is out."""
        self._closed.set()
        link, self._link = self._link, None
        if link:
            link.close()

    def _find(self) -> Link | Error:
        """Try each broker once. Of several errors, a refusal says more than a silence."""
        errors: list[Error] = []
        for node in self._nodes:
            try:
                return self._open_link(node)
            except Error as error:
                errors.append(error)
        return next((error for error in errors if isinstance(error, InputError)), errors[0])

    def _open_link(self, node: Node) -> Link:
        link = Link(self._session, node, self._versions[0])
        try:
            if link.version == MQTTProtocolVersion.MQTTv5 and not self._session.credentials.username:
                self._knock(node)
            link.open(self._patience)
        except NotSpokenError:
            link = Link(self._session, node, self._versions[1])
            link.open(self._patience)
            self._versions.reverse()
        return link

    def _knock(self, node: Node) -> None:
        """amqtt reads a full CONNECT of MQTT 5 as 3.1.1, and waits for more. It refuses a bare one."""
        bare = replace(self._session, client_id=_new_id(), subscriptions=[], echoes=(), will=None)
        link = Link(bare, node, MQTTProtocolVersion.MQTTv5)
        link.open(self._patience)
        link.close()

    def _adopt(self, link: Link) -> None:
        with self._changing:
            self._link = link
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
            if link.cause:
                log.warning("the link to %s ended: %s", link.node, link.cause)
            self._on_state(False)
        self._nodes.sort(key=link.node.__eq__)
        threading.Thread(target=self._restore, name="sdflmq-reconnect", daemon=True).start()

    def _restore(self) -> None:
        """The state machine decides how long to wait. Only a broker's outright refusal ends it sooner."""
        pause, told = _FIRST_PAUSE, ""
        while (pause := self._rest(pause)) and not self._closed.is_set():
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


def _new_id() -> str:
    """Two connections with one id would evict each other for ever, so no id is made from a name."""
    return f"sdflmq{secrets.token_hex(8)}"
