"""The columns of users' own tables: what each holds, and what the clients agree on."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.learners.scaling import moments, pooled
from sdflmq_pso.tasks.sources import natural
from sdflmq_pso.tasks.tables.spelling import key

log = logging.getLogger(__name__)

MOST_LABELS = 100  # classes of the target, or categories of a feature
FEW_CLASSES = 10  # whole numbers that a target may take and still be thought classes
_REPEATS = 3  # a rarer value of a feature may be somebody's name, so it stays at home


def label_of(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def _is_text(values: "pd.Series[Any]") -> bool:
    return values.dtype.kind != "f"


def _counts(values: "pd.Series[Any]") -> dict[str, int]:
    return {label_of(value): count for value, count in Counter(values.dropna()).most_common()}


def summaries(train: pd.DataFrame) -> dict[str, dict[str, Any]]:
    columns: dict[str, dict[str, Any]] = {}
    for name, values in train.items():
        if _is_text(values):
            common = {label: count for label, count in _counts(values).items() if count >= _REPEATS}
            common = dict(list(common.items())[:MOST_LABELS])
            columns[str(name)] = {"count": int(values.count()), "labels": common}
        else:
            columns[str(name)] = moments(values.to_numpy())
    return columns


def describe(own: pd.DataFrame, train: pd.DataFrame, target: str, params: CsvParams) -> dict[str, Any]:
    """One client's survey. Only the names of the target's classes come from beyond its training rows."""
    answers = own[target].dropna()
    survey = {"target": target, "columns": summaries(train), "text": _is_text(answers) and len(answers) > 0}
    guessed = params.kind == "auto" and not params.time
    if _is_text(answers):
        if answers.nunique() > MOST_LABELS:
            raise InputError(
                f"the target {target!r} has {answers.nunique()} classes; the limit is {MOST_LABELS}"
            )
    elif not guessed or answers.nunique() > FEW_CLASSES or (answers % 1).any():
        return survey
    return survey | {"classes": dict.fromkeys(_counts(answers), 0) | _counts(train[target])}


def _merged(counts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Labels that differ only in letter case are one, under the commonest spelling."""
    total: Counter[str] = Counter()
    for own in counts:
        total.update(own)
    spelling: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for label in sorted(total, key=lambda label: (-total[label], label)):
        merged[spelling.setdefault(label.casefold(), label)] += total[label]
    return dict(merged.most_common())


def settle(surveys: Mapping[str, Mapping[str, Any]], params: CsvParams, measured: bool) -> dict[str, Any]:
    """What all clients share. Columns are in order of name, so their order in a file does not matter.

    Columns with a unit are numbers if `measured`, and otherwise categories.
    """
    surveys = dict(sorted(surveys.items()))
    spelled: dict[str, str] = {}
    columns: dict[str, dict[str, Any]] = {}
    for client, survey in surveys.items():
        for name, summary in (survey["columns"] | (survey["measures"] if measured else {})).items():
            columns.setdefault(spelled.setdefault(key(name), name), {})[client] = summary
    target = next(iter(surveys.values()))["target"]
    agreed = _target(target, surveys, columns.pop(target), params)
    features, left_out = [], {}
    for name in sorted(columns, key=key):
        lacking = [client for client in surveys if client not in columns[name]]
        feature = f"{lacking[0]} lacks it" if lacking else _feature(name, columns[name])
        if isinstance(feature, str):
            left_out[name] = feature
            log.warning("column %r is left out: %s", name, feature)
        else:
            features.append(feature)
    if not features and agreed["kind"] != "forecast":
        reasons = "".join(f"; {name!r} is left out: {why}" for name, why in left_out.items())
        raise InputError(f"no column is left to predict {target!r} from{reasons:.300}")
    dated = all(survey["dated"] for survey in surveys.values())
    return agreed | {"features": features, "left_out": left_out, "dated": dated}


def _target(
    name: str, surveys: Mapping[str, Mapping[str, Any]], summaries: Mapping[str, Any], params: CsvParams
) -> dict[str, Any]:
    classes = _merged([survey.get("classes", {}) for survey in surveys.values()])
    listed = all("classes" in survey for survey in surveys.values())
    texts = [client for client, survey in surveys.items() if survey["text"]]
    if texts and not listed:
        raise InputError(f"the target {name!r} is text at {texts[0]} but not everywhere: set kind=classify")
    if texts or (listed and 0 < len(classes) <= FEW_CLASSES):
        if not 2 <= len(classes) <= MOST_LABELS:
            raise InputError(f"the target {name!r} needs 2 to {MOST_LABELS} classes, but has {len(classes)}")
        order = sorted(classes, key=natural)
        return {"kind": "classify", "target": name, "classes": order, "counts": [classes[at] for at in order]}
    scale = pooled(summary for summary in summaries.values() if "mean" in summary)
    if not scale["std"]:
        raise InputError(f"the target {name!r} is constant or missing in the training rows")
    kind = "forecast" if params.kind == "forecast" or (params.kind == "auto" and params.time) else "regress"
    return {"kind": kind, "target": name, **scale, **_unit(name, summaries)}


def _unit(name: str, summaries: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    units = {summary["unit"]: client for client, summary in summaries.items() if "unit" in summary}
    if len(units) > 1:
        found = " but ".join(f"in {unit} at {client}" for unit, client in list(units.items())[:2])
        raise InputError(f"column {name!r} is {found}: convert it to one unit")
    return {"unit": min(units)} if units else {}


def _feature(name: str, summaries: Mapping[str, Mapping[str, Any]]) -> dict[str, Any] | str:
    """The column's encoding, or why it is of no use."""
    filled = {client: summary for client, summary in summaries.items() if summary["count"]}
    texts = [client for client, summary in filled.items() if "labels" in summary]
    if not filled:
        return "it is empty"
    if not texts:
        scale = pooled(filled.values())
        return {"name": name, **scale, **_unit(name, filled)} if scale["std"] else "it is constant"
    if numbers := [client for client in filled if client not in texts]:
        raise InputError(
            f"column {name!r} is text at {texts[0]} but numbers at {numbers[0]}: "
            "name it in the param `categories`, or its marker in `missing`"
        )
    labels = dict(list(_merged([summary["labels"] for summary in filled.values()]).items())[:MOST_LABELS])
    if 2 * sum(labels.values()) < sum(summary["count"] for summary in filled.values()):
        return "it is text whose values hardly repeat"
    return {"name": name, "categories": sorted(labels, key=natural)} if len(labels) > 1 else "it is constant"
