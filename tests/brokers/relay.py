"""A relay on loopback that makes Mosquitto look like a slow link, a hosted broker or an HTTP proxy."""

import socket
import time
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from threading import Lock, Thread
from urllib.parse import urlsplit

from paho.mqtt.properties import VariableByteIntegers

CONNECT, CONNACK, PUBLISH, PUBACK, SUBSCRIBE, UNSUBSCRIBE, PINGREQ = 1, 2, 3, 4, 8, 10, 12
QUOTA_EXCEEDED = b"\x97"


def pieces(stream):
    return iter(lambda: stream.read1(1400), b"")


def packets(stream):
    while len(head := stream.read(2)) == 2:
        while head[-1] & 0x80:
            head += stream.read(1) or b"\0"
        yield head + stream.read(VariableByteIntegers.decode(head[1:])[0])


def kind(packet):
    return packet[0] >> 4


def slowly(bytes_a_second):
    def way(stream):
        for piece in pieces(stream):
            time.sleep(len(piece) / bytes_a_second)
            yield piece

    return way


def until_one(offends):
    """The connection ends at a packet that `offends`, as at a broker that gives no reasons."""

    def way(stream):
        for packet in packets(stream):
            if offends(packet):
                return
            yield packet

    return way


class Relay:
    """`up` and `down` take a connection's stream in that direction, and yield what is to be passed on."""

    def __init__(self, url, up=pieces, down=pieces):
        self.up, self.down = up, down
        self._target = ("127.0.0.1", urlsplit(url).port)
        self._server = _socket()
        self._server.bind(("127.0.0.1", 0))
        self._server.listen()
        self.port = self._server.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._sockets = []

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._sockets.append(self._server)
        self.reset()
        self._server.close()

    def reset(self):
        while self._sockets:
            _hang_up(self._sockets.pop())

    def admits(self, near, stream):
        return True

    def ways(self, near, far, up, down):
        return self.up(up), self.down(down)

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=self._server.accept()[:1], daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, _socket() as far, near.makefile("rb") as up, far.makefile("rb") as down:
            if self.admits(near, up):
                far.connect(self._target)
                self._sockets += [near, far]
                going, coming = self.ways(near, far, up, down)
                back = Thread(target=_carry, args=(coming, near), daemon=True)
                back.start()
                _carry(going, far)
                back.join()


class Proxy(Relay):
    """It keeps each request, and tunnels to its one broker whatever the request names."""

    def __init__(self, url, answer="200 OK"):
        super().__init__(url)
        self.requests, self._answer = [], answer

    def admits(self, near, stream):
        self.requests.append(list(iter(lambda: stream.readline().decode().strip(), "")))
        near.sendall(f"HTTP/1.1 {self._answer}\r\n\r\n".encode())
        return self._answer.startswith("200")


class Hosted(Relay):
    """The strictest rules of AWS IoT Core and Azure Event Grid together, for parties that speak MQTT 5.

    `broken` lists each rule that a party broke, and `connects` the client id of each CONNECT. `dropped`
    counts the messages that a receiver lost because they were over its quota.
    """

    # A busy machine holds up the relay's threads, and so brings packets closer together than they were sent.
    SECOND = 0.8
    RECEIVE_MAXIMUM = 2

    def __init__(self, url, publishes=100, bytes_a_second=2**19):
        super().__init__(url)
        self.publishes, self.bytes_a_second = publishes, bytes_a_second
        self.broken, self.connects, self.dropped = [], [], 0
        # By user name, the client id and the connection that hold its one session.
        self.sessions = {}
        self._used, self._lock = defaultdict(list), Lock()

    def ways(self, near, far, up, down):
        connection = _HostedConnection(self, near, far)
        return connection.up(packets(up)), connection.down(packets(down))

    def allows(self, what, quota, amount=1):
        with self._lock:
            now = time.monotonic()
            recent = self._used[what] = [use for use in self._used[what] if now - use[0] < self.SECOND]
            if fits := sum(used for _, used in recent) + amount <= quota:
                recent.append((now, amount))
            return fits

    def check(self, kept, rule):
        if not kept:
            self.broken.append(rule)
        return kept


class _HostedConnection:
    def __init__(self, broker, near, far):
        self._broker, self._near, self._far = broker, near, far
        self._filters, self._in_flight = set(), set()

    def up(self, stream):
        broker = self._broker
        if not (connect := next(stream, None)):
            return
        client_id, user = _identity(connect)
        broker.connects.append(client_id)
        if not broker.check(broker.allows(("connect", client_id), 1), "one CONNECT a second"):
            return
        holder, _ = broker.sessions.get(user, (client_id, None))
        if user and not broker.check(holder == client_id, "one session for an identity"):
            self._near.sendall(b"\x20\x03\x00" + QUOTA_EXCEEDED + b"\x00")
            return
        broker.sessions[user] = session = client_id, self
        for packet in chain([connect], stream):
            if kind(packet) == SUBSCRIBE:
                filters = _filters(packet)
                self._filters |= set(filters)
                broker.check(len(filters) <= 8, "eight filters in a SUBSCRIBE")
            # A session outlives a connection that breaks, until the broker's keepalive runs out.
            if packet[0] == 0xE0 and broker.sessions.get(user) == session:
                del broker.sessions[user]
            if kind(packet) != PUBLISH or self._takes(packet):
                yield packet

    def _takes(self, packet):
        broker, (topic, rest) = self._broker, _text(body(packet))
        broker.check(len(packet) <= 2**17 and len(topic) <= 256 and topic.count(b"/") < 8, "sizes")
        taken = (
            broker.check(broker.allows((self, "publishes"), broker.publishes), "publishes a second")
            and broker.check(broker.allows((self, "bytes"), broker.bytes_a_second, len(packet)), "bytes")
            and broker.check(not packet[0] & 1 or broker.allows(topic, 1), "one retained publish a second")
        )
        if packet[0] & 2 and taken:
            self._in_flight.add(rest[:2])
            broker.check(len(self._in_flight) <= broker.RECEIVE_MAXIMUM, "Receive Maximum")
        elif packet[0] & 2:
            self._near.sendall(b"\x40\x03" + rest[:2] + QUOTA_EXCEEDED)
        return taken

    def down(self, stream):
        broker = self._broker
        for packet in stream:
            if kind(packet) == CONNACK:
                packet = b"\x20\x06\x00\x00\x03\x21\x00" + bytes([broker.RECEIVE_MAXIMUM])
            elif kind(packet) == PUBACK:
                self._in_flight.discard(body(packet)[:2])
            elif kind(packet) == PUBLISH:
                # A wildcard gets no retained message.
                if packet[0] & 1 and _text(body(packet))[0] not in self._filters:
                    self._withhold(packet)
                    continue
                if not broker.allows((self, "publishes"), broker.publishes):
                    broker.dropped += 1
                    self._withhold(packet)
                    continue
            yield packet

    def _withhold(self, packet):
        """Mosquitto would fall silent once 20 messages lack their acknowledgement."""
        if packet[0] & 2:
            self._far.sendall(b"\x40\x02" + _text(body(packet))[1][:2])


def body(packet):
    return packet[1 + VariableByteIntegers.decode(packet[1:5])[1] :]


def _text(data):
    """The field at the start of `data` that has its length in two bytes, and the rest."""
    end = 2 + int.from_bytes(data[:2])
    return data[2:end], data[end:]


def _after_properties(data):
    return data[sum(VariableByteIntegers.decode(data[:4])) :]


def _identity(connect):
    """The client id and the user name."""
    flags, rest = body(connect)[7], body(connect)[10:]
    client_id, rest = _text(_after_properties(rest))
    if flags & 0x04:
        rest = _text(_text(_after_properties(rest))[1])[1]
    return client_id.decode(), _text(rest)[0].decode()


def _filters(subscribe):
    found, rest = [], _after_properties(body(subscribe)[2:])
    while rest:
        topic, rest = _text(rest)
        found, rest = [*found, topic], rest[1:]
    return found


def _socket():
    """Ethernet's segments and a small buffer, so that a sender feels a slow link."""
    sock = socket.socket()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
    return sock


def _carry(data, sink):
    with suppress(OSError):
        for piece in data:
            sink.sendall(piece)
    _hang_up(sink)


def _hang_up(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
