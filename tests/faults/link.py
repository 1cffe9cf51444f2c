"""One party's network path to the broker, which a test can break."""

import socket
import threading
import time
from contextlib import suppress


class Link:
    """A TCP relay on loopback. Stalled, it is a partition: nothing passes, and neither end is told."""

    def __init__(self, broker_port, bytes_a_second=None):
        self._rate = bytes_a_second
        self._broker = ("127.0.0.1", broker_port)
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        self._sockets = []
        self._flowing = threading.Event()
        self._flowing.set()
        self._severed = False
        self._allowance = {}
        # How many times to deliver an MQTT packet that comes down from the broker.
        self.copies = lambda packet: 1
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def stalled(self):
        return not self._flowing.is_set()

    def stall(self):
        self._flowing.clear()

    def stall_after(self, count, direction):
        """Stall once `count` more bytes have gone `up` to the broker, or `down` from it."""
        self._allowance[direction] = count

    def sever(self):
        """Reset all connections, and each new one until `mend`."""
        self._severed = True
        while self._sockets:
            _hang_up(self._sockets.pop())
        self._flowing.set()

    def mend(self):
        self._severed = False
        self._allowance.clear()
        self._flowing.set()

    def close(self):
        _hang_up(self._server)
        self._server.close()
        self.sever()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._server.accept()[:1], daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(self._broker) as far:
            self._sockets += [near, far]
            if not self._severed:
                back = threading.Thread(target=self._pump, args=(far, near, "down"), daemon=True)
                back.start()
                self._pump(near, far, "up")
                back.join()

    def _pump(self, source, sink, direction):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in _packets(source):
                if (left := self._allowance.get(direction)) is not None:
                    self._allowance[direction] = left - len(data)
                    if left < len(data):
                        self._allowance.clear()
                        self.stall()
                if self._rate:
                    time.sleep(len(data) / self._rate)
                self._flowing.wait()
                sink.sendall(data * (self.copies(data) if direction == "down" else 1))
        self._flowing.wait()
        _hang_up(sink)


def _packets(source):
    """A packet is a byte, a length in groups of 7 bits, and that many bytes (MQTT 3.1.1, 2.2)."""
    with source.makefile("rb") as stream:
        while len(head := stream.read(2)) == 2:
            while head[-1] & 0x80 and (more := stream.read(1)):
                head += more
            yield head + stream.read(sum((byte & 0x7F) << 7 * i for i, byte in enumerate(head[1:])))


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
