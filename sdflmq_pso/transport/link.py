"""One socket to one broker, from CONNECT to its end. `Connection` replaces a link that breaks."""

import logging
import queue
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.fields import MIN_CHUNK_BYTES
from sdflmq_pso.protocol.wire import MAX_MESSAGE_BYTES
from sdflmq_pso.transport import failures
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.credentials import Credentials
from sdflmq_pso.transport.failures import DoubtfulError, DroppedError, NotSpokenError, UnreachableError
from sdflmq_pso.transport.packets import Incoming
from sdflmq_pso.transport.pump import Pace, Pump
from sdflmq_pso.transport.session import MAX_UNACKNOWLEDGED, NEVER, Delivery, Session

log = logging.getLogger(__name__)

# A packet holds the topic too, and two long names make a long one.
TOPIC_BYTES = 800
MAX_PACKET_BYTES = MAX_MESSAGE_BYTES + TOPIC_BYTES
ECHO_SECONDS, _ECHO_TRIES = 10.0, 5
_PUBLISH_HEADER_BYTES = 10
# The limit of AWS IoT Core.
_FILTERS_IN_A_SUBSCRIBE = 8
# An answer is waited for while other bytes keep arriving with no longer gaps, and at most the longer time.
_GAP_SECONDS, _LONGEST_BACKLOG = 2.0, 600.0
# How often `deliver` looks for the broker's confirmations.
_CONFIRM_SECONDS = 0.002
_NO_MATCHING_SUBSCRIBERS = 0x10
_OVER_QUOTA = ("Quota exceeded", "Message rate too high")
_SLOW_DOWN = "set --publish-rate and --byte-rate to what the broker allows"

# Whether each topic filter is required. The refusal of an optional one is no error.
Filters = Mapping[str, bool]


@dataclass
class LinkSettings:
    """What all links of a connection have in common."""

    credentials: Credentials
    keepalive: int
    pace: Pace
    clustered: bool
    echoes: Sequence[str]
    will: tuple[str, bytes, bool] | None
    on_message: Callable[[str, bytes], None]
    on_error: Callable[[Error], None]
    on_end: Callable[["Link"], None]
    session: Session | None
    unmatched: int = 0


class Link:
    def __init__(self, settings: LinkSettings, node: Node, pump: Pump) -> None:
        self.node, self._settings, self._pump = node, settings, pump
        self.ended = threading.Event()
        # Why it ended, where that is known, and for how many seconds nothing had come by then.
        self.cause, self.quiet = "", 0.0
        # The largest packet that the broker says it takes.
        self.limit = MAX_PACKET_BYTES
        # The outcome of each step of `open`.
        self._steps: queue.SimpleQueue[Error | None] = queue.SimpleQueue()
        self._accepted = self._open = self._over_quota = False
        self._filters: Filters = {}
        # The filters of each SUBSCRIBE without an answer, by its number.
        self._unanswered: dict[int | None, Sequence[str]] = {}
        self._unheard = set(settings.echoes)
        self._long_topics: set[str] = set()
        # What a session gets before the link is up waits here, since an answer to it could not leave yet.
        self._early: list[Incoming] | None = []
        username = settings.credentials.username
        self._who = f"user {username!r}" if username else "this identity"
        # NATS, which speaks 3.1.1, stores QoS 1 on nodes of its own choice, so the loss of one silences or
        # disconnects the clients of all. In a clean session, QoS 1 would deliver nothing again anyway.
        self._qos = 0 if settings.clustered and pump.protocol == paho.MQTTv311 and not settings.session else 1

    def open(self, patience: float, filters: Filters, *, proven: bool) -> None:
        """Connect, subscribe, and see that messages pass. Each step may take `patience` seconds.

        Where a link like this has been `proven`, one round trip does: SUBSCRIBE follows CONNECT at once, and
        there is no echo.
        """
        self._filters = filters
        self._connect()
        try:
            if proven:
                self._pump.call(self._subscribe_all)
            # amqtt reads a CONNECT of MQTT 5 as the start of a longer one of 3.1.1, and never answers.
            if not self._await(patience if proven or self._pump.protocol == paho.MQTTv311 else patience / 4):
                raise NotSpokenError("it does not answer as an MQTT broker")
            if not proven:
                self._pump.call(self._subscribe_all)
                self._send_echoes()
            if filters and not self._await(patience, lambda: bool(self._unanswered)):
                raise UnreachableError("it does not confirm subscriptions")
            if self._settings.echoes and not proven:
                self._await_echoes()
        except BaseException:
            self.close()
            raise
        self._open = True

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, qos: int = 1) -> None:
        length = len(topic.encode())
        if length > failures.HOSTED_TOPIC_BYTES:
            self._long_topics.add(topic)
        if (size := len(payload) + length + _PUBLISH_HEADER_BYTES) <= self.limit:
            self._pump.call(partial(self._pump.post, topic, payload, min(qos, self._qos), retain), size)
        elif qos:  # At QoS 0 the sender expects losses.
            self._too_large(topic, size, f"the limit of {self.limit:,}")

    def deliver(self, messages: Sequence[tuple[str, bytes]]) -> bool:
        for topic, payload in messages:
            self.publish(topic, payload)
        posted = threading.Event()
        self._pump.call(posted.set)
        while not self.ended.wait(_CONFIRM_SECONDS):
            if posted.is_set() and not self._pump.unacknowledged():
                return True
        return False

    def release(self) -> None:
        """The link is up, so a session may have its deliveries."""
        self._pump.call(self._deliver_early)

    def follow(self, filters: Filters) -> None:
        """Subscribe and unsubscribe until these are the link's filters."""
        old, self._filters = self._filters, filters
        for topic in filters.keys() - old.keys():
            self._pump.call(partial(self._subscribe, [topic]))
        for topic in old.keys() - filters.keys():
            self._pump.call(partial(self._pump.unsubscribe, topic))

    def close(self) -> None:
        """Leave without the last will, once the last message is out."""
        self._pump.leave(patiently=self._open)

    def _connect(self) -> None:
        settings, pump = self._settings, self._pump
        options: dict[str, Any] = {}
        if settings.will:
            pump.will_set(settings.will[0], settings.will[1], qos=1, retain=settings.will[2])
        pump.username_pw_set(settings.credentials.username, settings.credentials.password)
        if pump.protocol == paho.MQTTv5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            if settings.session:
                properties.SessionExpiryInterval, properties.ReceiveMaximum = NEVER, MAX_UNACKNOWLEDGED
            else:
                # The broker then keeps a longer message from us, which we would read whole.
                properties.MaximumPacketSize = MAX_PACKET_BYTES
            options = {"clean_start": not settings.session, "properties": properties}
        pump.connect(self.node.host, self.node.port, settings.keepalive, **options)
        pump.on_connect, pump.on_disconnect = self._connected, self._disconnected
        pump.on_subscribe, pump.on_publish = self._subscribed, self._published
        pump.on_incoming = self._received
        pump.start(self._finished)

    def _subscribe_all(self) -> None:
        required = [topic for topic, needed in self._filters.items() if needed]
        for start in range(0, len(required), _FILTERS_IN_A_SUBSCRIBE):
            self._subscribe(required[start : start + _FILTERS_IN_A_SUBSCRIBE])
        # Each optional one has its own packet, since some brokers refuse all that follow a refused one.
        for topic in self._filters:
            if topic not in required:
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

    def _send_echoes(self) -> None:
        for topic in sorted(self._unheard.copy()):
            self.publish(topic, b"")

    def _await_echoes(self) -> None:
        """Mosquitto grants a subscription that its ACL denies, and MQTT 3.1.1 hides a denied publish."""
        for _ in range(_ECHO_TRIES):
            if self._await(ECHO_SECONDS / _ECHO_TRIES, lambda: bool(self._pump.unacknowledged())):
                return
            self._send_echoes()
        if unheard := self._unheard.copy():
            hint = failures.suspect(f"its ACL must let {self._who} both write and read there", unheard)
            raise DoubtfulError(f"the broker at {self.node} passes nothing on {min(unheard)}: {hint}")

    def _fail(self, error: Error) -> None:
        (self._settings.on_error if self._open else self._steps.put)(error)

    def _too_large(self, topic: str, size: int, limit: str) -> None:
        self._fail(RunError(f"a message of {size:,} bytes on {topic} is over {limit} at {self.node}"))

    def _connected(self, _: Any, __: Any, ___: Any, code: ReasonCode, properties: Any) -> None:
        username, retains = self._settings.credentials.username, not self._settings.session
        if refusal := failures.from_connack(self.node, code, properties, username, retains=retains):
            self._fail(refusal)
            return
        self._accepted = True
        self.limit = min(self.limit, getattr(properties, "MaximumPacketSize", self.limit))
        self._pump.limit_in_flight(getattr(properties, "ReceiveMaximum", 2**16))
        self._steps.put(None)

    def _subscribed(self, _: Any, __: Any, number: int, codes: list[ReasonCode], ___: Any) -> None:
        for topic, code in zip(self._unanswered.pop(number, ()), codes, strict=False):
            if code.is_failure and self._filters.get(topic):
                refusal = f"the broker at {self.node} does not let {self._who} read {topic} ({code})"
                denied = code == "Not authorized"
                self._fail(
                    InputError(refusal) if denied else DoubtfulError(failures.suspect(refusal, [topic]))
                )
                return
        if not (self._unanswered or self._open):
            self._steps.put(None)

    def _received(self, message: Incoming) -> None:
        topic, session = message.topic, self._settings.session
        if session:
            self._deliver(session, message)
            return
        self._pump.acknowledge(message.number)
        # amqtt sends a newcomer the retained messages of everyone's subscriptions.
        if message.retained and not any(paho.topic_matches_sub(own, topic) for own in self._filters):
            return
        if message.payload or topic not in self._settings.echoes:
            self._settings.on_message(topic, message.payload)
        elif topic in self._unheard:
            self._unheard.remove(topic)
            if not self._unheard:
                self._steps.put(None)

    def _deliver_early(self) -> None:
        early, self._early = self._early or [], None
        for message in early:
            self._received(message)

    def _deliver(self, session: Session, message: Incoming) -> None:
        if self._early is not None:
            self._early.append(message)
            return
        topic, payload, retained, number, duplicate, too_long = message
        acknowledge = partial(self._acknowledge, number)
        session.on_delivery(
            Delivery(topic, None if too_long else payload, retained, number, duplicate, acknowledge)
        )

    def _acknowledge(self, number: int | None) -> None:
        if number is not None and not self.ended.is_set():
            self._pump.call(partial(self._pump.acknowledge, number))

    def _published(self, _: Any, __: Any, number: int | None, code: ReasonCode, ___: Any) -> None:
        self._settings.unmatched += code.value == _NO_MATCHING_SUBSCRIBERS
        if not (code.is_failure and (message := self._pump.unacknowledged(number))):
            return
        broker = f"the broker at {self.node}"
        if code == "Not authorized":
            denial = f"{broker} does not let {self._who} publish on {message.topic}"
            self._fail(InputError(f"{denial}: check the name and the federation against its ACL"))
        elif code == "Topic name invalid":
            topics = [*self._long_topics, message.topic]
            self._fail(InputError(failures.suspect(f"{broker} refuses a topic", topics)))
        elif number and code in _OVER_QUOTA:
            # The protocol repeats any other message that matters.
            if message.retain:
                self._settings.pace.retainer.owed.add(message.topic)
            if not self._over_quota:
                log.warning("%s refused a message on %s (%s): %s", broker, message.topic, code, _SLOW_DOWN)
            self._over_quota = True

    def _disconnected(self, _: Any, __: Any, flags: paho.DisconnectFlags, code: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server and code.is_failure:
            self.cause = f"{code}; {_SLOW_DOWN}" if code in _OVER_QUOTA else str(code)
            # Some brokers refuse a message in this way, and it is then the oldest without an answer.
            self._published(None, None, None, code, None)

    def _finished(self, cause: MQTTErrorCode | OSError) -> None:
        self.quiet = time.monotonic() - self._pump.heard
        if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or "") and not self._accepted:
            # In TLS 1.3 a client's certificate is refused after the handshake.
            self._fail(failures.from_tls(self.node, cause.reason))
        elif cause == MQTTErrorCode.MQTT_ERR_PROTOCOL:
            self.cause = "its answer is not MQTT"
            # Past its message_size_limit, Mosquitto acknowledges with a code that MQTT does not allow there.
            if (message := self._pump.unacknowledged()) and len(message.payload) > MIN_CHUNK_BYTES:
                self._too_large(message.topic, len(message.payload), "the message size limit")
        elif cause == MQTTErrorCode.MQTT_ERR_KEEPALIVE:
            self.cause = "the broker does not answer a ping"
        elif self._long_topics and self._open:
            self.cause = failures.suspect(self.cause or "the connection broke", self._long_topics.copy())
        if self._accepted:
            why = self.cause or f"its ACL may not let {self._who} use these topics"
            self._steps.put(DroppedError(f"it accepts the connection and then ends it; {why}"))
        else:
            self._steps.put(NotSpokenError(self.cause or failures.hung_up(self.node)))
        self.ended.set()
        self._settings.on_end(self)
