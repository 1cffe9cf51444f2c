"""One live version's answers to readings. The values are the `Predictor`'s, which `predict` shares."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sdflmq_pso.gateway.history import History, Question, series_of
from sdflmq_pso.gateway.intake import Taken
from sdflmq_pso.gateway.payloads import Fields, Value, place_of
from sdflmq_pso.gateway.store import Reading
from sdflmq_pso.gateway.times import as_text
from sdflmq_pso.tasks import TaskModel
from sdflmq_pso.tasks.csv.stream import Predictor
from sdflmq_pso.tasks.tables.spelling import key

# The live error is that of so many of the latest answers.
ERROR_WINDOW = 1000


class Answer(NamedTuple):
    reading: Reading
    series: str
    # What is published: `time`, `version`, and the columns that `predict` adds.
    message: dict[str, Any]


@dataclass(slots=True)
class _Series:
    # The last row's answer, and the id of the last reading that was answered.
    values: dict[str, Any]
    at: int = 0
    # Of bare values: each field's latest, and the fields that have come since the last row.
    latest: Fields = field(default_factory=dict)
    fresh: set[str] = field(default_factory=set)
    # The last value of the target, and the forecast of the next.
    last: float | None = None
    forecast: float | None = None


class LiveError:
    """The root mean square error of the latest answers, or for classes the share of wrong ones."""

    def __init__(self, classes: bool) -> None:
        self._classes, self._errors = classes, deque[float](maxlen=ERROR_WINDOW)

    def add(self, answer: Any, truth: Value) -> None:
        if self._classes and answer is not None:
            label = truth if isinstance(truth, str) else f"{truth:.15g}"
            self._errors.append(str(answer).casefold() != label.casefold())
        elif isinstance(answer, float) and isinstance(truth, float):
            self._errors.append((answer - truth) ** 2)

    @property
    def value(self) -> float | None:
        if not (errors := self._errors.copy()):
            return None
        mean = sum(errors) / len(errors)
        return mean if self._classes else math.sqrt(mean)


class Answerer:
    """One thread at a time. `stored(id)` returns once the readings up to that id can be read back."""

    def __init__(
        self, version: int, model: TaskModel, history: History, stored: Callable[[int], None]
    ) -> None:
        self.version, self._model, self._predictor = version, model, Predictor(model)
        self._history, self._stored = history, stored
        self.question = Question.of({**model.params, "kind": model.agreed["kind"]}, history.times)
        self.columns: Sequence[str] = self._predictor.columns
        # The baseline of a forecast is that nothing changes.
        self.error, self.baseline = LiveError(model.agreed["kind"] == "classify"), LiveError(False)
        self._series: dict[str, _Series] = {}

    def anew(self) -> "Answerer":
        return Answerer(self.version, self._model, self._history, self._stored)

    def forget(self, series: str | None = None) -> None:
        """One series, or all. The next reading then brings its past back from the store."""
        for name in [series] if series else list(self._series):
            self._series.pop(name, None)
            self._predictor.forget(name)

    def answer(self, batch: Sequence[Taken]) -> list[Answer]:
        """One answer for each reading, in order."""
        answers: list[Answer] = []
        waiting: list[tuple[Reading, str, Fields | None]] = []
        for reading, _, corrects in batch:
            own = self._series.get(name := series_of(reading))
            if own and (corrects or reading.id <= own.at):
                # The series goes back in time, so what came before must be answered from its old past.
                answers, waiting, own = answers + self._predict(waiting), [], None
            own = own or self._recall(name, reading)
            own.at = reading.id
            waiting.append((reading, name, self._row(reading, own)))
        return answers + self._predict(waiting)

    def _recall(self, name: str, reading: Reading) -> _Series:
        self.forget(name)
        self._stored(reading.id - 1)
        if self._predictor.history:
            self._predictor.remember(self._history.before(reading, self.question, self._predictor.history))
        own = self._series[name] = _Series(dict.fromkeys(self.columns))
        if not isinstance(reading.content, dict):
            own.latest = self._history.values_before(reading)
        return own

    def _row(self, reading: Reading, own: _Series) -> Fields | None:
        """The row that a reading makes. A bare value that makes none gets its series' latest answer."""
        if isinstance(reading.content, dict):
            return reading.content
        name, question = place_of(reading.topic)[1], self.question
        own.latest[name] = reading.content
        if question.lead:
            paces = not question.forecasts or key(name) == question.lead
        else:
            # The busiest field is the first to come again, and another takes over if it falls silent.
            paces = name in own.fresh
            own.fresh = {name} if paces else own.fresh | {name}
        return dict(own.latest) if paces else None

    def _predict(self, waiting: Sequence[tuple[Reading, str, Fields | None]]) -> list[Answer]:
        rows = [(name, reading.time / 1e6, row) for reading, name, row in waiting if row is not None]
        found, answers = iter(self._predictor.answer(rows) if rows else ()), []
        for reading, name, row in waiting:
            own = self._series[name]
            if row is not None:
                own.values = next(found)
                self._score(reading, own)
            message = {"time": self._time(reading), "version": self.version, **own.values}
            answers.append(Answer(reading, name, message))
        return answers

    def _score(self, reading: Reading, own: _Series) -> None:
        if not (target := self.question.target):
            return
        content = reading.content
        fields = content if isinstance(content, dict) else {place_of(reading.topic)[1]: content}
        truth = next((value for name, value in fields.items() if key(name) == target), None)
        answer = own.values[self.columns[0]]
        if not self.question.forecasts:
            if truth is not None:
                self.error.add(answer, truth)
            return
        if isinstance(truth, float):
            if own.forecast is not None and answer is not None:
                self.error.add(own.forecast, truth)
                self.baseline.add(own.last, truth)
            own.last = truth
        own.forecast = answer

    def _time(self, reading: Reading) -> Value | int:
        """As the sensor wrote it, so that a flow can match an answer with its reading."""
        if (stamp := self.question.times.stamp(reading.content)) is None:
            return as_text(reading.time)
        return int(stamp) if isinstance(stamp, float) and stamp.is_integer() and stamp < 2**63 else stamp
