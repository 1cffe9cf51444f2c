"""A relay on loopback that makes Mosquitto look like a slow link, a hosted broker or an HTTP proxy."""

import socket
import time
from contextlib import suppress
from threading import Thread
from urllib.parse import urlsplit

from paho.mqtt.properties import VariableByteIntegers

CONNECT, PUBLISH, SUBSCRIBE = 1, 3, 8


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

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=self._server.accept()[:1], daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, _socket() as far, near.makefile("rb") as up, far.makefile("rb") as down:
            if self.admits(near, up):
                far.connect(self._target)
                self._sockets += [near, far]
                back = Thread(target=_carry, args=(self.down(down), near), daemon=True)
                back.start()
                _carry(self.up(up), far)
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
