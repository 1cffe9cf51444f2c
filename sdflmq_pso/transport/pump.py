"""The thread that moves one link's bytes. It alone calls paho, so no caller waits for paho's locks.

paho's own loop cannot watch a descriptor past 1,023, and gives up a link whose PINGRESP is behind a backlog.
Messages that come in, and those that leave at QoS 0, bypass it for speed.
"""

import logging
import selectors
import socket
import ssl
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion

from sdflmq_pso.transport.packets import Incoming, Splitter, publish_packet
from sdflmq_pso.transport.throttle import Throttle

log = logging.getLogger(__name__)

# Several brokers disconnect a client that has more messages unacknowledged.
MAX_IN_FLIGHT = 10
# A link that closes waits for its last messages while something moves, and at most the longer time.
_FAREWELL_SECONDS, _LONGEST_FAREWELL = 2.0, 15.0
# Less than this in the socket is no backlog, only an acknowledgement that is under way.
_BACKLOG_BYTES = 2_000
_READ_BYTES = 2**19


class Pump(paho.Client):
    """It ends the link after `silence` seconds in which no byte came and no backlog drained."""

    def __init__(
        self,
        stream: Any,
        client_id: str,
        version: MQTTProtocolVersion,
        silence: float,
        throttle: Throttle | None,
    ) -> None:
        super().__init__(CallbackAPIVersion.VERSION2, client_id, protocol=version, reconnect_on_failure=False)
        self.on_incoming: Callable[[Incoming], None] | None = None
        self._v5 = version == paho.MQTTv5
        self._splitter = Splitter(v5=self._v5)
        # What paho gets when it reads: the rest of one packet, or why the stream has ended.
        self._for_paho: bytes | OSError = b""
        self.max_inflight_messages = MAX_IN_FLIGHT
        # Without this callback, paho writes inside whichever call made the packet.
        self.on_socket_register_write = lambda *_: None
        self._stream, self._silence, self._throttle = stream, silence, throttle
        self._calls: deque[tuple[Callable[[], object], bool]] = deque()
        self.heard = self._wrote = self._fed = time.monotonic()
        self._asked: float | None = None
        self._backlog = 0
        self._leaving: float | None = None
        self._left = False
        self._worker: threading.Thread | None = None
        with ExitStack() as resources:
            resources.callback(stream.close)
            self._selector = resources.enter_context(selectors.DefaultSelector())
            self._alarm, self._bell = map(resources.enter_context, socket.socketpair())
            self._resources = resources.pop_all()
        self._bell.setblocking(False)
        # Keeps a byte from going to a descriptor that was closed and given out again.
        self._ringing = threading.Lock()
        self._rung = False

    def start(self, on_end: Callable[[MQTTErrorCode], None]) -> None:
        self._worker = threading.Thread(target=self._run, args=[on_end], name="sdflmq-link", daemon=True)
        self._worker.start()

    def call(self, function: Callable[[], object], *, publishes: bool = False) -> None:
        """Have the thread call `function`, after all that were given before it."""
        self._calls.append((function, publishes))
        self._wake()

    def post(self, topic: str, payload: bytes, qos: int, retain: bool) -> None:
        """Publish. Only the thread may call this."""
        if qos:
            self.publish(topic, payload, qos, retain)
        else:
            # Under no command's number, paho writes it in its turn, and does nothing else about it.
            self._packet_queue(0, publish_packet(topic, payload, retain, v5=self._v5), 0, 0)

    def leave(self, *, patiently: bool) -> None:
        """Send DISCONNECT and wait for the thread's end. A patient pump first delivers what it has."""
        self._leaving = time.monotonic() - (0 if patiently else _LONGEST_FAREWELL)
        self._wake()
        if self._worker and self._worker is not threading.current_thread():
            # The thread may be in a callback, waiting for a lock that the caller holds.
            self._worker.join(_LONGEST_FAREWELL * patiently + 2 * _FAREWELL_SECONDS)

    def unacknowledged(self, number: int | None = None) -> paho.MQTTMessage | None:
        """The message with this number, or else the oldest. A broker says no more of one that it refuses."""
        with self._out_message_mutex:
            return self._out_messages.get(number or next(iter(self._out_messages), 0))

    def _create_socket(self) -> Any:
        return self._stream

    def _sock_recv(self, bufsize: int) -> bytes:
        rest, self._for_paho = self._for_paho, b""
        if isinstance(rest, OSError):
            raise rest
        if not rest:
            raise BlockingIOError
        self._for_paho = rest[bufsize:]
        return rest[:bufsize]

    def _wake(self) -> None:
        if not self._rung and self._worker is not threading.current_thread():
            self._rung = True
            with self._ringing, suppress(OSError):
                self._bell.send(b"\0")

    def _run(self, on_end: Callable[[MQTTErrorCode], None]) -> None:
        try:
            code = self._move()
        except Exception:
            log.debug("paho failed", exc_info=True)
            code = MQTTErrorCode.MQTT_ERR_PROTOCOL
        with self._ringing:
            self._resources.close()
        self._calls.clear()
        on_end(code)

    def _move(self) -> MQTTErrorCode:
        descriptor, pending = self._stream.fileno(), getattr(self._stream, "pending", int)
        self._selector.register(self._alarm, selectors.EVENT_READ)
        self._selector.register(descriptor, selectors.EVENT_READ)
        code, now = MQTTErrorCode.MQTT_ERR_SUCCESS, time.monotonic()
        while not code and self.socket():
            wait = min(self._feed(), self._silence / 20)
            if self._leaving is not None:
                wait = min(wait, 0.05)
                self._see_off(self._leaving, now)
            if self.want_write():
                self._write()
            if not self.socket():
                break
            self._selector.modify(
                descriptor, selectors.EVENT_READ | selectors.EVENT_WRITE * self.want_write()
            )
            readable = pending()
            # Taken before the look at the socket, so that a pause of this process never counts as silence.
            now = time.monotonic()
            for key, events in self._selector.select(0 if readable else wait):
                if key.fd != descriptor:
                    self._alarm.recv(4096)
                    self._rung = False
                elif events & selectors.EVENT_READ:
                    readable = True
            if readable:
                self.heard, self._asked = time.monotonic(), None
                code = self._read()
            code = code or self._keep_alive(now)
        return code

    def _read(self) -> MQTTErrorCode:
        for packet in self._next_packets():
            if not isinstance(packet, Incoming):
                self._for_paho = packet
                if (code := self.loop_read()) or not self.socket():
                    return code
                continue
            if self.on_incoming:
                self.on_incoming(packet)
            if packet.number is not None:
                self._send_puback(packet.number)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _next_packets(self) -> Sequence[Incoming | bytes | OSError]:
        try:
            while data := self._stream.recv(_READ_BYTES):
                if packets := self._splitter.feed(data):
                    return packets
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return []
        except OSError as error:
            return [error]
        return [ConnectionResetError()]

    def _write(self) -> None:
        """If it fails, paho closes the socket."""
        self._wrote = time.monotonic()
        self.loop_write()

    def _feed(self) -> float:
        """Make the calls that are due, and return the seconds until the next is."""
        while self._calls and not self._left:
            function, publishes = self._calls[0]
            if publishes and self._throttle:
                # A message that waited inside paho would leave at a time that nobody counted.
                if self.want_write():
                    self._write()
                if self.want_write() or len(self._out_messages) >= MAX_IN_FLIGHT:
                    break
                if wait := self._throttle.take(time.monotonic()):
                    return wait
            self._calls.popleft()
            self._fed = time.monotonic()
            function()
        return self._silence

    def _see_off(self, since: float, now: float) -> None:
        if self._left:
            # Behind a dead link, the DISCONNECT would wait for ever.
            if now - since > _FAREWELL_SECONDS:
                self._sock_close()
            return
        stuck = now - max(since, self.heard, self._fed) > _FAREWELL_SECONDS
        if not (self._calls or self._out_messages) or stuck or time.monotonic() - since >= _LONGEST_FAREWELL:
            self._left, self._leaving = True, time.monotonic()
            self.disconnect()

    def _keep_alive(self, now: float) -> MQTTErrorCode:
        if self._asked is None:
            quiet = now - self.heard > self._silence / 4
            if self.is_connected() and (quiet or now - self._wrote > (self.keepalive or self._silence) / 2):
                self._asked, self._backlog = time.monotonic(), 0
                self._send_pingreq()
        elif self._draining():
            # What has left the socket may still lie in a proxy's buffers, ahead of the PINGREQ.
            self._asked = now + self._silence
        elif now - self._asked > self._silence * 3 / 4:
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
