"""What a client tells the coordinator of its table. The values of a text feature go as hashes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData, DataError
from sdflmq_pso.tasks.csv.agree import BUCKETS
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.owned import own_parts
from sdflmq_pso.tasks.csv.params import FEW_CLASSES, MOST_LABELS, CsvParams
from sdflmq_pso.tasks.csv.parts import Part
from sdflmq_pso.tasks.csv.rows import BURST
from sdflmq_pso.tasks.csv.splitting import splits_of
from sdflmq_pso.tasks.hashing import alias, hashed
from sdflmq_pso.tasks.learners.scaling import blurred, moments, one_digit
from sdflmq_pso.tasks.tables.spelling import Habits, label

_REPEATS = 3  # a rarer value of a feature may be somebody's name, so not even its hash is sent


def survey(client: ClientData, params: CsvParams) -> dict[str, Any]:
    """Counts, means and hashes come from the training rows alone."""
    layout = Layout.asked(params)
    target, parts = layout.target or "", own_parts(client, layout, params)
    # A topic may lack a field that another has. In a client's files, that is a mistake.
    names = _columns(parts, client, everywhere=client.source is None)
    answers = _column(parts, target)
    numeric = answers.dtype.kind == "f"
    forecast, least_gap = numeric and params.forecasts, 0 if client.source is None else BURST
    splits = splits_of(
        client,
        parts,
        target,
        params,
        least_gap if forecast else None,
        names if params.split == "stable" else (),
    )
    seen = [own.part.at(slice(own.train[-1] + 2) if forecast else np.sort(own.train)) for own in splits]
    found = {
        "target": target,
        "columns": {name: {"twice": True, "count": 0} for part in parts for name in part.repeated}
        | {name: _summary(name, _column(seen, name), parts, client) for name in names},
        **spelt(parts),
        **_answers(answers.dropna(), _column(seen, target), params),
    }
    if forecast:
        found["series"] = _series(seen, target, params.lags, found["dated"], least_gap)
        if client.source is not None:
            found["series"]["span"] = one_digit(max(float(np.ptp(part.clock)) for part in seen))
    elif numeric and params.client and client.source is None:
        found["scales"] = [[alias(part.label), moments(part.rows[target].to_numpy())] for part in seen]
    return found


def spelt(parts: Sequence[Part]) -> dict[str, Any]:
    """The entries of a survey that tell how its tables are written."""
    return {
        "dated": all(part.times.dtype.kind == "M" for part in parts),
        "markers": {name: values for part in parts for name, values in part.markers.items()},
        **Habits.shared(part.habits for part in parts).record(),
        **({"skipped": skipped} if (skipped := sum(part.skipped for part in parts)) else {}),
    }


def described(name: str, parts: Sequence[Part]) -> dict[str, bool]:
    """Whether a column is constant, and whether it looks like an id, in the parts that have it."""
    groups = [part.rows[name] for part in parts if len(part) > 1] or [_column(parts, name)]
    return {"fixed": all(map(_is_constant, groups)), "id": all(name in own.ids for own in parts)}


def coarse(survey: Mapping[str, Any]) -> dict[str, Any]:
    """The survey without any count of rows, and with figures of one digit."""
    found = {**survey, "columns": {name: _coarse(own) for name, own in survey["columns"].items()}}
    found.pop("skipped", None)
    if classes := survey.get("classes"):
        total = sum(classes.values())
        found["classes"] = {name: round(1000 * one_digit(classes[name] / total)) for name in sorted(classes)}
    if series := survey.get("series"):
        found["series"] = series | {name: one_digit(series[name]) for name in ("change", "step", "gap")}
    return found | {"scales": [[name, blurred(own)] for name, own in survey.get("scales", [])]}


def _coarse(column: dict[str, Any]) -> dict[str, Any]:
    if "labels" not in column:
        return column | blurred(column) if "mean" in column else column
    labels, repeated = dict.fromkeys(sorted(column["labels"]), 1), round(column["repeated"], 1)
    return column | {"count": min(column["count"], 1), "labels": labels, "repeated": repeated}


def _columns(parts: Sequence[Part], client: ClientData, everywhere: bool) -> list[str]:
    """The columns that all the parts have or, unless `everywhere`, that any has."""
    uses = Counter(name for part in parts for name in part.rows.columns)
    names = [name for name, count in uses.items() if count == len(parts) or not everywhere]
    for name in names:
        if len({own.dtype.kind == "f" for own in _filled(parts, name)}) > 1:
            raise InputError(f"column {name!r} is text in some files of {client.name} and numbers in others")
    return names


def _filled(parts: Sequence[Part], name: str) -> "list[pd.Series[Any]]":
    return [own for part in parts if name in part.rows and (own := part.rows[name]).count()]


def _column(parts: Sequence[Part], name: str) -> "pd.Series[Any]":
    """Of all parts. One in which it is empty has no say in its type."""
    empty = next((part.rows[name][:0] for part in parts if name in part.rows), pd.Series(dtype=float))
    return pd.concat(_filled(parts, name) or [empty], ignore_index=True)


def _summary(name: str, train: "pd.Series[Any]", parts: Sequence[Part], client: ClientData) -> dict[str, Any]:
    units = sorted({part.units[name] for part in parts if name in part.units})
    if len(units) > 1:
        raise DataError(f"column {name!r} has several units in the files of {client.name}", f": {units}")
    found: dict[str, Any] = described(name, [part for part in parts if name in part.rows])
    if train.dtype.kind == "f":
        return found | moments(train.to_numpy()) | ({"unit": units[0]} if units else {})
    labels: Counter[str] = Counter()
    for text, count in train.value_counts().head(MOST_LABELS).to_dict().items():
        if count >= _REPEATS:
            labels[str(hashed(str(text)) % BUCKETS)] += count
    count = int(train.count())
    return found | {"count": count, "labels": dict(labels), "repeated": labels.total() / max(count, 1)}


def _is_constant(values: "pd.Series[Any]") -> bool:
    return values.head(100).nunique() < 2 and values.nunique() < 2


def _answers(answers: "pd.Series[Any]", train: "pd.Series[Any]", params: CsvParams) -> dict[str, Any]:
    """The signs of a target of numbers, and the classes of one that has or may have classes."""
    found, count = {}, answers.nunique()
    if answers.dtype.kind == "f":
        found = {"signs": sorted({int(sign) for sign in np.unique(np.sign(answers)) if sign})}
        if params.kind != "auto" or params.time or count > FEW_CLASSES or (answers % 1).any():
            return found
    elif count > MOST_LABELS:
        raise InputError(f"the target {answers.name!r} has {count} classes; the limit is {MOST_LABELS}")
    counts = train.value_counts().to_dict()
    return found | {"classes": {label(value): counts.get(value, 0) for value in sorted(answers.unique())}}


def _series(parts: Sequence[Part], target: str, lags: int, dated: bool, least_gap: float) -> dict[str, Any]:
    changes = pd.concat([part.rows[target].dropna().diff().abs() for part in parts])
    series: dict[str, Any] = {
        "change": moments(changes.to_numpy())["mean"],
        "step": float(np.median(np.concatenate([np.diff(part.clock) for part in parts]))),
        "gap": max(least_gap, min(part.long_gap(target, lags) for part in parts)),
    }
    if dated:
        months = np.concatenate([part.times[[0, -1]] for part in parts]).astype("datetime64[M]")
        series["months"] = [str(months.min()), str(months.max())]
    return series
