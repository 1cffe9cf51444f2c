"""A gateway's side towards its sensors. It works whether or not the hub is there.

The connection's thread screens each message, and hands a reading to two threads at once: the writer and the
responder. So no answer waits for the disk, and no reading waits for the model. The broker gets its
acknowledgement once both are done.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.gateway.answers import Answerer
from sdflmq_pso.gateway.history import History
from sdflmq_pso.gateway.home_assistant import OFFLINE, ONLINE, Discovery
from sdflmq_pso.gateway.intake import Intake
from sdflmq_pso.gateway.rejects import MAX_PAYLOAD_BYTES, Tally
from sdflmq_pso.gateway.responder import Responder
from sdflmq_pso.gateway.store import Store
from sdflmq_pso.gateway.times import TimeReader
from sdflmq_pso.gateway.writer import Writer
from sdflmq_pso.protocol.sensor_topics import DISCOVERY_STATUS, SensorTopics
from sdflmq_pso.settings.gateway import GatewaySettings, SensorBroker
from sdflmq_pso.tasks import TaskModel
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from sdflmq_pso.transport.credentials import has_credentials
from sdflmq_pso.transport.session import Delivery, Session

log = logging.getLogger(__name__)

_FORGET_SECONDS = 60


def address_of(settings: SensorBroker, federation: Address | None = None) -> Address:
    """The federation's credentials are used only if the sensors' broker is the federation's, and has none."""
    try:
        own = Address.parse(
            settings.sensors or "", settings.sensors_credentials, client_id=settings.sensors_client_id
        )
    except InputError as error:
        raise InputError(f"--sensors: {Address((), of_sensors=True).worded(error)}") from None
    own = replace(own, of_sensors=True)
    if federation and set(own.nodes) == set(federation.nodes) and not has_credentials(own):
        return replace(own, credentials=federation.credentials, of_sensors=False)
    return own


class Sensors:
    """Entering opens the store, and `connect` the connection. `on_failure` gets an error that ends it."""

    def __init__(self, settings: GatewaySettings, on_failure: Callable[[Error], None]) -> None:
        self.address = address_of(settings, Address.parse(settings.broker, settings.credentials))
        self.topics = SensorTopics(settings.name, tuple(settings.topic), settings.answers)
        self.tally, self.connected = Tally(), False
        self._settings, self._on_failure = settings, on_failure
        # For each message in turn: what the writer and the responder must have done, and its acknowledgement.
        self._owed: deque[tuple[int, int, Callable[[], None]]] = deque()
        self._taking, self._acknowledging = threading.Lock(), threading.Lock()
        self._closing, self._forgot = False, time.monotonic()

    def __enter__(self) -> Self:
        settings, topics = self._settings, self.topics
        with ExitStack() as held:
            self.store = Store(Path(settings.state or ""))
            held.callback(self.store.close)
            self.history = History(self.store, topics, TimeReader(form=settings.time_format))
            self.intake = Intake(self.store, self.history, topics, self.tally)
            self.writer = Writer(self.store, settings.keep, self.intake.last_id, self._acknowledge)
            client_id, self._held_filters = self.store.session()
            optional = [DISCOVERY_STATUS] if settings.home_assistant else []
            self._filters = [*topics.filters, *optional]
            self._connection = Connection(
                self.address,
                topics.filters,
                optional=optional,
                session=Session(client_id, self._deliver, MAX_PAYLOAD_BYTES),
                on_state=self._changed,
                on_error=lambda error: log.warning("%s", error),
                will=(topics.availability, OFFLINE, True) if settings.home_assistant else None,
            )
            held.callback(self._leave)
            discovery = Discovery(topics) if settings.home_assistant else None
            self.responder = Responder(self._connection, topics, self.writer, discovery, self._acknowledge)
            for name, worker in (("writer", self.writer), ("responder", self.responder)):
                thread = threading.Thread(
                    target=self._work, args=[worker], name=f"sdflmq-{name}", daemon=True
                )
                thread.start()
                held.callback(thread.join)
                held.callback(worker.close)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._taking:
            self._closing = True
        self._held.close()

    def connect(self) -> None:
        """At a gateway's first start an absent broker is likely a wrong URL, and later an outage."""
        try:
            self._connection.open()
        except RunError as error:
            if not self._held_filters:
                raise
            log.warning("%s; still trying", error)
            self._connection.open_in_background()

    def use(self, version: int, model: TaskModel) -> None:
        """Answer with this version from the next reading on."""
        answerer = Answerer(version, model, self.history, self.writer.wait_for)
        with self._taking:
            if answerer.question.times != self.intake.times:
                self.writer.wait_for(self.intake.last_id)
                self.intake.recall(answerer.question.times)
            self.responder.answerer = answerer
        log.info(
            "version %d answers on %s, with %s", version, self.topics.answer("#"), ", ".join(answerer.columns)
        )

    def _work(self, worker: Writer | Responder) -> None:
        try:
            worker.run()
        except Exception as error:
            log.debug("a thread of the gateway failed", exc_info=True)
            self._on_failure(RunError(f"the gateway failed with {error!r}"))

    def _changed(self, up: bool) -> None:
        if self.connected and not up:
            log.warning("the sensors' broker at %s is gone; trying again until it is back", self.address)
        self.connected = up
        if up:
            self._resume()

    def _resume(self) -> None:
        name, filters = self.topics.name, ", ".join(self.topics.filters)
        log.info("%s reads %s at %s, and has %d readings", name, filters, self.address, self.store.count)
        # A connection leaves only the filters that it has followed itself.
        for topic in set(self._held_filters).difference(self._filters):
            self._connection.subscribe(topic)
            self._connection.unsubscribe(topic)
        # The writer reports a store that cannot be written.
        with suppress(RunError):
            self.store.set_filters(self._filters)
            self._held_filters = self._filters
        if self._settings.home_assistant:
            self._connection.publish(self.topics.availability, ONLINE, retain=True)
            self.responder.announce_again()

    def _leave(self) -> None:
        if self._settings.home_assistant:
            self._connection.publish(self.topics.availability, OFFLINE, retain=True)
        self._connection.close()

    def _deliver(self, message: Delivery) -> None:
        if message.topic == DISCOVERY_STATUS and message.payload == ONLINE:
            self.responder.announce_again()
        self.writer.wait_for_room()
        with self._taking:
            if self._closing:
                return
            if time.monotonic() - self._forgot > _FORGET_SECONDS:
                self._forgot = time.monotonic()
                for series in self.intake.forget(self.writer.horizon):
                    self.responder.forget(series)
            if taken := self.intake.take(message, time.time_ns() // 1000):
                if taken.new:
                    self.writer.put(taken.reading, len(message.payload or b""))
                self.responder.put(taken)
            if message.number is None:
                return
            self._owed.append((self.intake.last_id, self.responder.queued, message.acknowledge))
        self._acknowledge()

    def _acknowledge(self) -> None:
        """An answer leaves before its reading's acknowledgement, so a crash can repeat it but not lose it.

        Only a responder that is far behind is not waited for, since the broker's queue would overflow.
        """
        with self._acknowledging:
            stored, owed = self.writer.stored, self._owed
            answered = math.inf if self.responder.behind else self.responder.done
            while owed and owed[0][0] <= stored and owed[0][1] <= answered:
                owed.popleft()[2]()
