"""What a run can wait for. The run is a generator: it yields an activity, and goes on when that is done."""

from collections.abc import Generator
from typing import TypeVar

from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.messages import Message
from sdflmq_pso.store.records import Entry


class RoundError(RunError):
    """The members are there, but their work failed, or too many of their updates were refused or late."""


class Activity:
    """An `Error` from any of its methods is raised inside the run, at the `yield`."""

    _done = False

    def receive(self, sender: str, message: Message) -> None:
        """A member's present process has sent a message."""

    def lose(self, name: str, why: str) -> None:
        """A member has gone."""

    def remind(self, name: str, *, at_once: bool) -> None:
        """A member has sent a heartbeat. `at_once` if that is its first after a reconnect."""

    def resume(self) -> None:
        """The coordinator has reconnected, and may have missed messages."""

    def review(self) -> None:
        """A timer has fired or the roster has changed. This is also how an activity is started."""

    @property
    def done(self) -> bool:
        return self._done


T = TypeVar("T")
Steps = Generator[Activity | Entry, None, T]


class ReadClock(Activity):
    """Done at the next event, which comes at once. What was computed before it then counts in no timing."""

    def tick(self) -> None:
        self._done = True
