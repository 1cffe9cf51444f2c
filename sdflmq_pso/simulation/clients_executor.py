"""The launcher for any `concurrent.futures.Executor`, with a task for each client.

An executor neither says how many tasks it runs at once, nor can it end one. So each task reports through
the broker when it starts, waits until all have, and listens there for the word to leave.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import closing, contextmanager
from functools import partial
from typing import Literal

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.simulation.launcher import ClientError, ClientFunction, LocalClient, OnEnd, Placing
from sdflmq_pso.simulation.shipping import Shipped
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

# With no further task starting for this long, the executor is taken to be full.
START_SECONDS = 20.0
_LEAVE_SECONDS = 3.0
_UNANSWERED_SECONDS = 60

Word = Literal[b"wait", b"go", b"leave"]


class ExecutorLauncher:
    def __init__(
        self, executor: Executor, function: ClientFunction | None = None, start_timeout: float | None = None
    ) -> None:
        if not isinstance(executor, Executor):
            hint = ": pass its get_executor()" if hasattr(executor, "get_executor") else ""
            raise InputError(f"executor must be a concurrent.futures.Executor, got {executor!r:.80}{hint}")
        self._executor, self._function = executor, Shipped(function) if function else None
        self._patience = start_timeout or START_SECONDS
        # A pool forks at its first task. Later its workers would inherit the pipe that ends the broker.
        self._submit(int)

    @contextmanager
    def launch(self, placings: Sequence[Placing], on_end: OnEnd) -> Iterator[Callable[[], None]]:
        # The standard library's pools can be asked, which spares the wait.
        if (workers := getattr(self._executor, "_max_workers", len(placings))) < len(placings):
            raise InputError(_too_small(workers, len(placings)))
        gate = _Gate(Address.parse(placings[0].broker), len(placings))
        futures: dict[int, Future[Error | None]] = {}
        refused: list[Error] = []

        def report(name: str, future: Future[Error | None]) -> None:
            if refused or future.cancelled():
                on_end(name, refused[0] if refused else RunError(f"the task of {name} was cancelled"))
            elif lost := future.exception():
                kind = InputError if isinstance(lost, InputError) else ClientError
                on_end(name, kind(f"the executor could not run {name}: {type(lost).__name__}: {lost}"))
            else:
                on_end(name, future.result())

        def turn_away() -> None:
            for index, future in futures.items():
                if index not in gate.started:
                    future.cancel()
            gate.say(b"leave")

        def watch() -> None:
            if gate.stalls(self._patience):
                hint = f"; if they are slow to start, give a start_timeout over {self._patience:g} s"
                refused.append(InputError(_too_small(len(gate.started), len(placings)) + hint))
                turn_away()

        with closing(gate):
            try:
                for placing in placings:
                    futures[placing.index] = self._submit(_serve, gate.topic, placing, self._function)
                    futures[placing.index].add_done_callback(partial(report, placing.data.name))
                threading.Thread(target=watch, daemon=True).start()
                yield turn_away
            finally:
                turn_away()
                wait([future for future in futures.values() if not future.done()], _LEAVE_SECONDS)

    def _submit(self, task: Callable[..., object], *arguments: object) -> Future[Error | None]:
        try:
            return self._executor.submit(task, *arguments)  # type: ignore[arg-type]
        except Exception as error:
            raise InputError(f"the executor takes no task: {error.__cause__ or error!s:.300}") from error


def _too_small(held: int, wanted: int) -> str:
    return (
        f"the executor runs only {held} of the {wanted} clients at once, but each needs a worker "
        "for the whole run: give it more workers or threads"
    )


class _Gate:
    """The launcher's end: it answers each task that reports, and says `go` when all have."""

    def __init__(self, address: Address, count: int) -> None:
        self.topic = f"sdflmq/launch/{secrets.token_hex(8)}"
        self.started: set[int] = set()
        self._count = count
        self._word: Word = b"wait"
        self._changed = threading.Condition()
        self._connection = Connection(address, [f"{self.topic}/started"], on_message=self._hear)
        self._connection.open()

    def say(self, word: Word) -> None:
        with self._changed:
            self._word = b"leave" if self._word == b"leave" else word
            self._changed.notify()
        self._connection.publish(f"{self.topic}/all", self._word)

    def stalls(self, seconds: float) -> bool:
        """Wait until all tasks have started. True if `seconds` pass in which none does."""
        with self._changed:
            while self._word == b"wait":
                if not self._changed.wait(seconds):
                    return True
        return False

    def close(self) -> None:
        self._connection.close()

    def _hear(self, _topic: str, payload: bytes) -> None:
        if not (payload.isdigit() and len(payload) < 10 and (index := int(payload)) < self._count):
            return
        if index not in self.started:
            with self._changed:
                self.started.add(index)
                self._changed.notify()
            if len(self.started) == self._count:
                self.say(b"go")
        self._connection.publish(f"{self.topic}/{index}", self._word)


def _serve(topic: str, placing: Placing, function: ClientFunction | None) -> Error | None:
    """One client's task. It reports every second, until it is told to go or to leave."""
    client, name = LocalClient(placing, function), placing.data.name
    decided, dismissed, heard = threading.Event(), threading.Event(), time.monotonic()

    def hear(_topic: str, word: bytes) -> None:
        nonlocal heard
        heard = time.monotonic()
        if word == b"leave":
            dismissed.set()
            threading.Thread(target=client.dismiss, daemon=True).start()
        if word != b"wait":
            decided.set()

    try:
        topics = [f"{topic}/all", f"{topic}/{placing.index}"]
        line = Connection(Address.parse(placing.broker), topics, on_message=hear)
        line.open()
    except Error as error:
        return RunError(f"{name}: {error}; workers on other machines need a broker= that they can reach")
    with closing(line):
        while time.monotonic() - heard < _UNANSWERED_SECONDS:
            line.publish(f"{topic}/started", str(placing.index).encode())
            if decided.wait(1):
                return None if dismissed.is_set() else client.run()
    return RunError(f"{name}: the run that launched it is gone")
