"""A layer around the coordinator's state machine that takes the requests of the command `models`."""

from collections.abc import Sequence

from sdflmq_pso.protocol.events import Publish, Wake
from sdflmq_pso.runtime.queued_driver import BeatingMachine
from sdflmq_pso.service.loop import ServiceLoop
from sdflmq_pso.store.requests import Request


class ServiceMachine:
    def __init__(self, coordinator: BeatingMachine, loop: ServiceLoop) -> None:
        self._coordinator, self._loop = coordinator, loop
        self.subscriptions = coordinator.subscriptions
        self.optional_subscriptions = coordinator.optional_subscriptions
        self.will = coordinator.will

    @property
    def deadline(self) -> float:
        return self._coordinator.deadline

    def heartbeats(self) -> Sequence[Publish]:
        return self._coordinator.heartbeats()

    def handle(self, event: object, now: float) -> Sequence[object]:
        if not isinstance(event, Request):
            return self._coordinator.handle(event, now)
        # The commit comes first, so no client hears of a version that a kill could take back.
        return [self._loop.take(event), *self._coordinator.handle(Wake(), now)]
