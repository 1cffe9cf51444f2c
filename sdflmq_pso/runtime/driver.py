"""Feeds a state machine from the broker and the clock, and carries out its effects in order."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Connected, Disconnected, End, Publish, Quit, Received, Subscribe, Tick
from sdflmq_pso.runtime import turns
from sdflmq_pso.runtime.pace import paced
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

log = logging.getLogger(__name__)

HEALTH_SECONDS = 1.0


class StateMachine(Protocol):
    @property
    def subscriptions(self) -> Sequence[str]: ...

    @property
    def optional_subscriptions(self) -> Sequence[str]: ...

    @property
    def will(self) -> Publish: ...

    @property
    def deadline(self) -> float: ...

    def handle(self, event: Any, now: float) -> Sequence[object]: ...


def last_effects(machine: StateMachine, caught: Exception) -> tuple[list[Publish], End]:
    """The effects after the one that failed are dropped, so the machine cannot be trusted to end."""
    error = caught if isinstance(caught, Error) else RunError(f"{type(caught).__name__}: {caught}")
    effects: Sequence[object] = ()
    with suppress(Exception):
        effects = machine.handle(Quit(error), time.monotonic())
    return [effect for effect in effects if isinstance(effect, Publish)], End("failed", error)


class Running(Protocol):
    """A state machine on a network: a `Driver` on a broker, or its counterpart in a simulation."""

    def start(self) -> None: ...

    def dispatch(self, event: object) -> None: ...

    def close(self, error: Error | None = None) -> None: ...


class Driver:
    """Each event is handled on the thread that brings it, under one lock, so no queue slows a round.

    `perform` gets every effect but `Publish` and `Subscribe`, and `End` exactly once.
    """

    def __init__(
        self,
        machine: StateMachine,
        address: Address,
        perform: Callable[[Any], None],
        slowdown: float = 1.0,
        echoes: Sequence[str] = (),
    ) -> None:
        self._machine, self._address, self._perform, self._slowdown = machine, address, perform, slowdown
        self._lock = threading.RLock()
        self._ended = threading.Event()
        # When the clock's thread will next tick, and what wakes it if that changes.
        self._alarm, self._alarm_changed = 0.0, threading.Event()
        self._online = False
        self._broker_error: Error | None = None
        self._connection = Connection(
            address,
            machine.subscriptions,
            on_message=lambda topic, payload: self._deliver(Received(topic, payload)),
            on_state=self._set_online,
            on_error=self._note_error,
            will=(machine.will.topic, wire.dump(machine.will.message), machine.will.retain),
            echoes=echoes,
            optional=machine.optional_subscriptions,
        )

    def start(self) -> None:
        # Once glibc has freed a block this large, it stops returning each chunk's pages to the kernel.
        bytes(2**21)
        self._connection.open()
        threading.Thread(target=self._keep_time, name="sdflmq-clock", daemon=True).start()

    def close(self, error: Error | None = None) -> None:
        self.dispatch(Quit(error))
        self._ended.set()
        self._alarm_changed.set()
        self._connection.close()

    def dispatch(self, event: object) -> None:
        with turns.keeping(), self._lock:
            if self._ended.is_set():
                return
            try:
                self._handle(event)
            except Exception as caught:
                log.debug("while handling %.200r", event, exc_info=True)
                farewells, end = last_effects(self._machine, caught)
                with suppress(Exception):
                    for farewell in farewells:
                        self._publish(farewell)
                self._finish(end)

    def _handle(self, event: object) -> None:
        with paced(self._slowdown):
            effects = self._machine.handle(event, now := time.monotonic())
        for effect in effects:
            if isinstance(effect, Publish):
                self._publish(effect)
            elif isinstance(effect, Subscribe):
                (self._connection.subscribe if effect.wanted else self._connection.unsubscribe)(effect.topic)
            elif isinstance(effect, End):
                self._finish(effect)
            else:
                self._perform(effect)
        if self._ended.is_set():
            return
        if (deadline := self._machine.deadline) <= now:
            self._handle(Tick())
        elif deadline < self._alarm or isinstance(event, Tick):
            self._alarm = deadline
            self._alarm_changed.set()

    def _publish(self, effect: Publish) -> None:
        payload = wire.dump(effect.message, short=effect.short)
        self._connection.publish(effect.topic, payload, retain=effect.retain, qos=effect.qos)

    def _deliver(self, event: object) -> None:
        """Take an event from the network or the clock."""
        self.dispatch(event)

    def _finish(self, end: End) -> None:
        self._ended.set()
        self._alarm_changed.set()
        self._perform(end)

    def _set_online(self, online: bool) -> None:
        self._online = online
        if not online and not self._ended.is_set():
            log.warning("lost the broker at %s; trying again", self._address)
        self._deliver(Connected() if online else Disconnected())

    def _note_error(self, error: Error) -> None:
        # paho holds its own lock here, and a thread that holds ours may be waiting for that one.
        self._broker_error = error
        self._alarm_changed.set()

    def _keep_time(self) -> None:
        health = os.environ.get("SDFLMQ_HEALTH_FILE")
        while not self._ended.is_set():
            left = self._alarm - time.monotonic()
            self._alarm_changed.wait(min(left, HEALTH_SECONDS if health else threading.TIMEOUT_MAX))
            self._alarm_changed.clear()
            if self._broker_error:
                self._deliver(Quit(self._broker_error))
            elif time.monotonic() >= self._alarm:
                self._alarm = math.inf
                self._deliver(Tick())
            if health and self._online:
                with suppress(OSError):
                    Path(health).touch()
