"""One MQTT connection that subscribes again after every break."""

import logging
import queue
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)

# Processes may start in any order, the broker too.
CONNECT_SECONDS = 20.0
# The protocol's own heartbeats find the dead. This only has to find a link that broke without a word.
KEEPALIVE_SECONDS = 30
# Several brokers disconnect a client that has more messages unacknowledged.
MAX_IN_FLIGHT = 10


class Connection:
    """The callbacks run on paho's thread, and must not raise: that would end the thread in silence."""

    _client: paho.Client

    def __init__(
        self,
        address: Address,
        subscriptions: Sequence[str],
        *,
        on_message: Callable[[str, bytes], None],
        on_state: Callable[[bool], None],
        on_error: Callable[[Error], None],
        will: tuple[str, bytes, bool] | None = None,
    ) -> None:
        self._address, self._subscriptions, self._will = address, subscriptions, will
        self._on_message, self._on_state, self._on_error = on_message, on_state, on_error
        # Two connections with one id would evict each other for ever, so no id is made from a name.
        self._id = f"sdflmq{secrets.token_hex(8)}"
        self._outcome: queue.SimpleQueue[bool | Error] = queue.SimpleQueue()
        self._opened = self._up = self._closed = False
        self._last: paho.MQTTMessageInfo | None = None

    def open(self) -> None:
        """Connect and subscribe, with MQTT 5 for its error codes where the broker has it."""
        deadline, cause = time.monotonic() + CONNECT_SECONDS, "it does not answer as an MQTT broker"
        while time.monotonic() < deadline:
            try:
                if self._try(paho.MQTTv5, deadline) or self._try(paho.MQTTv311, deadline):
                    return
            except ssl.SSLError as error:
                raise InputError(
                    f"TLS with the broker at {self._address} failed: {error.strerror or error}"
                ) from error
            except OSError as error:
                cause = error.strerror or str(error)
            time.sleep(0.3)
        raise RunError(f"no broker at {self._address} after {CONNECT_SECONDS:g} s: {cause}")

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, qos: int = 1) -> None:
        # paho would queue without bound while the link is down. The protocol repeats whatever matters.
        if self._up:
            self._last = self._client.publish(topic, payload, qos, retain)

    def close(self) -> None:
        """Leave without the last will, once the last message is out."""
        if self._closed or not self._opened:
            return
        self._closed = True
        if self._last and self._up:
            with suppress(RuntimeError, ValueError):
                self._last.wait_for_publish(2)
        self._stop()

    def _stop(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _try(self, version: MQTTProtocolVersion, deadline: float) -> bool:
        client = self._client = paho.Client(CallbackAPIVersion.VERSION2, self._id, protocol=version)
        self._outcome = queue.SimpleQueue()
        client.max_inflight_messages = MAX_IN_FLIGHT
        client.reconnect_delay_set(1, 2)
        if self._will:
            client.will_set(self._will[0], self._will[1], qos=1, retain=self._will[2])
        if self._address.tls:
            client.tls_set_context(ssl.create_default_context())
        # Nagle's algorithm would add 40 ms to every exchange.
        client.on_socket_open = lambda _, __, sock: _no_delay(sock)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_disconnect, client.on_publish = self._disconnected, self._published
        client.on_message = lambda _, __, message: self._on_message(message.topic, message.payload)
        client.connect(self._address.host, self._address.port, KEEPALIVE_SECONDS)
        client.loop_start()
        outcome: bool | Error = False
        try:
            with suppress(queue.Empty):
                outcome = self._outcome.get(timeout=max(1.0, deadline - time.monotonic()))
        finally:
            if outcome is not True:
                self._stop()
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def _connected(self, client: paho.Client, _: Any, __: Any, code: ReasonCode, ___: Any) -> None:
        if not code.is_failure:
            client.subscribe([(topic, 1) for topic in self._subscriptions])
        elif code in ("Bad user name or password", "Not authorized", "Banned"):
            self._fail(InputError(f"the broker at {self._address} refused the connection: {code}"))
        elif not self._opened:
            self._outcome.put(False)

    def _subscribed(self, _: Any, __: Any, ___: int, codes: list[ReasonCode], ____: Any) -> None:
        for topic, code in zip(self._subscriptions, codes, strict=False):
            if code.is_failure:
                self._fail(InputError(f"the broker at {self._address} does not allow reading {topic}"))
                return
        if self._opened:
            log.info("connected to %s again", self._address)
        self._opened = self._up = True
        self._outcome.put(True)
        self._on_state(True)

    def _disconnected(self, *_: Any) -> None:
        was_up, self._up = self._up, False
        if not self._opened:
            self._outcome.put(False)
        elif was_up and not self._closed:
            self._on_state(False)

    def _published(self, _: Any, __: Any, ___: int, code: ReasonCode, ____: Any) -> None:
        if code == "Not authorized":
            self._fail(InputError(f"the broker at {self._address} does not allow this identity to publish"))

    def _fail(self, error: Error) -> None:
        (self._on_error if self._opened else self._outcome.put)(error)


def _no_delay(sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
