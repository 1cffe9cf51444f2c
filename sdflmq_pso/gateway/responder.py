"""The thread that answers readings, with whichever version is live, and publishes the answers."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import orjson

from sdflmq_pso.gateway.answers import Answer, Answerer
from sdflmq_pso.gateway.home_assistant import Discovery, Message
from sdflmq_pso.gateway.intake import Taken
from sdflmq_pso.gateway.writer import Writer
from sdflmq_pso.protocol.sensor_topics import SensorTopics
from sdflmq_pso.transport.connection import Connection

log = logging.getLogger(__name__)

# With so many readings waiting, further ones are stored but not answered.
MOST_WAITING = 50_000
_BATCH = 500
_BEHIND_SECONDS = 1.0


class Responder:
    """`on_turn` is called after each batch of answers has been handed to the connection."""

    def __init__(
        self,
        connection: Connection,
        topics: SensorTopics,
        writer: Writer,
        discovery: Discovery | None,
        on_turn: Callable[[], None],
    ) -> None:
        self._connection, self._topics, self._writer = connection, topics, writer
        self._discovery, self._on_turn = discovery, on_turn
        self.answerer: Answerer | None = None
        # How many readings have been put, and how many of those are done with.
        self.queued = self.done = 0
        self.answers = self.alarms = self.unanswered = 0
        # Each with the time at which it was put, and the answerer of that moment.
        self._waiting: deque[tuple[Taken, float, Answerer]] = deque()
        self._chores: deque[Callable[[], None]] = deque()
        self._work, self._closing = threading.Event(), False
        self._oldest: float | None = None
        self._skipped = False

    @property
    def behind(self) -> bool:
        return (oldest := self._oldest) is not None and time.monotonic() - oldest > _BEHIND_SECONDS

    def put(self, taken: Taken) -> None:
        if not (answerer := self.answerer):
            return
        if len(self._waiting) >= (MOST_WAITING // 2 if self._skipped else MOST_WAITING):
            self._skipped, self.unanswered = True, self.unanswered + 1
            return
        if self._skipped:
            # Each series has a hole now, which only the store can fill.
            self._skipped, self.answerer = False, (answerer := answerer.anew())
        self.queued += 1
        self._waiting.append((taken, time.monotonic(), answerer))
        self._work.set()

    def announce_again(self) -> None:
        if discovery := self._discovery:
            self._later(lambda: self._retain(discovery.again()))

    def forget(self, series: str) -> None:
        self._later(partial(self._forget, series))

    def close(self) -> None:
        """`run` then answers what is waiting, unless it is far behind, and returns."""
        self._closing = True
        self._work.set()

    def run(self) -> None:
        while True:
            self._work.wait()
            self._work.clear()
            last = self._closing
            while self._chores:
                self._chores.popleft()()
            while self._waiting and not (self._closing and self.behind):
                self._answer_some()
            self._oldest = None
            if last:
                return

    def _later(self, chore: Callable[[], None]) -> None:
        self._chores.append(chore)
        self._work.set()

    def _forget(self, series: str) -> None:
        if answerer := self.answerer:
            answerer.forget(series)
        self._retain(self._discovery.forget(series) if self._discovery else ())

    def _answer_some(self) -> None:
        _, self._oldest, answerer = self._waiting[0]
        batch: list[Taken] = []
        while self._waiting and self._waiting[0][2] is answerer and len(batch) < _BATCH:
            batch.append(self._waiting.popleft()[0])
        try:
            self._publish(answerer.answer(batch))
        except Exception as error:
            log.warning("version %d could not answer %d readings: %s", answerer.version, len(batch), error)
            log.debug("the cause", exc_info=True)
            self.unanswered += len(batch)
            answerer.forget()
        self.done += len(batch)
        self._on_turn()

    def _publish(self, answers: list[Answer]) -> None:
        for answer in answers:
            if self._discovery:
                self._retain(self._discovery.changes(answer))
            self._connection.publish(
                self._topics.answer(answer.reading.topic), orjson.dumps(answer.message), qos=0
            )
        self.answers += len(answers)
        if alarms := [answer.reading.id for answer in answers if answer.message.get("alarm") is True]:
            self.alarms += len(alarms)
            self._writer.mark(alarms)

    def _retain(self, messages: Iterable[Message]) -> None:
        for topic, payload in messages:
            self._connection.publish(topic, payload, retain=True)
