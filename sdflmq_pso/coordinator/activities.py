"""The things that a plan can wait for. It yields one, and goes on when that is done."""

import logging
from collections.abc import Collection, Generator
from typing import TypeVar

from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.events import SILENT_BEATS
from sdflmq_pso.protocol.messages import Job, Message
from sdflmq_pso.store.records import Entry
from sdflmq_pso.tensors.schema import Schema

log = logging.getLogger(__name__)


class RoundError(RunError):
    """The members are there, but their work failed, or too many of their updates were refused or late."""


class Activity:
    """A `RunError` from any of its methods is raised inside the plan, at the `yield`."""

    def receive(self, sender: str, message: Message) -> None:
        """A message from a member's current incarnation, or a chunk."""

    def lose(self, name: str, why: str) -> None:
        """A member has gone."""

    def remind(self, name: str, *, at_once: bool) -> None:
        """A member has sent a heartbeat. `at_once` if that is its first after a reconnect."""

    def review(self) -> None:
        """Time has passed or the roster has changed. This is also how an activity is started."""

    @property
    def done(self) -> bool:
        raise NotImplementedError


T = TypeVar("T")
Steps = Generator[Activity | Entry, None, T]


class AwaitClients(Activity):
    """Announces a job, and waits until `minimum` members are ready for it with one and the same schema.

    It then waits on for others: a round's deadline for those who have joined, and less for the `expected`.
    """

    REMINDER_SECONDS = 30.0

    def __init__(
        self,
        state: CoordinatorState,
        job: Job,
        *,
        minimum: int,
        timeout: float | None,
        schema: Schema | None = None,
        expected: Collection[str] = (),
    ) -> None:
        self._state, self._job, self._minimum, self._timeout = state, job, minimum, timeout
        self._expected = set(expected)
        self._began = self._reminded = state.listened
        self._enough_since: float | None = None
        self._done = False
        state.broadcast = state.model = state.finite_check = None
        state.outbox += state.roster.announce(job, schema)

    @property
    def done(self) -> bool:
        return self._done

    def review(self) -> None:
        roster, now = self._state.roster, self._state.listened
        if roster.trial_failure:
            raise RoundError(roster.trial_failure)
        if len(roster.ready) < self._minimum:
            self._enough_since = None
            self._wait_for_more()
            return
        if self._enough_since is None:
            self._enough_since = now
        waited = now - self._enough_since
        if len(roster.ready) < len(roster.members) and waited < self._state.session.round_timeout:
            return
        if waited < SILENT_BEATS * roster.heartbeat and not self._expected <= roster.ready.keys():
            return
        if self._job.agreed is not None:
            schema, count = (roster.schema, self._minimum) if roster.schema else roster.commonest()
            # Clients that start together get a moment to outvote an odd one that happened to come first.
            if count < self._minimum and waited < roster.heartbeat:
                return
            self._state.outbox += roster.adopt(schema)
        self._done = len(roster.ready) >= self._minimum

    def _wait_for_more(self) -> None:
        roster, now = self._state.roster, self._state.listened
        count = f"{len(roster.ready)} of {self._minimum} clients are ready"
        if self._timeout is not None and now - self._began > self._timeout:
            trouble = f" ({roster.last_trouble})" if roster.last_trouble else ""
            raise RunError(f"only {count} after {self._timeout:g} s{trouble}")
        if now - self._reminded > self.REMINDER_SECONDS:
            self._reminded = now
            log.info("waiting: %s, and %d have joined", count, len(roster.members))


class ReadClock(Activity):
    """Done at the next event, which the machine asks for at once. So no timing includes what came before."""

    def __init__(self) -> None:
        self.ticked = False

    @property
    def done(self) -> bool:
        return self.ticked


class Delivery(Activity):
    """Waits until everyone has the global model, also those who had no role, or for a round's deadline."""

    def __init__(self, state: CoordinatorState) -> None:
        self._state = state
        self._deadline = state.listened + state.session.round_timeout
        state.catch_up(state.roster.ready)

    @property
    def done(self) -> bool:
        return (
            not self._state.broadcast or self._state.broadcast.done or self._state.listened > self._deadline
        )
