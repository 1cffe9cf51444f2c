"""MQTT's bytes in WebSocket frames, behind the calls that paho makes on a socket.

paho's own wrapper masks byte by byte in Python, and answers a ping unmasked, which ends the connection.
"""

import socket
import ssl
from contextlib import suppress

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from sdflmq_pso.protocol.wire import MAX_MESSAGE_BYTES
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.failures import DoubtfulError, UnreachableError, hung_up

# More than a TLS record holds, so a read leaves nothing behind that a selector would miss.
_READ_BYTES = 2**17
# Brokers limit a frame more tightly than a message, and a packet may span frames.
_FRAME_BYTES = 2**16 - 1
# Debian 12's Mosquitto sends this much of a frame, and then sleeps for 100 ms unless something wakes it.
# An unsolicited pong does, and any server must accept one (RFC 6455, 5.5.3).
_NUDGE_BYTES = 4096
_LATER = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class WebSocket:
    def __init__(self, sock: socket.socket, node: Node) -> None:
        """Upgrade `sock`, which still blocks."""
        self._sock = sock
        self.fileno, self.setblocking, self.close = sock.fileno, sock.setblocking, sock.close
        self._protocol = protocol = ClientProtocol(
            parse_uri(str(node)), subprotocols=[Subprotocol("mqtt")], max_size=2 * MAX_MESSAGE_BYTES
        )
        self._incoming, self._outgoing = bytearray(), bytearray()
        # How much of the caller's data is in `_outgoing`.
        self._framed = 0
        # The bytes of an unfinished frame that have come since the last nudge.
        self._unnudged = 0
        self._nudge = Frame(Opcode.PONG, b"").serialize(mask=True)
        protocol.send_request(protocol.connect())
        sock.sendall(b"".join(protocol.data_to_send()))
        while protocol.state is State.CONNECTING and not protocol.handshake_exc:
            if not (data := sock.recv(_READ_BYTES)):
                raise UnreachableError(hung_up(node))
            protocol.receive_data(data)
        if error := protocol.handshake_exc:
            # A gateway answers 502 or 503 while the broker behind it starts.
            if getattr(getattr(error, "response", None), "status_code", 0) >= 500:
                raise UnreachableError(str(error))
            raise DoubtfulError(
                f"there is no MQTT over WebSocket at {node}: {error}; check the port and path"
            )

    def pending(self) -> int:
        return len(self._incoming)

    def recv(self, size: int) -> bytes:
        if not self._incoming:
            if self._protocol.state is not State.OPEN or not (data := self._sock.recv(_READ_BYTES)):
                return b""
            # Nudging before the parse lets the broker send its next piece meanwhile.
            if nudged := self._unnudged + len(data) >= _NUDGE_BYTES:
                self._flush(self._nudge)
            self._unnudged = (self._unnudged + len(data)) % _NUDGE_BYTES
            self._protocol.receive_data(data)
            for event in self._protocol.events_received():
                if isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.CONT):
                    self._incoming += event.data
                    self._unnudged = 0
            # A second nudge brings a second piece, and the broker also sleeps after a long frame's last.
            self._flush(self._nudge if nudged or len(self._incoming) >= _NUDGE_BYTES else b"")
            if not self._incoming and self._protocol.state is State.OPEN:
                raise BlockingIOError
        data = bytes(self._incoming[:size])
        del self._incoming[:size]
        return data

    def send(self, data: bytes) -> int:
        """After BlockingIOError, paho offers the same data again."""
        if self._protocol.state is not State.OPEN:
            raise BrokenPipeError
        if not self._framed:
            self._protocol.send_binary(data[:_FRAME_BYTES])
            self._framed = min(len(data), _FRAME_BYTES)
        self._flush()
        if self._outgoing:
            raise BlockingIOError
        sent, self._framed = self._framed, 0
        return sent

    def _flush(self, frame: bytes = b"") -> None:
        self._outgoing += frame + b"".join(self._protocol.data_to_send())
        with suppress(*_LATER):
            while self._outgoing:
                del self._outgoing[: self._sock.send(self._outgoing)]
