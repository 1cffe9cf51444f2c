"""The line between a run and one of its workers on the same machine. Python objects travel on it."""

import pickle
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hmac import compare_digest
from typing import Any

from sdflmq_pso.brokers.local import HOST
from sdflmq_pso.runtime import turns

_GREETING_SECONDS = 60


@dataclass(frozen=True)
class Ticket:
    """Where a worker reaches its run. Each side proves itself by a secret before anything is unpickled."""

    port: int
    secret: bytes
    answer: bytes


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket, self._lock = connection, threading.Lock()
        self._reader = connection.makefile("rb", 2**16)

    @classmethod
    def dial(cls, ticket: Ticket) -> "Channel":
        channel = cls(socket.create_connection((HOST, ticket.port), _GREETING_SECONDS))
        channel.write(ticket.secret)
        if not compare_digest(channel.greeting(len(ticket.answer)), ticket.answer):
            channel.close()
            raise ConnectionError("the run does not answer")
        return channel

    def greeting(self, size: int) -> bytes:
        """The first bytes, or fewer if they do not come."""
        try:
            self._socket.settimeout(_GREETING_SECONDS)
            return self._reader.read(size)
        except OSError:
            return b""
        finally:
            self._socket.settimeout(None)

    def write(self, content: bytes) -> None:
        """Any thread may call this. That the other side has gone shows only in reading."""
        with turns.keeping(), self._lock, suppress(OSError):
            self._socket.sendall(content)

    def send(self, *message: object) -> None:
        self.write(pickle.dumps(message, protocol=5))

    def __iter__(self) -> Iterator[Any]:
        # A process that is killed may leave half a message.
        with self._reader, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                yield pickle.load(self._reader)

    def close(self) -> None:
        # Without this, a forked process that has inherited the socket would keep the line open.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
