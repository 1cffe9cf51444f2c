"""What a client tells the coordinator of its table. The values of a text feature go as hashes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData, DataError
from sdflmq_pso.tasks.csv.agree import BUCKETS
from sdflmq_pso.tasks.csv.inputs import label_of
from sdflmq_pso.tasks.csv.params import FEW_CLASSES, MOST_LABELS, CsvParams
from sdflmq_pso.tasks.csv.parts import Layout, Part, arrange, own_parts
from sdflmq_pso.tasks.hashing import alias, hashed
from sdflmq_pso.tasks.learners.examples import kept
from sdflmq_pso.tasks.learners.scaling import blurred, moments, one_digit
from sdflmq_pso.tasks.tables.spelling import Habits

_REPEATS = 3  # a rarer value of a feature may be somebody's name, so not even its hash is sent


def survey(client: ClientData, params: CsvParams) -> dict[str, Any]:
    """Counts, means and hashes come from the training rows alone."""
    layout = Layout.asked(params)
    target, parts = layout.target, own_parts(client, layout, params)
    rows = _joined(parts, client)
    numeric = all(part.rows[target].dtype.kind == "f" for part in parts)
    forecast = numeric and params.forecasts
    arranged = arrange(client, parts, target, params, forecast, gap=0)
    splits = [(part, picks[: kept(len(picks))]) for part, picks in arranged]
    seen = [part.at(slice(picks[-1] + 2) if forecast else picks) for part, picks in splits]
    train = _joined(seen, client)
    found = {
        "target": target,
        "columns": {name: {"twice": True, "count": 0} for part in parts for name in part.repeated}
        | {name: _summary(name, train[name], parts, client) for name in rows.columns},
        "dated": all(part.times.dtype.kind == "M" for part in parts),
        "markers": {name: values for part in parts for name, values in part.markers.items()},
        **Habits.shared(part.habits for part in parts).record(),
        **_answers(rows[target].dropna(), train[target], params),
    }
    if forecast:
        found["series"] = _series(seen, target, params.lags, found["dated"])
    elif numeric and params.client:
        found["scales"] = [[alias(part.label), moments(part.rows[target].to_numpy())] for part in seen]
    return found


def coarse(survey: Mapping[str, Any]) -> dict[str, Any]:
    """The survey without any count of rows, and with figures of one digit."""
    found = {**survey, "columns": {name: _coarse(own) for name, own in survey["columns"].items()}}
    if classes := survey.get("classes"):
        total = sum(classes.values())
        found["classes"] = {name: round(1000 * one_digit(classes[name] / total)) for name in sorted(classes)}
    if series := survey.get("series"):
        found["series"] = series | {name: one_digit(series[name]) for name in ("change", "step", "gap")}
    return found | {"scales": [[label, blurred(own)] for label, own in survey.get("scales", [])]}


def _coarse(column: dict[str, Any]) -> dict[str, Any]:
    if "labels" not in column:
        return column | blurred(column) if "mean" in column else column
    labels, repeated = dict.fromkeys(sorted(column["labels"]), 1), round(column["repeated"], 1)
    return column | {"count": min(column["count"], 1), "labels": labels, "repeated": repeated}


def _joined(parts: Sequence[Part], client: ClientData) -> pd.DataFrame:
    """The columns that all the parts have. One that is empty in a file takes its type from the others."""
    rows = pd.concat([part.rows for part in parts], join="inner", ignore_index=True)
    for name in rows.columns:
        if len({part.rows[name].dtype.kind == "f" for part in parts if part.rows[name].count()}) > 1:
            raise InputError(f"column {name!r} is text in some files of {client.name} and numbers in others")
    return rows


def _summary(name: str, train: "pd.Series[Any]", parts: Sequence[Part], client: ClientData) -> dict[str, Any]:
    units = sorted({part.units[name] for part in parts if name in part.units})
    if len(units) > 1:
        raise DataError(f"column {name!r} has several units in the files of {client.name}", f": {units}")
    groups = [part.rows[name] for part in parts if len(part) > 1] or [train]
    found = {"fixed": all(own.nunique() < 2 for own in groups), "id": all(name in own.ids for own in parts)}
    if train.dtype.kind == "f":
        return found | moments(train.to_numpy()) | ({"unit": units[0]} if units else {})
    labels: Counter[str] = Counter()
    for label, count in Counter(train.dropna()).most_common(MOST_LABELS):
        if count >= _REPEATS:
            labels[str(hashed(label) % BUCKETS)] += count
    count = int(train.count())
    return found | {"count": count, "labels": dict(labels), "repeated": labels.total() / max(count, 1)}


def _answers(answers: "pd.Series[Any]", train: "pd.Series[Any]", params: CsvParams) -> dict[str, Any]:
    """The signs of a target of numbers, and the classes of one that has or may have classes."""
    found, count = {}, answers.nunique()
    if answers.dtype.kind == "f":
        found = {"signs": sorted({int(sign) for sign in np.unique(np.sign(answers)) if sign})}
        if params.kind != "auto" or params.time or count > FEW_CLASSES or (answers % 1).any():
            return found
    elif count > MOST_LABELS:
        raise InputError(f"the target {answers.name!r} has {count} classes; the limit is {MOST_LABELS}")
    counts = Counter(train.dropna())
    return found | {"classes": {label_of(value): counts[value] for value in sorted(answers.unique())}}


def _series(parts: Sequence[Part], target: str, lags: int, dated: bool) -> dict[str, Any]:
    changes = pd.concat([part.rows[target].dropna().diff().abs() for part in parts])
    series: dict[str, Any] = {
        "change": moments(changes.to_numpy())["mean"],
        "step": float(np.median(np.concatenate([np.diff(part.clock) for part in parts]))),
        "gap": min(part.long_gap(target, lags) for part in parts),
    }
    if dated:
        months = np.concatenate([part.times for part in parts]).astype("datetime64[M]")
        series["months"] = [str(months.min()), str(months.max())]
    return series
