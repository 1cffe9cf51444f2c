"""A reading's own time, and whether to believe it. Times are whole microseconds since 1970, in UTC."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from sdflmq_pso.gateway.payloads import Fields, Value
from sdflmq_pso.gateway.rejects import Reject, RejectedError
from sdflmq_pso.settings.gateway import ARRIVAL
from sdflmq_pso.tasks.series import TIME_KEYS
from sdflmq_pso.tasks.tables.spelling import key

SECOND = 1_000_000
MINUTE, DAY, YEAR = 60 * SECOND, 86_400 * SECOND, 365 * 86_400 * SECOND

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
# A step that is so many times the usual one is a leap.
_LEAP = 10
_REMEMBERED = 8


def as_text(time: int) -> str:
    return (_EPOCH + time * _TICK).isoformat(timespec="microseconds").replace("+00:00", "Z")


@lru_cache(maxsize=256)
def _time_fields(names: tuple[str, ...], chosen: str | None) -> tuple[str, ...]:
    wanted = dict.fromkeys([key(chosen), *TIME_KEYS] if chosen else TIME_KEYS)
    return tuple(name for own in wanted for name in names if key(name) == own)


@dataclass(frozen=True)
class TimeReader:
    """`field` is the task's param `time`. `form` is a format of `strptime`, or `ARRIVAL`."""

    field: str | None = None
    form: str | None = None

    def fields(self, fields: Fields) -> tuple[str, ...]:
        """The fields that hold a time and so are no measurement. The first is the reading's time."""
        return _time_fields(tuple(fields), self.field)

    def stamp(self, content: Fields | float) -> Value | None:
        """A reading's own time as it was written. None if its arrival counts."""
        if self.form == ARRIVAL or not isinstance(content, dict):
            return None
        return content[names[0]] if (names := self.fields(content)) else None

    def read(self, value: Value) -> int:
        """A time without a zone counts as UTC, as it does in a file."""
        if isinstance(value, float) and not self.form:
            for unit in (SECOND, 1e3, 1, 1e-3):
                if 1e8 * SECOND <= value * unit < 1e10 * SECOND:
                    return round(value * unit)
            raise RejectedError(Reject.WRONG_CLOCK)
        text = value if isinstance(value, str) else f"{value:.0f}"
        try:
            moment = datetime.strptime(text, self.form) if self.form else datetime.fromisoformat(text)
        except ValueError:
            raise RejectedError(Reject.WRONG_CLOCK) from None
        # A device that has not yet been told the time counts from 1970, or from the year 1.
        if moment.year in (1969, 1970) or moment.year < 1900:
            raise RejectedError(Reject.WRONG_CLOCK)
        return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _TICK


class Clock:
    """The latest times of one series. A time is judged by those before it, so old recordings are welcome.

    A time that is taken overrules all earlier readings of that time or later: their clock was ahead.
    """

    __slots__ = ("_late", "_own", "_times")

    def __init__(self, times: list[int], own: bool = True) -> None:
        self._times, self._own = times[-_REMEMBERED:], own
        # Of the late readings that have come in a row: how many, when the first came, and the last's time.
        self._late = (0, 0, 0)

    @property
    def last(self) -> int | None:
        return self._times[-1] if self._times else None

    def __len__(self) -> int:
        return len(self._times)

    def arrival(self, heard: int) -> int:
        """The time of a reading that has none. It goes back only if this machine's clock was set back."""
        if self._times and heard <= (last := self._times[-1]) and (self._own or last - heard < MINUTE):
            return self._take(last + 1)
        self._own = False
        return self._take(heard)

    def judge(self, time: int, heard: int) -> int:
        """Take a reading's own time, or raise `RejectedError`."""
        times = self._times
        if not times or time > times[-1]:
            # No zone is a day ahead. But a replay at speed runs into the future, step by step.
            if time > heard + DAY and not (times and time - times[-1] <= max(DAY, _LEAP * self._step())):
                raise RejectedError(Reject.WRONG_CLOCK)
        elif not (self._shows_leap(time) or self._was_set_back(time, heard)):
            reason = Reject.LATE if times[-1] - time < YEAR else Reject.WRONG_CLOCK
            raise RejectedError(Reject.REPEAT if time in times else reason)
        self._own, self._late = True, (0, 0, 0)
        return self._take(time)

    def _take(self, time: int) -> int:
        times = self._times
        while times and times[-1] >= time:
            times.pop()
        times.append(time)
        del times[:-_REMEMBERED]
        return time

    def _step(self) -> int:
        steps = sorted(after - before for before, after in zip(self._times, self._times[1:], strict=False))
        return steps[len(steps) // 2] if steps else 0

    def _shows_leap(self, time: int) -> bool:
        """Whether `time` goes on from before a leap, so that the few readings since had a wrong clock."""
        if time in self._times:
            return False
        earlier = [own for own in self._times if own < time]
        after = self._times[len(earlier)]
        if not earlier:
            return len(self._times) <= 3 and after - time > max(DAY, _LEAP * self._step())
        usual = earlier[-1] - earlier[-2] if len(earlier) > 1 else 0
        return after - earlier[-1] > _LEAP * max(time - earlier[-1], usual)

    def _was_set_back(self, time: int, heard: int) -> bool:
        """Whether nothing but late readings has come for a minute, each of today and after the one before."""
        count, since, last = self._late
        if abs(time - heard) > DAY:
            return False
        self._late = count, since, _ = (count + 1, since, time) if count and time > last else (1, heard, time)
        return count >= 3 and heard - since >= MINUTE
