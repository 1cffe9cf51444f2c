"""One socket to one broker, from CONNECT to its end. `Connection` replaces a link that breaks."""

import queue
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.fields import MIN_CHUNK_BYTES
from sdflmq_pso.protocol.wire import MAX_MESSAGE_BYTES
from sdflmq_pso.transport import failures
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.credentials import Credentials
from sdflmq_pso.transport.dial import dial
from sdflmq_pso.transport.failures import DoubtfulError, DroppedError, NotSpokenError, UnreachableError
from sdflmq_pso.transport.packets import Incoming
from sdflmq_pso.transport.pump import Pump
from sdflmq_pso.transport.throttle import Throttle

# A packet holds the topic too, and two long names make a long one.
TOPIC_BYTES = 800
MAX_PACKET_BYTES = MAX_MESSAGE_BYTES + TOPIC_BYTES
ECHO_SECONDS = 10.0
_PUBLISH_HEADER_BYTES = 10
# The limit of AWS IoT Core.
_FILTERS_IN_A_SUBSCRIBE = 8
# An answer is waited for while other bytes keep arriving with no longer gaps, and at most the longer time.
_GAP_SECONDS, _LONGEST_BACKLOG = 2.0, 600.0


@dataclass(frozen=True)
class Session:
    """What all links of a connection have in common."""

    client_id: str
    credentials: Credentials
    # The seconds that the broker is told, and those after which this end gives up a silent link.
    keepalive: int
    silence: float
    throttle: Throttle | None
    clustered: bool
    echoes: Sequence[str]
    will: tuple[str, bytes, bool] | None
    on_message: Callable[[str, bytes], None]
    on_error: Callable[[Error], None]
    on_end: Callable[["Link"], None]


class Link:
    def __init__(self, session: Session, node: Node, version: MQTTProtocolVersion) -> None:
        self.node, self.version = node, version
        self.ended = threading.Event()
        # Why it ended, where that is known.
        self.cause = ""
        # The largest packet that the broker says it takes.
        self.limit = MAX_PACKET_BYTES
        self._session = session
        self._steps: queue.SimpleQueue[Error | None] = queue.SimpleQueue()
        self._accepted = self._open = False
        self._required: tuple[str, ...] = ()
        self._optional: tuple[str, ...] = ()
        # The filters of each SUBSCRIBE without an answer, by its number.
        self._unanswered: dict[int | None, Sequence[str]] = {}
        self._unheard = set(session.echoes)
        self._longest_topic = ""
        # NATS, which speaks 3.1.1, stores QoS 1 on nodes of its own choice, so the loss of one silences or
        # disconnects the clients of all. Sessions are clean, so QoS 1 would deliver nothing again anyway.
        self._qos = 0 if session.clustered and version == paho.MQTTv311 else 1

    def open(
        self,
        patience: float,
        required: Sequence[str] = (),
        optional: Sequence[str] = (),
        *,
        proven: bool = False,
    ) -> None:
        """Connect, subscribe, and see that messages pass. Each step may take `patience` seconds.

        Where a link like this has been `proven`, one round trip does: SUBSCRIBE follows CONNECT at once, and
        there is no echo.
        """
        self._required, self._optional = tuple(required), tuple(optional)
        self._connect(patience)
        try:
            if proven:
                self._pump.call(self._subscribe_all)
            if not self._await(patience):
                raise NotSpokenError("it does not answer as an MQTT broker")
            if not proven:
                self._pump.call(self._subscribe_all)
                self._call_out()
            if (required or optional) and not self._await(patience, lambda: bool(self._unanswered)):
                raise UnreachableError("it does not confirm subscriptions")
            if not proven:
                self._echo()
        except BaseException:
            self.close()
            raise
        self._open = True

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, qos: int = 1) -> None:
        length = len(topic.encode())
        if length > failures.HOSTED_TOPIC_BYTES:
            self._longest_topic = topic
        if (size := len(payload) + length + _PUBLISH_HEADER_BYTES) <= self.limit:
            send = partial(self._pump.post, topic, payload, min(qos, self._qos), retain)
            self._pump.call(send, publishes=True)
        elif qos:  # At QoS 0 the sender expects losses.
            self._refuse(topic, size, f"the limit of {self.limit:,}")

    def follow(self, required: Sequence[str], optional: Sequence[str]) -> None:
        """Subscribe and unsubscribe until these are the link's filters."""
        old, new = {*self._required, *self._optional}, {*required, *optional}
        self._required, self._optional = tuple(required), tuple(optional)
        for topic in new - old:
            self._pump.call(partial(self._subscribe, [topic]))
        for topic in old - new:
            self._pump.call(partial(self._pump.unsubscribe, topic))

    def close(self) -> None:
        """Leave without the last will, once the last message is out."""
        self._pump.leave(patiently=self._open)

    def _connect(self, patience: float) -> None:
        session, node = self._session, self.node
        stream = dial(node, session.credentials.tls, patience)
        try:
            self._pump = pump = Pump(
                stream, session.client_id, self.version, session.silence, session.throttle
            )
        except OSError as error:
            raise failures.from_system(error) from error
        if session.will:
            pump.will_set(session.will[0], session.will[1], qos=1, retain=session.will[2])
        if session.credentials.username:
            pump.username_pw_set(session.credentials.username, session.credentials.password)
        properties = None
        if self.version == paho.MQTTv5 and (self._required or self._optional):
            # The broker then keeps a longer message from us, which paho would read whole.
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.MaximumPacketSize = MAX_PACKET_BYTES
        pump.connect(node.host, node.port, session.keepalive, properties=properties)
        pump.on_connect, pump.on_subscribe = self._connected, self._subscribed
        pump.on_disconnect, pump.on_publish = self._disconnected, self._published
        pump.on_incoming, pump.on_log = self._received, self._logged
        pump.start(self._finished)

    def _subscribe_all(self) -> None:
        for start in range(0, len(self._required), _FILTERS_IN_A_SUBSCRIBE):
            self._subscribe(self._required[start : start + _FILTERS_IN_A_SUBSCRIBE])
        # Each has its own packet, since some brokers refuse all that follow a refused one.
        for topic in self._optional:
            self._subscribe([topic])

    def _subscribe(self, topics: Sequence[str]) -> None:
        _, number = self._pump.subscribe([(topic, self._qos) for topic in topics])
        self._unanswered[number] = topics

    def _await(self, seconds: float, owed: Callable[[], bool] = bool) -> bool:
        """While the broker `owed` an answer and bytes keep coming, the answer may be behind a backlog."""
        last = time.monotonic() + _LONGEST_BACKLOG
        while True:
            try:
                error = self._steps.get(timeout=seconds)
            except queue.Empty:
                now, seconds = time.monotonic(), _GAP_SECONDS
                if owed() and now - self._pump.heard < _GAP_SECONDS and now < last:
                    continue
                return False
            if error:
                raise error
            return True

    def _call_out(self) -> None:
        for topic in sorted(self._unheard.copy()):
            self.publish(topic, b"")

    def _echo(self) -> None:
        """Mosquitto grants a subscription that its ACL denies, and MQTT 3.1.1 hides a denied publish."""
        tries = 5
        for _ in range(tries if self._session.echoes else 0):
            if self._await(ECHO_SECONDS / tries, lambda: bool(self._pump.unacknowledged())):
                return
            self._call_out()
        if unheard := self._unheard.copy():
            hint = f"its ACL must let {self._who} both write and read there"
            raise DoubtfulError(
                f"the broker at {self.node} passes nothing on {min(unheard)}: {_or_name(hint, unheard)}"
            )

    @property
    def _who(self) -> str:
        username = self._session.credentials.username
        return f"user {username!r}" if username else "this identity"

    def _fail(self, error: Error) -> None:
        (self._session.on_error if self._open else self._steps.put)(error)

    def _refuse(self, topic: str, size: int, limit: str) -> None:
        self._fail(RunError(f"a message of {size:,} bytes on {topic} is over {limit} at {self.node}"))

    def _logged(self, _: Any, __: Any, level: int, text: str) -> None:
        # In TLS 1.3 a client's certificate is refused after the handshake, and paho only logs that.
        if level == paho.MQTT_LOG_ERR and (alert := re.search(r"\w+_ALERT_\w+", text)):
            self._fail(failures.from_tls(self.node, alert[0]))

    def _connected(self, client: paho.Client, _: Any, __: Any, code: ReasonCode, properties: Any) -> None:
        client.on_log = None
        broker = f"the broker at {self.node}"
        if code == "Retain not supported" or not getattr(properties, "RetainAvailable", True):
            self._fail(InputError(f"{broker} keeps no retained messages, which a federation needs"))
        elif code == "QoS not supported" or not getattr(properties, "MaximumQoS", 1):
            self._fail(InputError(f"{broker} does not offer QoS 1, which a federation needs"))
        elif not code.is_failure:
            self._accepted = True
            self.limit = min(self.limit, getattr(properties, "MaximumPacketSize", self.limit))
            self._steps.put(None)
        elif code in ("Bad user name or password", "Not authorized", "Banned"):
            if self._session.credentials.username:
                hint = f"the password of {self._who} is wrong, or the user is unknown or revoked"
            else:
                hint = "give --credentials, or SDFLMQ_USERNAME and SDFLMQ_PASSWORD, or --client-id"
            self._fail(InputError(f"{broker} refused the connection ({code}): {hint}"))
        elif code == "Client identifier not valid":
            self._fail(
                DoubtfulError(f"{broker} refused the client id {self._session.client_id!r}: see --client-id")
            )
        else:
            self._fail(NotSpokenError(f"it refuses the connection: {code}"))

    def _subscribed(self, _: Any, __: Any, number: int, codes: list[ReasonCode], ___: Any) -> None:
        for topic, code in zip(self._unanswered.pop(number, ()), codes, strict=False):
            if code.is_failure and topic in self._required:
                refusal = f"the broker at {self.node} does not let {self._who} read {topic} ({code})"
                denied = code == "Not authorized"
                self._fail(InputError(refusal) if denied else DoubtfulError(_or_name(refusal, [topic])))
                return
        if not (self._unanswered or self._open):
            self._steps.put(None)

    def _received(self, message: Incoming) -> None:
        topic = message.topic
        # amqtt sends a newcomer the retained messages of everyone's subscriptions.
        if message.retained and not any(
            paho.topic_matches_sub(s, topic) for s in self._required + self._optional
        ):
            return
        if message.payload or topic not in self._session.echoes:
            self._session.on_message(topic, message.payload)
        elif topic in self._unheard:
            self._unheard.remove(topic)
            if not self._unheard:
                self._steps.put(None)

    def _published(self, _: Any, __: Any, number: int, code: ReasonCode, ___: Any) -> None:
        if code.is_failure:
            self._check_denial(code, number)

    def _check_denial(self, code: ReasonCode, number: int | None = None) -> None:
        if not (message := self._pump.unacknowledged(number)):
            return
        if code == "Not authorized":
            denial = f"the broker at {self.node} does not let {self._who} publish on {message.topic}"
            self._fail(InputError(f"{denial}: check the name and the federation against its ACL"))
        elif code == "Topic name invalid":
            topic = self._longest_topic or message.topic
            self._fail(InputError(_or_name(f"the broker at {self.node} refuses a topic", [topic])))

    def _disconnected(self, _: Any, __: Any, flags: paho.DisconnectFlags, code: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server and code.is_failure:
            self.cause = str(code)
            if code in ("Message rate too high", "Quota exceeded"):
                self.cause += "; set --publish-rate to what the broker allows"
            self._check_denial(code)

    def _finished(self, code: MQTTErrorCode) -> None:
        if code == MQTTErrorCode.MQTT_ERR_PROTOCOL:
            self.cause = "its answer is not MQTT"
            # Past its message_size_limit, Mosquitto acknowledges with a code that MQTT does not allow there.
            if (message := self._pump.unacknowledged()) and len(message.payload) > MIN_CHUNK_BYTES:
                self._refuse(message.topic, len(message.payload), "the message size limit")
        elif code == MQTTErrorCode.MQTT_ERR_KEEPALIVE:
            self.cause = f"nothing has come for {self._session.silence:g} s"
        elif self._longest_topic and self._open:
            self.cause = _or_name(self.cause or "the connection broke", [self._longest_topic])
        if self._accepted:
            why = self.cause or f"its ACL may not let {self._who} use these topics"
            self._steps.put(DroppedError(f"it accepts the connection and then ends it; {why}"))
        else:
            self._steps.put(NotSpokenError(self.cause or failures.hung_up(self.node)))
        # The callbacks tie the pump to this link in a cycle, and the pump holds unsent messages.
        pump = self._pump
        pump.on_connect = pump.on_subscribe = pump.on_disconnect = None
        pump.on_publish = pump.on_incoming = pump.on_log = None
        self.ended.set()
        self._session.on_end(self)


def _or_name(text: str, topics: Iterable[str]) -> str:
    return f"{text}; {why}" if (why := failures.suspicion(topics)) else text
