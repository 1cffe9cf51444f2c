"""What a service waits for between its runs, and at the start of one."""

import math
from collections.abc import Callable, Collection

from sdflmq_pso.coordinator.activity import Activity
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.timers import Timer


class Pause(Activity):
    """Lasts for `seconds`, also while the broker is out of reach, or until `over` says so."""

    def __init__(self, state: CoordinatorState, seconds: float, over: Callable[[], bool]) -> None:
        self._state, self._until, self._over = state, state.now + seconds, over

    def review(self) -> None:
        self._state.timers.advance(Timer.ACTIVITY, self._until)

    @property
    def done(self) -> bool:
        return self._state.now >= self._until or self._over()


class AwaitUsual(Activity):
    """Waits up to `timeout` for `min_clients` to be there, and then up to `wait` for the `usual` ones.

    With `usual` of None nobody knows whom to expect, so all of `wait` passes.
    """

    def __init__(
        self, state: CoordinatorState, usual: Collection[str] | None, wait: float, timeout: float
    ) -> None:
        self._state, self._usual, self._wait, self._timeout = state, usual, wait, timeout
        self._began, self._minimum = state.listened, state.settings.min_clients or 1
        self._enough_since: float | None = None

    @property
    def absent(self) -> list[str]:
        return sorted({*(self._usual or ())} - self._present())

    def review(self) -> None:
        state = self._state
        if (count := len(self._present())) >= self._minimum:
            if not self.done:
                state.roster.call_absent(state.now, self._wait)
        elif state.past(self._began + self._timeout):
            raise RunError(f"only {count} of {self._minimum} clients were there after {self._timeout:.0f} s")
        elif self._timeout < math.inf:
            state.roster.call_absent(state.now, self._timeout)

    @property
    def done(self) -> bool:
        state = self._state
        if len(state.roster.members) < self._minimum or len(present := self._present()) < self._minimum:
            self._enough_since = None
            return False
        if self._enough_since is None:
            self._enough_since = state.listened
        if self._usual is not None and present.issuperset(self._usual):
            return True
        return state.past(self._enough_since + self._wait)

    def _present(self) -> set[str]:
        return {name for name, member in self._state.roster.members.items() if member.disconnected is None}
