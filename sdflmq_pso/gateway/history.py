"""Stored readings as the series that the task `csv` takes, for training and before a first answer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from sdflmq_pso.gateway.payloads import Fields, place_of
from sdflmq_pso.gateway.rejects import MAX_FIELDS, RejectedError
from sdflmq_pso.gateway.store import NEWEST, Reading, Store
from sdflmq_pso.gateway.times import Clock, TimeReader
from sdflmq_pso.protocol.sensor_topics import SensorTopics
from sdflmq_pso.tasks.series import Series
from sdflmq_pso.tasks.tables.spelling import key

# A run trains on the newest readings with so many values in all, and on at least so many of each series.
MAX_VALUES, LEAST_ROWS = 2_000_000, 200
# A field is trained on if it is in a tenth of the series' latest readings.
_LATEST, _USUAL = 1000, 0.1
_PACED_BY = 20


def series_of(reading: Reading) -> str:
    return reading.topic if isinstance(reading.content, dict) else place_of(reading.topic)[0]


def in_force(readings: Sequence[Reading], times: TimeReader) -> list[Reading]:
    """One topic's readings with rising times, as `Clock` left them.

    Those that were stored before the gateway knew the param `time` get their own time now.
    """
    kept: list[Reading] = []
    clock = Clock([])
    for reading in readings:
        if times.field and (stamp := times.stamp(reading.content)) is not None:
            try:
                if (own := times.read(stamp)) != reading.time:
                    reading = reading._replace(time=clock.judge(own, reading.heard))
            except RejectedError:
                continue
        while kept and kept[-1].time >= reading.time:
            kept.pop()
        kept.append(reading)
    return kept


@dataclass(frozen=True)
class Question:
    """What a run or a version asks of the readings."""

    times: TimeReader
    target: str | None
    forecasts: bool
    # Of bare values, the field whose readings make the rows. Without one, that is the busiest.
    lead: str | None
    # The keys of the fields that the user has named.
    named: frozenset[str]

    @classmethod
    def of(cls, params: Mapping[str, Any], times: TimeReader) -> "Question":
        kind, target = params.get("kind", "auto"), params.get("target")
        target = target and key(target)
        lead = None if kind == "anomaly" else target
        names = [*filter(None, [target]), *params.get("features", ()), *params.get("categories", ())]
        times = replace(times, field=params.get("time"))
        return cls(times, target, kind not in ("classify", "regress"), lead, frozenset(map(key, names)))


class History:
    """`series` is what `ClientData` takes as its source."""

    def __init__(self, store: Store, topics: SensorTopics, times: TimeReader) -> None:
        self._store, self._topics, self.times = store, topics, times
        # The topics of each series of bare values. Each is replaced, never changed, as several threads read.
        self.joined: dict[str, tuple[str, ...]] = {}

    def last_readings(self) -> Iterator[Reading]:
        """One for each stored topic that the gateway still listens to."""
        for topic in filter(self._topics.wants, self._store.topics()):
            yield from self._store.latest(topic, 1)

    def series(self, params: Mapping[str, Any]) -> Iterator[Series]:
        question, last = Question.of(params, self.times), list(self.last_readings())
        values = sum(len(own.content) + 1 if isinstance(own.content, dict) else 2 for own in last)
        for name in dict.fromkeys(map(series_of, last)):
            if rows := self._rows(name, question, max(LEAST_ROWS, MAX_VALUES // values), NEWEST):
                yield _as_series(name, rows, question, _USUAL)

    def before(self, reading: Reading, question: Question, count: int) -> Series:
        """The last `count` rows of this reading's series before it."""
        name = series_of(reading)
        rows = [row for row in self._rows(name, question, count, reading.id) if row.time < reading.time]
        return _as_series(name, rows, question, 0)

    def values_before(self, reading: Reading) -> Fields:
        """The latest value of each field in a series of bare values."""
        return self._joined(series_of(reading), [reading._replace(id=reading.id - 1)], nearest=False)[0]

    def _rows(self, name: str, question: Question, count: int, before: int) -> list[Reading]:
        if name not in self.joined:
            readings = in_force(self._store.latest(name, count, before), question.times)
            return [reading for reading in readings if isinstance(reading.content, dict)]
        if not (lead := self._lead(name, question, before)):
            return []
        readings = in_force(self._store.latest(lead, count, before), question.times)
        rows = self._joined(name, readings, nearest=not question.forecasts)
        return [reading._replace(content=row) for reading, row in zip(readings, rows, strict=True)]

    def _lead(self, name: str, question: Question, before: int) -> str | None:
        topics = self.joined.get(name, ())
        if question.lead:
            return next((topic for topic in topics if key(place_of(topic)[1]) == question.lead), None)
        recent = {topic: self._store.latest(topic, _PACED_BY, before) for topic in topics}
        pace = {topic: (len(own), own[0].id) for topic, own in recent.items() if own}
        return max(pace, key=pace.__getitem__, default=None)

    def _joined(self, name: str, readings: Sequence[Reading], nearest: bool) -> list[Fields]:
        """For each reading, the latest value of each field, as an answer has it, or else the `nearest`."""
        ids, rows = [reading.id for reading in readings], [Fields() for _ in readings]
        for topic in self.joined.get(name, ()):
            field, earlier = place_of(topic)[1], self._store.beside(topic, ids)
            later = self._store.beside(topic, ids, after=True) if nearest else earlier
            for reading, row, *around in zip(readings, rows, earlier, later, strict=True):
                with suppress(ValueError):
                    _, value = min(filter(None, around), key=lambda own: abs(own[0] - reading.time))
                    if isinstance(value, float):
                        row[field] = value
        return rows


def _as_series(name: str, rows: Sequence[Reading], question: Question, share: float) -> Series:
    """With the fields that are named, or in this share of the latest rows."""
    contents: list[Any] = [row.content for row in rows]
    latest = contents[-_LATEST:] if share else contents
    counts = Counter(chain.from_iterable(latest))
    usual = {field for field, count in counts.most_common(MAX_FIELDS) if count >= share * len(latest)}
    kept = usual | {field for field in set(chain.from_iterable(contents)) if key(field) in question.named}
    kept -= set(question.times.fields(dict.fromkeys(sorted(kept), 0.0)))
    readings = (
        (row.time / 1e6, {field: value for field, value in content.items() if field in kept})
        for row, content in zip(rows, contents, strict=True)
    )
    return Series.of(name, readings, [row.alarm for row in rows])
