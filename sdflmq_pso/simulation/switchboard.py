"""The run's end of the lines to its workers on this machine."""

import queue
import secrets
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hmac import compare_digest

from sdflmq_pso.brokers.local import HOST
from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.events import Quit
from sdflmq_pso.simulation.channel import Channel, Ticket
from sdflmq_pso.simulation.launcher import Ends, Starts
from sdflmq_pso.simulation.memory import MemoryNetwork, Remote
from sdflmq_pso.tensors.weights import Weights

_SECRET_BYTES = 32


class Switchboard:
    """It starts no thread before `open`, so that workers can be forked with their tickets first."""

    def __init__(self, workers: int, ends: Ends, network: MemoryNetwork | None) -> None:
        self._server = socket.create_server((HOST, 0), backlog=workers + 16)
        self._port, self._closed = self._server.getsockname()[1], False
        self.tickets = [
            Ticket(self._port, secrets.token_bytes(_SECRET_BYTES), secrets.token_bytes(_SECRET_BYTES))
            for _ in range(workers)
        ]
        self._lines = [_Line(ends, network) for _ in range(workers)]
        self.starts = Starts(workers, partial(self._tell_all, "go"))

    def open(self) -> None:
        threading.Thread(target=self._accept, name="sdflmq-workers", daemon=True).start()

    def let_leave(self) -> None:
        self.starts.call_off()
        self._tell_all("leave")

    def finish_hearing(self, worker: int, timeout: float) -> None:
        """A worker has ended. Wait until all that it said has been read."""
        if worker in self.starts.started:
            self._lines[worker].silent.wait(timeout)

    def close(self) -> None:
        """Each worker ends when its line does."""
        self._closed = True
        self.starts.call_off()
        # Closing a socket does not wake the thread that waits on it.
        with self._server, suppress(OSError):
            socket.create_connection((HOST, self._port), 1).close()
            self._server.shutdown(socket.SHUT_RDWR)
        for line in self._lines:
            line.close()

    def _tell_all(self, word: str) -> None:
        for line in self._lines:
            line.orders.put((word,))

    def _accept(self) -> None:
        with suppress(OSError):
            while not self._closed:
                channel = Channel(self._server.accept()[0])
                threading.Thread(target=self._serve, args=(channel,), daemon=True).start()

    def _serve(self, channel: Channel) -> None:
        greeting = channel.greeting(_SECRET_BYTES)
        for worker, ticket in enumerate(self.tickets):
            if compare_digest(greeting, ticket.secret) and worker not in self.starts.started:
                channel.write(ticket.answer)
                self.starts.note(worker)
                self._lines[worker].serve(channel)
        channel.close()


class _Line:
    """Orders are written by a thread of their own, so that a stuck worker holds up nothing else."""

    def __init__(self, ends: Ends, network: MemoryNetwork | None) -> None:
        self.orders: queue.SimpleQueue[Sequence[object] | None] = queue.SimpleQueue()
        self.silent = threading.Event()
        self._ends, self._network = ends, network
        self._channel: Channel | None = None
        # The global model that the worker holds for all its clients.
        self._model: Weights | None = None

    def serve(self, channel: Channel) -> None:
        self._channel, network, remotes = channel, self._network, {}
        threading.Thread(target=self._write, args=(channel,), daemon=True).start()
        for news in channel:
            match news:
                case ("ended", name, error):
                    self._ends.note(name, error)
                case ("joined", number, settings) if network:
                    remotes[number] = Remote(settings, partial(self._command, number))
                    network.join(remotes[number])
                case ("result", number, result) if network:
                    network.hear(remotes[number], result)
        self.silent.set()
        for remote in remotes.values():
            assert network
            network.hear(remote, Quit(RunError("its worker has ended")))

    def close(self) -> None:
        self.orders.put(None)
        if self._channel:
            self._channel.close()

    def _command(self, number: int, model: Weights | None, command: object) -> None:
        if model and model is not self._model:
            self._model = model
            self.orders.put(("model", model))
        self.orders.put(("command", number, bool(model), command))

    def _write(self, channel: Channel) -> None:
        while order := self.orders.get():
            channel.send(*order)
        channel.close()
