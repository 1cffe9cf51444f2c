"""Whether the coordinator can hear its clients. Time in which it cannot counts against nobody."""

import math

from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import RunError

# The coordinator sends itself a probe with each heartbeat. After this many without one, its link is in doubt.
UNHEARD_BEATS = 2.5


class Hearing:
    def __init__(self, state: CoordinatorState) -> None:
        self.online = True
        # When the coordinator last heard itself.
        self.echoed = 0.0
        self._state = state
        self._cut_off_since: float | None = None

    def keep_time(self, now: float) -> None:
        state, heartbeat = self._state, self._state.config.heartbeat
        frozen = now - state.now > 2 * heartbeat
        if frozen:
            self.echoed = now
        if self.online and now - self.echoed <= UNHEARD_BEATS * heartbeat:
            self._cut_off_since = None
        elif self._cut_off_since is None:
            self._cut_off_since = state.now
        if frozen or self._cut_off_since is not None:
            state.roster.excuse(state.now if self._cut_off_since is None else self._cut_off_since, now)
            state.deaf += now - state.now
        if frozen and self._cut_off_since is not None:
            self._cut_off_since += now - state.now  # It could not try to reconnect meanwhile.
        state.now, state.cut_off = now, self._cut_off_since is not None

    def check(self) -> None:
        """A service waits for its broker without a limit."""
        timeout = math.inf if self._state.config.service else self._state.settings.round_timeout
        if self._cut_off_since is not None and self._state.now - self._cut_off_since > timeout:
            raise RunError(f"the broker has been out of reach for {timeout:g} s")
