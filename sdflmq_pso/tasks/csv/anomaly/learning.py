"""A client's part in `kind=anomaly`: its survey, what it adds to the shared model, and that model's test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean, Metric, pool
from sdflmq_pso.tasks.base import ClientData, Split
from sdflmq_pso.tasks.csv.anomaly.calibration import LAGS, WINDOW, Stretch, calibrate
from sdflmq_pso.tasks.csv.anomaly.watcher import WEIGHTS, Detector
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.owned import own_parts
from sdflmq_pso.tasks.csv.params import FEWEST_NORMAL, CsvParams
from sdflmq_pso.tasks.csv.parts import Part, check, rows_of
from sdflmq_pso.tasks.csv.survey import described, spelt
from sdflmq_pso.tasks.learners.examples import KEPT, Array, kept
from sdflmq_pso.tasks.tables.spelling import key

_FEWEST = int(np.ceil(FEWEST_NORMAL / KEPT**2))  # readings of a series, so that validation has a calibration
_PLANTED = (1, -4, 16, -64)  # the sizes of the faults, in a field's mean change


def survey(client: ClientData, params: CsvParams) -> dict[str, Any]:
    """Names, and no figure: normal operation is each client's own."""
    parts = _parts(client, Layout.asked(params), params)
    names = dict.fromkeys(name for part in parts for name in part.rows.columns)
    columns: dict[str, Any] = {name: {"twice": True} for part in parts for name in part.repeated}
    for name in names:
        filled = [part for part in parts if name in part.rows and part.rows[name].count()]
        numbers = [part for part in filled if part.rows[name].dtype.kind == "f"]
        columns[name] = {"numbers": bool(numbers), **described(name, numbers)}
    return {"columns": columns, **spelt(parts)}


class AnomalyLearner:
    """Its model is each field's autoregression, towards which every series' own is drawn."""

    def __init__(self, client: ClientData, params: CsvParams, agreed: Mapping[str, Any]) -> None:
        parts = _parts(client, Layout.to_learn(params, agreed), params)
        check(parts, params, agreed)
        self.model = {WEIGHTS: np.zeros((len(agreed["features"]), LAGS), np.float32)}
        self._params, self._agreed = params, agreed
        self._series = [_stretch(part, agreed) for part in parts]
        if not any(own.fresh.any() for own in self._series):
            raise InputError(f"{client.name} has none of the fields that are watched")

    def train(self, round: int) -> tuple[int, dict[str, float]]:
        """Each field moves to the mean of its series' own coefficients. One that the client lacks stays."""
        detector = Detector.of(self._params, self._agreed, self.model)
        totals, counts, examples = np.zeros(detector.prior.shape), np.zeros((len(detector.prior), 1)), 0
        for series in self._series:
            cut = kept(kept(len(series))) if self._params.holdout else kept(len(series))
            train = series[:cut][-detector.kept :]
            found = calibrate(train, detector.prior, detector.least_pause)
            totals += found.model.coefficients * found.watched[:, None]
            counts += found.watched[:, None]
            examples += len(train) - int(train.alarms.sum())
        np.copyto(self.model[WEIGHTS], totals / np.maximum(counts, 1), where=counts > 0)
        return examples, {}

    def evaluate(self, split: Split = "test") -> dict[str, Metric]:
        detector = Detector.of(self._params, self._agreed, self.model)
        every = np.ones(len(detector.prior), bool)
        series = [own if split == "test" else own[: kept(len(own))] for own in self._series]
        return pool(_tested(detector, own, every) for own in series)


def compare(
    client: ClientData, versions: Sequence[tuple[CsvParams, Mapping[str, Any], Mapping[str, Array]]]
) -> list[dict[str, Metric]]:
    """Both must find the faults in the candidate's fields. One that a version lacks, it finds by chance."""
    (params, agreed, _), fields = versions[0], [own["name"] for own in versions[0][1]["features"]]
    parts = _parts(client, Layout.to_learn(params, agreed), params)
    series, scores = [_stretch(part, agreed) for part in parts], []
    for own_params, own_agreed, weights in versions:
        detector, watched = Detector.of(own_params, own_agreed, weights), own_agreed["features"]
        priors = {key(own["name"]): prior for own, prior in zip(watched, detector.prior, strict=True)}
        prior = np.array([priors.get(key(name), np.zeros(LAGS)) for name in fields])
        known = np.array([key(name) in priors for name in fields])
        scores.append(pool(_tested(detector._replace(prior=prior), own, known) for own in series))
    return scores


def _parts(client: ClientData, layout: Layout, params: CsvParams) -> list[Part]:
    parts = [part for part in own_parts(client, layout, params) if len(part) >= _FEWEST]
    if not parts:
        raise InputError(f"{client.name} has no series of {_FEWEST} rows or more in {client.origin}")
    for part in parts:
        part.distinct()  # which refuses mixed series
    return parts


def _stretch(part: Part, agreed: Mapping[str, Any]) -> Stretch:
    rows = rows_of([part], agreed["features"])
    return Stretch.of(rows.clock, rows.values, part.alarms)


def _tested(detector: Detector, series: Stretch, known: Array) -> dict[str, Metric]:
    """Calibrate on the rows before the last fifth, and plant faults in that fifth.

    `error` is the chance that a reading with a planted fault scores no higher than one without: 1 less the
    area under the ROC curve. No threshold enters it, so it cannot be won by alarming always or never.
    """
    cut = kept(len(series))
    calibration = calibrate(series[:cut][-detector.kept :], detector.prior, detector.least_pause)
    series = series[: cut + detector.kept]
    test = series[cut:]
    changes = np.abs(np.diff(series.values, axis=0))
    sizes = np.nansum(changes, axis=0) / np.maximum((changes > 0).sum(axis=0), 1)
    # Faults and pauses take turns, and each lasts for two windows.
    faulty, normal = np.arange(len(test)) // (2 * WINDOW) % 2 == 0, ~test.alarms
    faults = np.append(np.zeros(cut), faulty)[:, None] * sizes
    clean, errors = calibration.scores(series, cut)[0] * known, Mean(0, 0)
    for size in _PLANTED:
        scores = calibration.scores(replace(series, values=series.values + size * faults), cut)[0] * known
        for field in np.flatnonzero(sizes > 0):
            errors += _misranked(scores[normal & faulty, field], clean[normal, field])
    alarms = clean.max(axis=1) > 1
    by_chance = Mean(errors.count / 2, errors.count)
    return {"error": errors, "error_chance": by_chance, "alarm_rate": Mean(alarms.sum(), len(alarms))}


def _misranked(faulty: Array, clean: Array) -> Mean:
    """For each faulty score, the share of clean ones above it. A tie counts half."""
    clean = np.sort(clean)
    below = (np.searchsorted(clean, faulty, "left") + np.searchsorted(clean, faulty, "right")) / 2
    return Mean((1 - below / max(len(clean), 1)).sum(), len(faulty))
