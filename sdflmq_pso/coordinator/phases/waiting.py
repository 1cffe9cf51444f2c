"""Waiting for clients: until enough have prepared a job, are there for a round, or have the last model."""

import logging
import math
from collections.abc import Collection

from sdflmq_pso.coordinator.activity import Activity, RoundError
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.events import SILENT_BEATS

log = logging.getLogger(__name__)

REMINDER_SECONDS = 30.0


class AwaitClients(Activity):
    """Waits until `minimum` members are ready for the job with one and the same schema.

    It then waits on for others: a round timeout for those who have joined, and less for the `expected`.
    """

    def __init__(
        self, state: CoordinatorState, minimum: int, timeout: float | None, expected: Collection[str]
    ) -> None:
        self._state, self._minimum, self._timeout, self._expected = state, minimum, timeout, set(expected)
        self._began = self._reminded = state.listened
        self._enough_since: float | None = None
        # Since when there have been enough members, but too many of them have sat out.
        self._hopeless_since = math.inf

    def review(self) -> None:
        state, roster = self._state, self._state.roster
        if roster.trial_failure:
            raise RoundError(roster.trial_failure)
        if len(roster.ready) < self._minimum:
            self._enough_since = None
            self._wait_for_more()
            return
        since = self._enough_since = state.listened if self._enough_since is None else self._enough_since
        if roster.preparing and not state.past(since + state.settings.round_timeout):
            return
        absent = self._expected.difference(roster.ready, roster.sitting_out)
        if absent and not state.past(since + SILENT_BEATS * roster.heartbeat):
            return
        if state.job.agreed is not None:
            schema, count = (roster.schema, self._minimum) if roster.schema else roster.commonest()
            # Clients that start together get a moment to outvote an odd one that happened to come first.
            if count < self._minimum and not state.past(since + roster.heartbeat):
                return
            state.outbox += roster.adopt(schema)
        self._done = len(roster.ready) >= self._minimum
        if not self._done and roster.sitting_out:
            self._wait_for_more()

    def _wait_for_more(self) -> None:
        state, roster = self._state, self._state.roster
        count = f"{len(roster.ready)} of {self._minimum} clients are ready"
        hopeless = len(roster.members) - len(roster.sitting_out) < self._minimum <= len(roster.members)
        self._hopeless_since = min(self._hopeless_since, state.listened) if hopeless else math.inf
        # Other clients may be starting at the same time.
        if state.past(self._hopeless_since + roster.heartbeat):
            name, why = min(roster.sitting_out.items())
            raise RunError(f"only {count} ({name}: {why})")
        if state.past(self._began + (self._timeout or math.inf)):
            trouble = f" ({roster.last_trouble})" if roster.last_trouble else ""
            raise RunError(f"only {count} after {self._timeout:g} s{trouble}")
        if self._timeout:
            # A wait without a limit may last for months, in which the clients must stay silent.
            roster.call_absent(state.now, self._timeout)
        if state.listened - self._reminded > REMINDER_SECONDS:
            self._reminded = state.listened
            log.info("waiting: %s, and %d have joined", count, len(roster.members))


class AwaitQuorum(Activity):
    """Otherwise the first client back from an outage would have the next round to itself."""

    def __init__(self, state: CoordinatorState, round: int, quorum: int) -> None:
        self._state, self._round, self._quorum = state, round, quorum
        self._deadline = state.listened + state.settings.round_timeout

    def review(self) -> None:
        state, roster = self._state, self._state.roster
        self._done = (count := len(roster.present())) >= self._quorum
        if not self._done:
            if state.past(self._deadline):
                raise RunError(roster.shortfall(self._round, count, self._quorum, {}))
            roster.call_absent(state.now, state.settings.round_timeout)


class AwaitDelivery(Activity):
    """Sends the global model to everyone, and waits until they have it, or for a round timeout."""

    def __init__(self, state: CoordinatorState) -> None:
        self._state, self._deadline = state, state.listened + state.settings.round_timeout
        state.engage(state.roster.ready)

    @property
    def done(self) -> bool:
        return not self._state.broadcast or self._state.broadcast.done or self._state.past(self._deadline)
