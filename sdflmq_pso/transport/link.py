"""One socket to one broker, from CONNECT to its end. `Connection` replaces a link that breaks."""

import logging
import queue
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.messages import MIN_CHUNK_BYTES
from sdflmq_pso.protocol.wire import MAX_MESSAGE_BYTES
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.credentials import Credentials

log = logging.getLogger(__name__)

# Several brokers disconnect a client that has more messages unacknowledged.
MAX_IN_FLIGHT = 10
# A packet holds the topic too, and two long names make a long one.
TOPIC_BYTES = 800
MAX_PACKET_BYTES = MAX_MESSAGE_BYTES + TOPIC_BYTES
ECHO_SECONDS = 10.0
_PUBLISH_HEADER_BYTES = 10
_FAREWELL_SECONDS = 2.0


class UnreachableError(RunError):
    """Another try may succeed."""


class NotSpokenError(UnreachableError):
    """The broker took the socket but not the CONNECT. It may speak another version of MQTT."""


class DoubtfulError(InputError):
    """At the start, a setting is wrong. After a link has worked, a proxy or a sick broker is likelier."""


@dataclass(frozen=True)
class Session:
    """What all links of a connection have in common."""

    client_id: str
    credentials: Credentials
    keepalive: int
    subscriptions: list[str]
    optional: Sequence[str]
    clustered: bool
    echoes: Sequence[str]
    will: tuple[str, bytes, bool] | None
    on_message: Callable[[str, bytes], None]
    on_error: Callable[[Error], None]
    on_end: Callable[["Link"], None]


class _Client(paho.Client):
    on_end: Callable[[bool], None] | None = None

    def unacknowledged(self, number: int | None = None) -> paho.MQTTMessage | None:
        """The message with this number, or else the oldest. A broker says no more of one that it refuses."""
        with self._out_message_mutex:
            return self._out_messages.get(number or next(iter(self._out_messages), 0))

    def loop_forever(self, timeout: float = 1.0, retry_first_connection: bool = False) -> MQTTErrorCode:
        # A packet that paho cannot read would end its thread in silence, with is_connected() still true.
        try:
            code = super().loop_forever(timeout, retry_first_connection)
        except Exception:
            log.debug("paho failed", exc_info=True)
            code = MQTTErrorCode.MQTT_ERR_PROTOCOL
        on_end = self.on_end
        if sock := self.socket():
            sock.close()
        # paho closes its wake-up sockets only when it is freed, so no cycle may keep it alive.
        self.on_end = self.on_connect = self.on_subscribe = self.on_disconnect = None
        self.on_publish = self.on_message = self.on_log = None
        if on_end:
            on_end(code == MQTTErrorCode.MQTT_ERR_PROTOCOL)
        return code


class Link:
    def __init__(self, session: Session, node: Node, version: MQTTProtocolVersion) -> None:
        self.node, self.version = node, version
        self.ended = threading.Event()
        # Why it ended, where that is known.
        self.cause = ""
        self._session = session
        self._steps: queue.SimpleQueue[Error | None] = queue.SimpleQueue()
        self._accepted = self._open = False
        self._unheard = set(session.echoes)
        self._limit = MAX_PACKET_BYTES
        # NATS, which speaks 3.1.1, stores QoS 1 on nodes of its own choice, so the loss of one silences or
        # disconnects the clients of all. Sessions are clean, so QoS 1 would deliver nothing again anyway.
        self._qos = 0 if session.clustered and version == paho.MQTTv311 else 1
        self._last: paho.MQTTMessageInfo | None = None
        self._client = _Client(
            CallbackAPIVersion.VERSION2, session.client_id, protocol=version, reconnect_on_failure=False
        )

    def open(self, patience: float) -> None:
        """Connect, subscribe, and see that messages pass. Each step may take `patience` seconds."""
        self._connect(patience)
        try:
            if not self._await(patience):
                raise NotSpokenError("it does not answer as an MQTT broker")
            if self._session.subscriptions and not self._await(patience):
                raise UnreachableError("it does not confirm subscriptions")
            self._echo()
        except BaseException:
            self.close()
            raise
        self._open = True

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, qos: int = 1) -> None:
        size = len(payload) + len(topic.encode()) + _PUBLISH_HEADER_BYTES
        if size <= self._limit:
            self._last = self._client.publish(topic, payload, min(qos, self._qos), retain)
        elif qos:  # At QoS 0 the sender expects losses.
            self._refuse(topic, size, f"the limit of {self._limit:,}")

    def subscribe(self, topic: str) -> None:
        self._client.subscribe(topic, self._qos)

    def unsubscribe(self, topic: str) -> None:
        self._client.unsubscribe(topic)

    def close(self) -> None:
        """Leave without the last will, once the last message is out."""
        deadline = time.monotonic() + _FAREWELL_SECONDS
        with suppress(RuntimeError, ValueError):
            while self._open and self._last and not (self._last.is_published() or self.ended.is_set()):
                self._last.wait_for_publish(0.1)
                if time.monotonic() > deadline:
                    break
        self._client.disconnect()
        # Behind a dead link, the DISCONNECT would wait for ever.
        if not self.ended.wait(_FAREWELL_SECONDS) and isinstance(
            sock := self._client.socket(), socket.socket
        ):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def _connect(self, patience: float) -> None:
        client, session, node = self._client, self._session, self.node
        client.max_inflight_messages, client.connect_timeout = MAX_IN_FLIGHT, patience
        if session.will:
            client.will_set(session.will[0], session.will[1], qos=1, retain=session.will[2])
        if session.credentials.username:
            client.username_pw_set(session.credentials.username, session.credentials.password)
        if session.credentials.tls:
            client.tls_set_context(session.credentials.tls)
        properties = None
        if self.version == paho.MQTTv5 and session.subscriptions:
            # The broker then keeps a longer message from us, which paho would read whole.
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.MaximumPacketSize = MAX_PACKET_BYTES
        # Nagle's algorithm would add 40 ms to every exchange.
        client.on_socket_open = lambda _, __, sock: _no_delay(sock)
        try:
            client.connect(node.host, node.port, session.keepalive, properties=properties)
        except ssl.SSLCertVerificationError as error:
            why = error.verify_message.rstrip(".")
            raise DoubtfulError(
                f"cannot trust the broker at {node}: {why}; check the host name, the clock, "
                "and the CA in --credentials or SDFLMQ_CA_FILE"
            ) from error
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError) as error:
            raise UnreachableError(self._hung_up()) from error
        except ssl.SSLError as error:
            raise self._tls_failure(error.reason or "") from error
        except OSError as error:
            raise UnreachableError(error.strerror or str(error)) from error
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_disconnect, client.on_publish = self._disconnected, self._published
        client.on_message, client.on_log, client.on_end = self._received, self._logged, self._finished
        client.loop_start()

    def _await(self, seconds: float) -> bool:
        try:
            error = self._steps.get(timeout=seconds)
        except queue.Empty:
            return False
        if error:
            raise error
        return True

    def _echo(self) -> None:
        """Mosquitto grants a subscription that its ACL denies, and MQTT 3.1.1 hides a denied publish."""
        tries = 5
        for _ in range(tries if self._session.echoes else 0):
            for topic in sorted(self._unheard.copy()):
                self.publish(topic, b"")
            if self._await(ECHO_SECONDS / tries):
                return
        if unheard := self._unheard.copy():
            raise DoubtfulError(
                f"the broker at {self.node} passes nothing on {min(unheard)}: "
                f"its ACL must let {self._who} both write and read there"
            )

    @property
    def _who(self) -> str:
        username = self._session.credentials.username
        return f"user {username!r}" if username else "this identity"

    def _hung_up(self) -> str:
        hint = "it may have no TLS, or refuse this certificate" if self.node.tls else "it may need mqtts://"
        return f"it closes the connection; {hint}"

    def _tls_failure(self, reason: str) -> DoubtfulError:
        words = reason.rpartition("ALERT_")[2].replace("_", " ").lower()
        if "certificate" in words or words == "unknown ca":
            return DoubtfulError(f"the broker at {self.node} does not accept this client: {words}")
        return DoubtfulError(f"TLS with the broker at {self.node} failed: {words}; it may have no TLS there")

    def _fail(self, error: Error) -> None:
        (self._session.on_error if self._open else self._steps.put)(error)

    def _refuse(self, topic: str, size: int, limit: str) -> None:
        self._fail(RunError(f"a message of {size:,} bytes on {topic} is over {limit} at {self.node}"))

    def _logged(self, _: Any, __: Any, level: int, text: str) -> None:
        # In TLS 1.3 a client's certificate is refused after the handshake, and paho only logs that.
        if level == paho.MQTT_LOG_ERR and (alert := re.search(r"\w+_ALERT_\w+", text)):
            self._fail(self._tls_failure(alert[0]))

    def _connected(self, client: paho.Client, _: Any, __: Any, code: ReasonCode, properties: Any) -> None:
        client.on_log = None
        if not code.is_failure:
            self._accepted = True
            self._limit = min(self._limit, getattr(properties, "MaximumPacketSize", self._limit))
            self._steps.put(None)
            if topics := self._session.subscriptions:
                client.subscribe([(topic, self._qos) for topic in topics])
        elif code in ("Bad user name or password", "Not authorized", "Banned"):
            if self._session.credentials.username:
                hint = f"the password of {self._who} is wrong, or the user is unknown or revoked"
            else:
                hint = "give --credentials, or SDFLMQ_USERNAME and SDFLMQ_PASSWORD"
            self._fail(InputError(f"the broker at {self.node} refused the connection ({code}): {hint}"))
        else:
            self._fail(NotSpokenError(f"it refuses the connection: {code}"))

    def _subscribed(self, _: Any, __: Any, ___: int, codes: list[ReasonCode], ____: Any) -> None:
        for topic, code in zip(self._session.subscriptions, codes, strict=False):
            if code.is_failure and topic not in self._session.optional:
                kind = InputError if code == "Not authorized" else DoubtfulError
                self._fail(kind(f"the broker at {self.node} does not let {self._who} read {topic} ({code})"))
                return
        self._steps.put(None)

    def _received(self, _: Any, __: Any, message: paho.MQTTMessage) -> None:
        topic = message.topic
        # amqtt sends a newcomer the retained messages of everyone's subscriptions.
        if message.retain and not any(paho.topic_matches_sub(s, topic) for s in self._session.subscriptions):
            return
        if message.payload or topic not in self._session.echoes:
            self._session.on_message(topic, bytes(message.payload))
        elif topic in self._unheard:
            self._unheard.remove(topic)
            if not self._unheard:
                self._steps.put(None)

    def _published(self, _: Any, __: Any, number: int, code: ReasonCode, ___: Any) -> None:
        if code.is_failure:
            self._check_denial(code, number)

    def _check_denial(self, code: ReasonCode, number: int | None = None) -> None:
        if code == "Not authorized" and (message := self._client.unacknowledged(number)):
            denial = f"the broker at {self.node} does not let {self._who} publish on {message.topic}"
            self._fail(InputError(f"{denial}: check the name and the federation against its ACL"))

    def _disconnected(self, _: Any, __: Any, flags: paho.DisconnectFlags, code: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server and code.is_failure:
            self.cause = str(code)
            self._check_denial(code)

    def _finished(self, unreadable: bool) -> None:
        if unreadable:
            self.cause = "its answer is not MQTT"
            # Past its message_size_limit, Mosquitto acknowledges with a code that MQTT does not allow there.
            if (message := self._client.unacknowledged()) and len(message.payload) > MIN_CHUNK_BYTES:
                self._refuse(message.topic, len(message.payload), "the message size limit")
        if self._accepted:
            why = self.cause or f"its ACL may not let {self._who} use these topics"
            self._steps.put(UnreachableError(f"it accepts the connection and then ends it; {why}"))
        else:
            self._steps.put(NotSpokenError(self.cause or self._hung_up()))
        self.ended.set()
        self._session.on_end(self)


def _no_delay(sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
