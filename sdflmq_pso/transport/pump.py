"""The thread that moves one link's bytes. It alone calls paho, so no caller waits for paho's locks.

paho's own loop cannot watch a descriptor past 1,023, and gives up a link whose PINGRESP is behind a backlog.
Messages that come in, and those that leave at QoS 0, bypass paho for speed. All this needs private members
of paho's client, so pyproject.toml allows only the release that the tests ran on.
"""

import logging
import math
import selectors
import socket
import ssl
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion

from sdflmq_pso.transport.packets import Incoming, Splitter, puback_packet, publish_packet
from sdflmq_pso.transport.quota import Retainer, Throttle
from sdflmq_pso.transport.session import Session

log = logging.getLogger(__name__)

# Several brokers disconnect a client that has more messages unacknowledged.
MAX_IN_FLIGHT = 10
# A link that closes waits for its last messages while something moves, and at most the longer time.
_FAREWELL_SECONDS, _LONGEST_FAREWELL = 2.0, 15.0
# How soon the thread looks again while a message waits for a quota, or the link is closing.
_RECHECK_SECONDS = 0.02
# Less than this in the socket is no backlog, only an acknowledgement that is under way.
_BACKLOG_BYTES = 2_000
_READ_BYTES = 2**19
# Copying a packet shorter than this costs less than a write of its own.
_SHORT_BYTES = 2_000


@dataclass
class Pace:
    """When a connection's links may send, and when they give up."""

    # A link is given up after so many seconds in which a ping is unanswered and no backlog drains.
    silence: float
    throttle: Throttle | None
    # Whether the broker may be one with quotas. Those take only TLS, unless a proxy stands before them.
    hosted: bool
    retainer: Retainer = field(default_factory=Retainer)


class Pump(paho.Client):
    """After any traffic, one ping checks that the link is alive. An idle link pings once a keepalive."""

    def __init__(
        self, stream: Any, client_id: str, version: MQTTProtocolVersion, pace: Pace, session: Session | None
    ) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if version == paho.MQTTv5 else not session,
            protocol=version,
            reconnect_on_failure=False,
        )
        self.on_incoming: Callable[[Incoming], None] | None = None
        self.max_inflight_messages = MAX_IN_FLIGHT
        # Without this callback, paho writes inside whichever call made the packet.
        self.on_socket_register_write = lambda *_: None
        self._stream, self._pace, self._v5 = stream, pace, version == paho.MQTTv5
        self._splitter = Splitter(v5=self._v5, max_payload=session.max_payload if session else math.inf)
        # Short packets that will leave in one write.
        self._batch: list[bytes] = []
        # What paho gets when it reads: the rest of one packet.
        self._for_paho = b""
        # Each with the bytes that it publishes, or 0.
        self._calls: deque[tuple[Callable[[], object], int]] = deque()
        self.heard = self._wrote = self._fed = time.monotonic()
        self._pinged: float | None = None
        # True if there has been traffic since the last ping.
        self._used = False
        self._backlog = 0
        self._leaving: float | None = None
        self._left = False
        with ExitStack() as resources:
            resources.callback(stream.close)
            self._selector = resources.enter_context(selectors.DefaultSelector())
            self._alarm, self._bell = map(resources.enter_context, socket.socketpair())
            self._resources = resources.pop_all()
        self._bell.setblocking(False)
        # Keeps a byte from going to a descriptor that was closed and given out again.
        self._ringing = threading.Lock()
        self._rung = False

    def start(self, on_end: Callable[[MQTTErrorCode | OSError], None]) -> None:
        self._worker = threading.Thread(target=self._run, args=[on_end], name="sdflmq-link", daemon=True)
        self._worker.start()

    def call(self, function: Callable[[], object], size: int = 0) -> None:
        """Have the thread call `function`, after all that were given before it."""
        self._calls.append((function, size))
        self._wake()

    def post(self, topic: str, payload: bytes, qos: int, retain: bool) -> None:
        """Publish. Only the thread may call this."""
        retain = retain and self._pace.retainer.take(topic, payload, time.monotonic())
        if qos:
            self.publish(topic, payload, qos, retain)
            return
        packet = publish_packet(topic, payload, retain, v5=self._v5)
        if len(packet) < _SHORT_BYTES:
            self._batch.append(packet)
        else:
            self._packet_queue(0, packet, 0, 0)

    def acknowledge(self, number: int | None) -> None:
        """Only the thread may call this."""
        if number is not None:
            self._batch.append(puback_packet(number))

    def limit_in_flight(self, most: int) -> None:
        self._max_inflight_messages = min(most, MAX_IN_FLIGHT)

    def leave(self, *, patiently: bool) -> None:
        """Send DISCONNECT and wait for the thread's end. A patient pump first delivers what it has."""
        if self._v5 and not self._pace.hosted:  # Only MQTT 5 tells of a refusal.
            self.call(self._pace.retainer.hurry)
        self._leaving = time.monotonic() - (0 if patiently else _LONGEST_FAREWELL)
        self._wake()
        if self._worker is not threading.current_thread():
            # The thread may be in a callback, waiting for a lock that the caller holds.
            self._worker.join(_LONGEST_FAREWELL * patiently + 2 * _FAREWELL_SECONDS)

    def unacknowledged(self, number: int | None = None) -> paho.MQTTMessage | None:
        """The message with this number, or else the oldest."""
        with self._out_message_mutex:
            return self._out_messages.get(number or next(iter(self._out_messages), 0))

    def _create_socket(self) -> Any:
        return self._stream

    def _packet_queue(self, *arguments: Any, **options: Any) -> MQTTErrorCode:
        """With command and number 0, paho writes a packet in its turn, and keeps no record of it."""
        self._queue_batch()
        return super()._packet_queue(*arguments, **options)

    def _queue_batch(self) -> None:
        if self._batch:
            super()._packet_queue(0, b"".join(self._batch), 0, 0)
            self._batch.clear()

    def _sock_recv(self, bufsize: int) -> bytes:
        if not (rest := self._for_paho):
            raise BlockingIOError
        self._for_paho = rest[bufsize:]
        return rest[:bufsize]

    def _wake(self) -> None:
        if not self._rung and self._worker is not threading.current_thread():
            self._rung = True
            with self._ringing, suppress(OSError):
                self._bell.send(b"\0")

    def _run(self, on_end: Callable[[MQTTErrorCode | OSError], None]) -> None:
        try:
            cause: MQTTErrorCode | OSError = self._move()
        except OSError as error:
            cause = error
        except Exception:
            log.debug("paho failed", exc_info=True)
            cause = MQTTErrorCode.MQTT_ERR_PROTOCOL
        with self._ringing:
            self._resources.close()
        self._calls.clear()
        on_end(cause)
        # The callbacks tie this pump to its link in a cycle, and the pump holds unsent messages.
        self.on_connect = self.on_subscribe = self.on_disconnect = self.on_publish = self.on_incoming = None

    def _move(self) -> MQTTErrorCode:
        descriptor, pending = self._stream.fileno(), getattr(self._stream, "pending", int)
        self._selector.register(self._alarm, selectors.EVENT_READ)
        self._selector.register(descriptor, selectors.EVENT_READ)
        code, now, pace = MQTTErrorCode.MQTT_ERR_SUCCESS, time.monotonic(), self._pace
        while not code and self.socket():
            self._feed()
            if self._leaving is not None:
                self._see_off(self._leaving, now)
            self._write()
            if not self.socket():
                break
            self._selector.modify(
                descriptor, selectors.EVENT_READ | selectors.EVENT_WRITE * self.want_write()
            )
            readable, waiting = pending(), self._calls or pace.retainer.owed or self._leaving is not None
            # Taken before the look at the socket, so that a pause of this process never counts as silence.
            now = time.monotonic()
            wait = 0 if readable else _RECHECK_SECONDS if waiting else pace.silence / 20
            for key, events in self._selector.select(wait):
                if key.fd != descriptor:
                    self._alarm.recv(4096)
                    self._rung = False
                elif events & selectors.EVENT_READ:
                    readable = True
            if readable:
                self._used |= self._pinged is None
                code = self._read()
                self.heard, self._pinged = time.monotonic(), None
            code = code or self._keep_alive(now)
        return code

    def _read(self) -> MQTTErrorCode:
        for packet in self._next_packets():
            if not isinstance(packet, Incoming):
                self._for_paho = packet
                if (code := self.loop_read()) or not self.socket():
                    return code
                continue
            if self._pace.throttle:
                self._pace.throttle.received.add(1, time.monotonic())
            if self.on_incoming:
                self.on_incoming(packet)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _next_packets(self) -> list[Incoming | bytes]:
        try:
            while data := self._stream.recv(_READ_BYTES):
                if packets := self._splitter.feed(data):
                    return packets
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return []
        raise ConnectionResetError

    def _write(self) -> None:
        """If it fails, paho closes the socket."""
        self._queue_batch()
        if self.want_write():
            self._wrote = time.monotonic()
            self.loop_write()

    def _feed(self) -> None:
        """Make the calls that the quotas allow, in order."""
        throttle, retainer = self._pace.throttle, self._pace.retainer
        if retainer.owed and self.is_connected():
            # A repeat goes ahead of the waiting calls, since those may hold a later payload.
            for topic, payload in retainer.repeats(time.monotonic()):
                self._calls.appendleft((partial(self.post, topic, payload, 1, True), len(payload) + 1))
        while self._calls and not self._left:
            function, size = self._calls[0]
            if size and throttle:
                # A message that waited inside paho would leave at a time that nobody counted.
                self._write()
                full = self.want_write() or len(self._out_messages) >= self.max_inflight_messages
                if full or not throttle.take(size, time.monotonic()):
                    return
            self._calls.popleft()
            self._fed, self._used = time.monotonic(), True
            function()

    def _see_off(self, since: float, now: float) -> None:
        if self._left:
            # Behind a dead link, the DISCONNECT would wait for ever.
            if now - since > _FAREWELL_SECONDS:
                self._sock_close()
            return
        done = not (self._calls or self._out_messages or self._pace.retainer.owed)
        stuck = now - max(since, self.heard, self._fed) > _FAREWELL_SECONDS
        if done or stuck or time.monotonic() - since >= _LONGEST_FAREWELL:
            self._left, self._leaving = True, time.monotonic()
            self.disconnect()

    def _keep_alive(self, now: float) -> MQTTErrorCode:
        silence = self._pace.silence
        if self._pinged is None:
            in_doubt = self._used and now - self.heard > silence / 4
            if (in_doubt or 0 < 0.98 * self.keepalive < now - self._wrote) and self.is_connected():
                self._pinged, self._used, self._backlog = time.monotonic(), False, 0
                self._send_pingreq()
        elif self._draining():
            # What has left the socket may still lie in a proxy's buffers, ahead of the PINGREQ.
            self._pinged = now + silence
        elif now - self._pinged > silence * 3 / 4:
            return MQTTErrorCode.MQTT_ERR_KEEPALIVE
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _draining(self) -> bool:
        """Whether the PINGREQ is behind bytes that the other end is taking. Only Linux tells."""
        if sys.platform != "linux" or not self.socket():
            return False
        import fcntl
        import termios

        before = self._backlog
        self._backlog = int.from_bytes(fcntl.ioctl(self._stream, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
        return before > max(self._backlog, _BACKLOG_BYTES)
