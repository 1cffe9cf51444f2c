"""Where a chart's ticks and points go, in percent of its area, so that the page can stretch it."""

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from sdflmq_pso.report.pages import figure, numbers
from sdflmq_pso.store.records import Record

Point = tuple[int, float]
GREY = 7

# One round that ran into its timeout would flatten all others on a linear scale.
_LOG_FROM = 20
# A longer line has no dots, and so no notes.
_MOST_DOTS = 60
# About the pixels across a wide chart. A longer line keeps its lowest and highest point in each.
_COLUMNS = 1000


@dataclass(frozen=True)
class Series:
    """`colour` counts through the page's palette. The points of a `band`, and of the darker `core`, go round
    an area. `notes` are shown when the pointer rests on a dot: one for each point, or a function of a point.
    """

    label: str
    points: Sequence[Point]
    colour: int = 0
    style: Literal["line", "dashes", "steps", "dots", "alarms", "band", "core"] = "line"
    notes: Sequence[str] | Callable[[int, float], str] = ()

    @property
    def drawn(self) -> Sequence[int]:
        """The indices of the points that can be told apart."""
        count = len(self.points)
        if count <= 2 * _COLUMNS or self.style not in ("line", "dashes", "band", "core"):
            return range(count)
        heights, width = [y for _, y in self.points], math.ceil(count / _COLUMNS)
        columns = (range(first, min(first + width, count)) for first in range(0, count, width))
        extremes = {pick(column, key=heights.__getitem__) for column in columns for pick in (min, max)}
        return sorted({0, *extremes, count - 1})

    @property
    def dotted(self) -> Sequence[int]:
        """The indices of the points that get a dot."""
        every = range(len(self.points))
        match self.style:
            case "line":
                return every if len(every) <= _MOST_DOTS else ()
            case "dashes":
                return every[-1:]
            case "steps":
                return [i for i in every if not i or self.points[i][1] != self.points[i - 1][1]]
        return () if self.style in ("band", "core") else every


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    marks: Sequence[float]
    log: bool = False

    def place(self, value: float) -> float:
        position = math.log10(value) if self.log else value
        return round(100 * (position - self.low) / (self.high - self.low), 3)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.place(mark), f"{mark:,.8g}") for mark in self.marks]


def _step(span: float, count: int) -> float:
    power = 10.0 ** math.floor(math.log10(span / count))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= span / count)


def _counting(values: Sequence[int]) -> Scale:
    """Each number gets an equal band, as each round does in the strips of roles."""
    first, last = min(values), max(values)
    step = max(1, round(_step(last - first + 1, 10 if last < 1000 else 5)))
    return Scale(first - 0.5, last + 0.5, range(math.ceil(first / step) * step, last + 1, step))


def _measuring(values: Sequence[float], from_zero: bool, log: bool | None) -> Scale:
    low, high = min(values), max(values)
    if low > 1e-300 and (high > _LOG_FROM * statistics.median(values) if log is None else log):
        first = math.floor(math.log10(low))
        last = max(first + 1, math.ceil(math.log10(high)))
        powers = range(first, last + 1, math.ceil((last - first) / 6))
        return Scale(first, last, [10.0**power for power in powers], log=True)
    low = min(low, 0) if from_zero else low
    if high - low <= max(1e-6 * abs(high), 1e-300):
        low, high = low - (0 if from_zero else abs(low) / 10), high + max(abs(high) / 10, 0.1)
    step = _step(high - low, 5)
    first, last = math.floor(low / step), math.ceil(high / step)
    return Scale(first * step, last * step, [i * step for i in range(first, last + 1)])


class Chart:
    """At least one series must have a point. Without `log`, the values decide on the scale.

    `mark` is a place across, with its label.
    """

    def __init__(
        self,
        title: str,
        series: Iterable[Series],
        across: str = "round",
        *,
        from_zero: bool = False,
        log: bool | None = None,
        mark: tuple[int, str] | None = None,
    ) -> None:
        self.series = [one for one in series if one.points]
        points = [point for one in self.series for point in one.points]
        self.x = _counting([x for x, _ in points])
        self.y = _measuring([y for _, y in points], from_zero, log)
        self.title, self.across = f"{title} (log scale)" if self.y.log else title, across
        self.mark = mark if mark and self.x.low < mark[0] < self.x.high else None

    @property
    def legend(self) -> list[Series]:
        return list({one.label: one for one in self.series}.values())

    def path(self, series: Series) -> str:
        """The `points` of an SVG shape."""
        corners = [self._place(*series.points[i]) for i in series.drawn]
        if series.style == "steps":
            corners[1:] = [corner for (_, y), then in pairwise(corners) for corner in ((then[0], y), then)]
        return " ".join(f"{x},{y}" for x, y in corners)

    def dots(self, series: Series) -> Iterator[tuple[float, float, str]]:
        notes = series.notes or (lambda x, y: f"{self.across} {x}: {figure(y)}")
        for i in series.dotted:
            yield *self._place(*series.points[i]), notes(*series.points[i]) if callable(notes) else notes[i]

    def _place(self, x: int, y: float) -> tuple[float, float]:
        """From the left and from the top."""
        return self.x.place(x), round(100 - self.y.place(y), 3)


def curves(records: Iterable[Record]) -> dict[str, list[Point]]:
    """Each metric by round."""
    found: dict[str, list[Point]] = {}
    for record in records:
        for name, value in numbers(record.metrics).items():
            found.setdefault(name, []).append((record.round, value))
    return found


def outline(values: Mapping[int, Collection[float]], share: float = 0) -> list[Point]:
    """Out along a band's lower edge and back along its upper, without `share` of the values at each."""
    ordered = {x: sorted(own) for x, own in values.items()}
    lower, upper = ([(x, _quantile(own, at)) for x, own in ordered.items()] for at in (share, 1 - share))
    return lower + upper[::-1]


def _quantile(ordered: Sequence[float], share: float) -> float:
    """NumPy's takes a hundred times as long for a few values, and a long run has many thousands of these."""
    place = share * (len(ordered) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)


def trouble(record: Record) -> str:
    """Why a round took more than one attempt, or nothing."""
    causes = [f"{name}: {why}" for name, why in record.failed.items()]
    more = [f"and {len(causes) - 5} more"] if len(causes) > 5 else []
    return "; ".join([f"{record.attempts} attempts", *causes[:5], *more]) if record.attempts > 1 else ""


def retries(records: Sequence[Record]) -> Series:
    retried = [record for record in records if record.attempts > 1]
    notes = [f"round {record.round}: {trouble(record)}" for record in retried]
    points = [(record.round, record.delay) for record in retried]
    return Series("failed and tried again", points, style="alarms", notes=notes)
