"""Every timer of a party has a name, and the earliest says when its state machine next needs the time."""

import math
from enum import Enum

# Checks that walk over all clients or all transfers come no more often than this.
SWEEP_SECONDS = 0.25


class Timer(Enum):
    HEARTBEAT = "say that this party is alive"
    TRANSFERS = "repeat an offer that has had no answer"
    DELIVERY = "repeat the offer of a live version"
    PATIENCE = "a client gives up on its coordinator"
    STATUS = "the coordinator publishes its retained status"
    MEMBERS = "a client has been silent for too long"
    ACTIVITY = "what the run waits for reaches a deadline"
    STAGE = "the coordinator may take the lease, or has said farewell for long enough"


class Timers:
    def __init__(self) -> None:
        self._due: dict[Timer, float] = {}

    @property
    def deadline(self) -> float:
        return min(self._due.values(), default=math.inf)

    def set(self, timer: Timer, when: float) -> None:
        self._due[timer] = when

    def advance(self, timer: Timer, when: float) -> None:
        """Have it fire no later than `when`. Several deadlines can share a timer in this way."""
        self._due[timer] = min(when, self._due.get(timer, math.inf))

    def fires(self, timer: Timer, now: float) -> bool:
        """Whether it is due. It then stays off until it is set again."""
        if due := self._due.get(timer, math.inf) <= now:
            del self._due[timer]
        return due
