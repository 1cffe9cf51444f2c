"""Starts and ends an executor's workers through the broker, which is all that another machine can reach."""

import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Literal

from sdflmq_pso.brokers.children import allow_many_files
from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.simulation.crowding import make_room
from sdflmq_pso.simulation.launcher import ClientFunction, Ends, Placing, Starts
from sdflmq_pso.simulation.worker import Group
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

REACHABLE_BROKER = "workers on other machines need a broker= that they can reach"
_UNANSWERED_SECONDS = 60

Word = Literal[b"wait", b"go", b"leave"]


class Gate:
    """The run's end: it answers each worker that reports, and says `go` when all have."""

    def __init__(self, placings: Sequence[Placing], workers: int, ends: Ends) -> None:
        topic = self._topic = f"sdflmq/launch/{secrets.token_hex(8)}"
        self.tickets = [(topic, worker) for worker in range(workers)]
        self.starts, self._ends = Starts(workers, partial(self._say, b"go")), ends
        self._word: Word = b"wait"
        topics = [f"{topic}/started", f"{topic}/returned"]
        self._connection = Connection(Address.parse(placings[0].broker), topics, on_message=self._hear)
        self.open, self.close = self._connection.open, self._connection.close

    def let_leave(self) -> None:
        self.starts.call_off()
        self._say(b"leave")

    def _say(self, word: Word) -> None:
        self._word = word
        self._connection.publish(f"{self._topic}/all", word)

    def _hear(self, topic: str, payload: bytes) -> None:
        if topic.endswith("/returned"):
            self._ends.note(payload.decode(errors="replace"), None)
        elif payload.isdigit() and len(payload) < 10 and (worker := int(payload)) < len(self.tickets):
            self.starts.note(worker)
            self._connection.publish(f"{self._topic}/{worker}", self._word)


def work_behind_gate(
    ticket: tuple[str, int], placings: Sequence[Placing], function: ClientFunction | None
) -> dict[str, Error | None]:
    """One worker's task. It reports every second, until it is told to go or to leave.

    An error may quote data, so it does not pass the broker: the task returns with the first.
    """
    (topic, worker), first = ticket, placings[0].data.name
    outcome: dict[str, Error | None] = {}
    decided, dismissed, over = threading.Event(), threading.Event(), threading.Event()
    heard = time.monotonic()

    def note(name: str, error: Error | None) -> None:
        failed = any(outcome.copy().values())
        outcome[name] = error
        if not (error or failed):
            line.publish(f"{topic}/returned", name.encode())
        if (error and not failed) or len(outcome) == len(placings):
            over.set()
            group.dismiss()

    def hear(_topic: str, word: bytes) -> None:
        nonlocal heard
        heard = time.monotonic()
        if word == b"leave":
            dismissed.set()
            threading.Thread(target=group.dismiss, daemon=True).start()
        if word != b"wait":
            decided.set()

    allow_many_files()
    group = Group(placings, function, note)
    try:
        topics = [f"{topic}/all", f"{topic}/{worker}"]
        line = Connection(Address.parse(placings[0].broker), topics, on_message=hear)
        line.open()
    except Error as error:
        return {first: RunError(f"{first}: {error}; {REACHABLE_BROKER}")}
    with closing(line):
        while not decided.is_set():
            if time.monotonic() - heard > _UNANSWERED_SECONDS:
                return {first: RunError(f"{first}: the run that launched it is gone")}
            line.publish(f"{topic}/started", str(worker).encode())
            decided.wait(1)
        if not dismissed.is_set():
            make_room(len(placings), 0, 1)
            group.run()
            over.wait()
    return outcome.copy()
