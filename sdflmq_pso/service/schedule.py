"""When a service trains. However many scheduled times have passed, they call for one run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo
from typing import Any

from sdflmq_pso.settings.service import ServiceSettings
from sdflmq_pso.store.catalog import Catalog

DAY = 86_400
# A clock that is set back by fewer scheduled times than this repeats none of them.
_REMEMBERED = 64


@dataclass(frozen=True)
class Calendar:
    """The wall clock, which may be set at any time. Without a `zone`, it shows the machine's local time."""

    now: Callable[[], float]
    zone: tzinfo | None = None

    def local(self) -> datetime:
        return datetime.fromtimestamp(self.now(), self.zone).replace(tzinfo=None, fold=0)


class Schedule:
    """This one is never due. `now` is the state machine's clock, which nobody sets."""

    # The longest time between two runs.
    interval: float | None = None

    def left(self, now: float) -> float:
        """The seconds until a run is due, or 0 if one is."""
        return math.inf

    def take(self, now: float) -> None:
        """A run begins, and stands for all scheduled times up to now."""

    def state(self) -> dict[str, Any]:
        """JSON to make the schedule of again, after a restart. It may change with each `left` and `take`."""
        return {}


class Every(Schedule):
    """The wall clock only bridges a restart, so setting it neither adds a run nor holds one back."""

    interval: float

    def __init__(self, seconds: float, calendar: Calendar, saved: Mapping[str, Any], first: bool) -> None:
        self.interval, self._calendar = seconds, calendar
        wall = calendar.now()
        self._last = min(float(saved.get("last", wall - seconds if first else wall)), wall)
        self._due: float | None = None

    def left(self, now: float) -> float:
        if self._due is None:
            self._due = now + min(self._last + self.interval - self._calendar.now(), self.interval)
        return max(0, self._due - now)

    def take(self, now: float) -> None:
        if self.left(now):
            return
        assert self._due is not None
        # A run that is a little late keeps the beat. After one that is very late, a whole interval follows.
        late = now - self._due if now - self._due < self.interval / 10 else 0
        self._due, self._last = now - late + self.interval, self._calendar.now() - late

    def state(self) -> dict[str, Any]:
        return {"last": self._last}


class Daily(Schedule):
    """A scheduled time is a date and a time on the local clock, and each is taken at most once.

    So 02:30 counts once in the night that has it twice, and is reached at 03:00 in the night that skips it.
    """

    def __init__(self, times: Sequence[time], calendar: Calendar, saved: Mapping[str, Any]) -> None:
        self._times, self._calendar = times, calendar
        self._spelled = [own.isoformat() for own in times]
        seconds = [3600 * own.hour + 60 * own.minute + own.second for own in times]
        self.interval = max(b - a for a, b in zip(seconds, [*seconds[1:], seconds[0] + DAY], strict=True))
        self._taken: list[str] = list(saved.get("taken", ()))
        # The latest scheduled time that needs no run any more. A new schedule has missed nothing.
        self._passed: str = saved.get("passed", "")
        if saved.get("at") != self._spelled:
            self.take(0)

    def left(self, now: float) -> float:
        local = self._calendar.local()
        latest, coming = self._around(local)
        if latest > self._passed and latest not in self._taken:
            return 0
        self._passed = latest
        left = coming.replace(tzinfo=self._calendar.zone).timestamp() - self._calendar.now()
        # In the hour that comes twice, the first of the two times may have passed.
        return left if left > 0 else (coming - local).total_seconds()

    def take(self, now: float) -> None:
        self._passed, _ = self._around(self._calendar.local())
        if self._passed not in self._taken:
            self._taken = [*self._taken[1 - _REMEMBERED :], self._passed]

    def state(self) -> dict[str, Any]:
        return {"at": self._spelled, "passed": self._passed, "taken": self._taken}

    def _around(self, local: datetime) -> tuple[str, datetime]:
        """The latest scheduled time that the clock has reached, and the next."""
        days = (local.date() + timedelta(days) for days in (-1, 0, 1))
        near = [datetime.combine(day, own) for day in days for own in self._times]
        return max(own for own in near if own <= local).isoformat(), min(own for own in near if own > local)


def schedule_of(settings: ServiceSettings, calendar: Calendar, catalog: Catalog) -> Schedule:
    if settings.every:
        return Every(settings.every, calendar, catalog.schedule, first=not catalog.runs_begun)
    return Daily(settings.at, calendar, catalog.schedule) if settings.at else Schedule()
