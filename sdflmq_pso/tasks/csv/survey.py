"""What a client tells of its table, and the model that the coordinator chooses from all the answers.

A client of version 0.1 knows the plain models alone, and reads `61%` as a category. Its survey lists no
`models`, and one such survey keeps the whole run to what that version can do.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData
from sdflmq_pso.tasks.csv import columns
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Layout, Part, arrange, joined, own_parts
from sdflmq_pso.tasks.learners.examples import kept
from sdflmq_pso.tasks.learners.scaling import moments, pooled
from sdflmq_pso.tasks.tables.numbers import markers, warn_of_markers
from sdflmq_pso.tasks.tables.spelling import Habits

log = logging.getLogger(__name__)

Surveys = Mapping[str, Mapping[str, Any]]

_MODELS = {"classify": "weighted", "regress": "scaled", "forecast": "changes"}
_YEAR = 365.2425  # days
_UNLIKE = 10  # times: the spread of all targets against a client's own, from which each is scaled apart


def survey(client: ClientData, params: CsvParams) -> dict[str, Any]:
    layout = Layout.asked(params)
    target, parts = layout.target, own_parts(client, layout, params)
    numeric = all(part.rows[target].dtype.kind == "f" for part in parts)
    forecast = params.kind == "forecast" or (params.kind == "auto" and bool(params.time) and numeric)

    def trained_on(parts: Sequence[Part]) -> list[Part]:
        splits = [
            (part, rows[: kept(len(rows))]) for part, rows in arrange(client, parts, target, params, forecast)
        ]
        return [part.at(slice(rows[-1] + 2) if forecast else rows) for part, rows in splits]

    seen, rows = trained_on(parts), joined([part.rows for part in parts], client)
    found = columns.describe(rows, joined([part.rows for part in seen], client), target, params)
    units = {name: unit for name, unit in _units(parts, client).items() if name in rows}
    for name, unit in units.items():
        found["columns"][name]["unit"] = unit
    found["measures"] = {name: found["columns"][name] for name in units if name != target}
    if names := list(found["measures"]):
        as_text = trained_on(own_parts(client, replace(layout, texts=(*layout.texts, *names)), params))
        texts = columns.summaries(joined([part.rows for part in as_text], client))
        found["columns"] |= {name: texts[name] for name in names}
    found["dated"] = all(part.times.dtype.kind == "M" for part in parts)
    found["models"] = list(_MODELS.values())
    found["markers"] = markers(
        {str(name): own.to_numpy() for name, own in rows.items() if own.dtype.kind == "f"}
    )
    if forecast:
        found["series"] = _series(seen, target, found["dated"])
    elif numeric and params.client:
        found["scales"] = [[part.label, moments(part.rows[target].to_numpy())] for part in seen]
    return found | Habits.shared(part.habits for part in parts).record()


def _units(parts: Sequence[Part], client: ClientData) -> dict[str, str]:
    units: dict[str, str] = {}
    for name, unit in (pair for part in parts for pair in part.units.items()):
        if units.setdefault(name, unit) != unit:
            raise InputError(
                f"column {name!r} is in {units[name]} and in {unit} in the files of {client.name}"
            )
    return units


def _series(parts: Sequence[Part], target: str, dated: bool) -> dict[str, Any]:
    changes = pd.concat([part.rows[target].dropna().diff().abs() for part in parts])
    series: dict[str, Any] = {"change": moments(changes.to_numpy())["mean"]}
    if dated:
        gaps = np.concatenate([np.diff(part.times) for part in parts]) / np.timedelta64(1, "D")
        months = np.concatenate([part.times for part in parts]).astype("datetime64[M]")
        series |= {"days_apart": float(np.median(gaps)), "months": [str(months.min()), str(months.max())]}
    return series


def agree(surveys: Surveys, params: CsvParams) -> dict[str, Any]:
    earlier = sorted(name for name, own in surveys.items() if "models" not in own)
    agreed = columns.settle(surveys, params, measured=not earlier)
    agreed |= Habits.shared(map(Habits.of, surveys.values())).record()
    warn_of_markers(own.get("markers", {}) for own in surveys.values())
    model = _MODELS[agreed["kind"]]
    if lacking := sorted(name for name, own in surveys.items() if model not in own.get("models", [])):
        log.warning("%s runs an earlier sdflmq-pso, so all clients train that version's model", lacking[0])
        return agreed
    if model == "scaled":
        scales = _scales(surveys, agreed["std"])
        return agreed | {"model": model, "scales": scales} if scales else agreed
    if model == "changes":
        series = [own["series"] for own in surveys.values()]
        change = min((own["change"] for own in series if own["change"]), default=agreed["std"])
        agreed |= {"change": change, "cycles": _cycles(series) if agreed["dated"] else []}
    return agreed | {"model": model}


def _cycles(series: Sequence[Mapping[str, Any]]) -> list[float]:
    """The periods, in days, that the rows are close enough to show and last long enough to repeat."""
    months = np.array([own["months"] for own in series], "datetime64[M]")
    periods = [1, 1 / 2, 1 / 3, 7, 7 / 2, 7 / 3]
    if months.max() - months.min() >= np.timedelta64(18, "M"):
        periods += [_YEAR, _YEAR / 2, _YEAR / 3]
    apart = float(np.median([own["days_apart"] for own in series]))
    return [period for period in periods if period >= 1.9 * apart]


def _scales(surveys: Surveys, spread: float) -> dict[str, dict[str, float]]:
    """A scale for each value of the client column, if one scale for all would hide some client's target."""
    parts: dict[str, list[Mapping[str, float]]] = {}
    spelled: dict[str, str] = {}
    for _, own in sorted(surveys.items()):
        for label, summary in own.get("scales", []):
            parts.setdefault(spelled.setdefault(label.casefold(), label), []).append(summary)
    scales = {label: pooled(parts[label]) for label in sorted(parts)}
    least = min((scale["std"] for scale in scales.values() if scale["std"]), default=spread)
    if _UNLIKE * least > spread:
        return {}
    return {label: scale | {"std": scale["std"] or least} for label, scale in scales.items()}
