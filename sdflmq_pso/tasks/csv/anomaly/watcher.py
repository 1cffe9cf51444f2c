"""Watching series: which readings count as normal, and when a series is calibrated again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sdflmq_pso.tasks.csv.anomaly.calibration import LAGS, Calibration, Stretch, calibrate
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.rows import BURST, Rows
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.networks import check_shapes
from sdflmq_pso.tasks.tables.spelling import key

WEIGHTS = "autoregression"
NORMAL, LASTING = 100, 1000  # readings; the defaults of the params of those names
_MOST_BETWEEN = 500  # readings between two calibrations
_HIGHEST = 1000.0  # score


class Detector(NamedTuple):
    """What all series of a model share."""

    prior: Array  # each field's autoregression, as the federation has learnt it
    normal: int
    lasting: int
    least_pause: float
    target: int | None  # the field that is forecast too

    @classmethod
    def of(cls, params: CsvParams, agreed: Mapping[str, Any], weights: Mapping[str, Array]) -> "Detector":
        fields = [key(own["name"]) for own in agreed["features"]]
        check_shapes({WEIGHTS: (len(fields), LAGS)}, weights)
        target = fields.index(key(agreed["target"])) if agreed["target"] else None
        least_pause = BURST if agreed["dated"] else 0.0
        return cls(weights[WEIGHTS], params.normal or NORMAL, params.lasting or LASTING, least_pause, target)

    @property
    def kept(self) -> int:
        """How many of a series' latest readings it is calibrated on."""
        return max(2 * self.lasting, self.normal)


class Watcher:
    """One series. It is calibrated after set numbers of readings, however they are batched."""

    def __init__(self, detector: Detector, earlier: Stretch) -> None:
        """The `earlier` readings are normal, except those that raised an alarm."""
        self._detector = detector
        self._calibration: Calibration | None = None
        self._leapt: Array | float = 0.0
        self._kept, self._count = earlier, len(earlier)
        self._start(earlier[-detector.kept :])

    def watch(self, clock: Array, values: Array, out: Array) -> None:
        """Write each reading's score, the place of its cause and its forecast into a row of `out`."""
        done = 0
        while done < len(clock):
            count = min(len(clock) - done, len(self._kept) - self._count)
            self._take(clock[done : done + count], values[done : done + count], out[done : done + count])
            done += count
            if self._count == len(self._kept):
                self._start(self._kept[-self._detector.kept :])

    def _take(self, clock: Array, values: Array, out: Array) -> None:
        start, end = self._count, self._count + len(clock)
        self._kept.write(start, clock, values)
        self._count = end
        if not self._calibration:
            return
        known = self._kept[:end]
        scores, self._leapt = self._calibration.scores(known, start, self._leapt)
        out[:, 0], out[:, 1] = np.minimum(scores.max(axis=1), _HIGHEST).round(3), scores.argmax(axis=1)
        known.alarms[start:] = out[:, 0] > 1
        if self._detector.target is not None:
            out[:, 2] = self._calibration.forecasts(known, start, self._detector.target)

    def _start(self, kept: Stretch) -> None:
        """Calibrate on what is kept, and make room for the readings until the next time."""
        detector = self._detector
        if kept.alarms.sum() >= detector.lasting:
            kept = kept[-detector.lasting :]
            kept.alarms[:] = False
        if self._calibration or len(kept) >= detector.normal:
            self._calibration = calibrate(kept, detector.prior, detector.least_pause)
            # A leap is forgotten once the series has been quiet for a while.
            recent = kept.alarms[-_MOST_BETWEEN:].any()
            self._leapt = self._calibration.scores(kept, int(kept.alarms.argmax()))[1] if recent else 0.0
            room = min(len(kept) // 4, _MOST_BETWEEN, detector.lasting - int(kept.alarms.sum()))
        else:
            room = detector.normal - len(kept)
        self._kept, self._count = kept.with_room(room), len(kept)


class Watchers:
    """The series of a table or of a gateway, by name."""

    def __init__(self, params: CsvParams, agreed: Mapping[str, Any], weights: Mapping[str, Array]) -> None:
        self._detector = Detector.of(params, agreed, weights)
        self._fields = np.array([own["name"] for own in agreed["features"]], object)
        self._watchers: dict[str, Watcher] = {}
        forecast = [f"next_{agreed['target']}"] if agreed["target"] else []
        self.added, self.history = (*forecast, "score", "alarm", "cause"), self._detector.kept

    def remember(self, rows: Rows, alarms: Array) -> None:
        self._watchers[rows.labels[0]] = Watcher(self._detector, Stretch.of(rows.clock, rows.values, alarms))

    def forget(self, name: str) -> None:
        self._watchers.pop(name, None)

    def answers(self, rows: Rows) -> dict[str, Array]:
        """While a series is learnt, its readings have no score and no alarm. Only an alarm has a cause."""
        found = np.full((len(rows), 3), np.nan)
        for name, start, size in zip(rows.labels, rows.starts.tolist(), rows.sizes.tolist(), strict=True):
            if name not in self._watchers:
                self._watchers[name] = Watcher(self._detector, Stretch.of(rows.clock[:0], rows.values[:0]))
            own = slice(start, start + size)
            self._watchers[name].watch(rows.clock[own], rows.values[own], found[own])
        scores, places, forecasts = found.T
        alarms, causes = scores > 1, np.full(len(rows), np.nan, object)
        causes[alarms] = self._fields[places[alarms].astype(int)]
        return dict(zip(self.added, (forecasts, scores, alarms, causes)[-len(self.added) :], strict=True))
