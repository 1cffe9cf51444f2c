"""What all clients of a `csv` run share: columns, classes, scaling and model. This needs no pandas."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.params import FEW_CLASSES, MOST_LABELS, CsvParams
from sdflmq_pso.tasks.learners.scaling import pooled
from sdflmq_pso.tasks.sources import natural
from sdflmq_pso.tasks.tables.spelling import key, settled

log = logging.getLogger(__name__)

ByClient = Mapping[str, Mapping[str, Any]]

BUCKETS = 1 << 16  # of a text's hash: few enough that a hash does not single out a name among millions
_BLIND_BUCKETS = 256  # under noise, where no client lists its hashes and each bucket is an input
_DAY_AND_WEEK = [1, 1 / 2, 1 / 3, 7, 7 / 2, 7 / 3]  # days
_YEAR = 365.2425  # days
_UNLIKE = 10  # times: the spread of all targets against a client's own, from which each is scaled apart


def agree(surveys: ByClient, params: CsvParams) -> dict[str, Any]:
    """Features are in order of name, so their order in a file does not matter."""
    surveys = dict(sorted(surveys.items()))
    agreed = settled(surveys.values())
    agreed["dated"] = all(own["dated"] for own in surveys.values())
    spelled: dict[str, str] = {}
    columns: dict[str, dict[str, Any]] = {}
    for client, survey in surveys.items():
        for name, summary in survey["columns"].items():
            # A sensor that never had a reading holds the marker alone, which only other clients can tell.
            dead = summary.get("fixed") and summary.get("mean") in agreed.get("markers", {}).get(name, ())
            own = summary | {"count": 0} if dead else summary
            columns.setdefault(spelled.setdefault(key(name), name), {})[client] = own
    target = next(iter(surveys.values()))["target"]
    agreed |= _target(target, surveys, columns.pop(target), params)
    found = _features(columns, list(surveys), params, needed=agreed["kind"] != "forecast")
    left_out = {name: why for name, why in found.items() if isinstance(why, str)}
    for name, why in left_out.items():
        log.warning("column %r is left out: %s", name, why)
    features = [feature for name, feature in found.items() if name not in left_out]
    if not features and agreed["kind"] != "forecast":
        reasons = "".join(f"; {name!r} is left out: {why}" for name, why in left_out.items())
        raise InputError(f"no column is left to predict {target!r} from{reasons:.300}")
    agreed |= {"features": features, "left_out": left_out}
    return agreed | _model(surveys, agreed) | _split(agreed, params)


def _split(agreed: Mapping[str, Any], params: CsvParams) -> dict[str, Any]:
    """The columns whose cells decide if a row without a time is a test row."""
    if params.split != "stable" or params.time or agreed["kind"] not in ("classify", "regress"):
        return {}
    return {"split": [agreed["target"], *(own["name"] for own in agreed["features"])]}


def assume(params: CsvParams) -> dict[str, Any]:
    """What `agree` gives, from the params alone."""
    agreed = _assumed(params)
    return agreed | _split(agreed, params)


def _assumed(params: CsvParams) -> dict[str, Any]:
    target, scales = params.target or "", {key(name): scale for name, scale in params.scales.items()}
    texts = set(map(key, params.categories))
    given = params.features or (*params.scales, *params.categories)
    names = sorted({key(name): name for name in given if key(name) != key(target)}.values(), key=key)
    classify = params.kind == "classify" or (params.kind == "auto" and params.classes)
    forecast = not classify and params.forecasts
    lacking = [
        name for name in (names if classify else [target, *names]) if key(name) not in {*scales, *texts}
    ]
    if lacking or not (names or forecast) or (classify and len(params.classes) < 2):
        raise InputError(
            "with noise no client tells anything of its rows, so the params must describe the columns: "
            f"ranges={lacking[0] if lacking else 'COLUMN'}:LOW:HIGH,... for each one of numbers, "
            "categories=COLUMN,... for features of text, and classes=A,B,... for a target of classes"
        )
    features = [
        {"name": name, "buckets": _BLIND_BUCKETS}
        if key(name) in texts
        else {"name": name, **scales[key(name)]}
        for name in names
    ]
    agreed = {"target": target, "features": features, "left_out": {}, "dated": bool(params.time)}
    if classify:
        classes = sorted(_merged([dict.fromkeys(params.classes, 1)]), key=natural)
        return agreed | {"kind": "classify", "model": "weighted", "classes": classes}
    if key(target) not in scales:
        raise InputError(f"the target {target!r} is in `categories`: list its values in `classes`")
    scale = scales[key(target)]
    agreed |= {"kind": "regress", **scale, "sign": int(scale["low"] >= 0)}
    series = {"change": scale["std"] / 100, "gap": 0, "cycles": _DAY_AND_WEEK if params.time else []}
    return agreed | {"kind": "forecast", "model": "changes", **series} if forecast else agreed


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


def _target(name: str, surveys: ByClient, summaries: ByClient, params: CsvParams) -> dict[str, Any]:
    classes = _merged([survey.get("classes", {}) for survey in surveys.values()])
    listed = all("classes" in survey for survey in surveys.values())
    texts = [client for client, summary in summaries.items() if "labels" in summary]
    if texts and not listed:
        raise InputError(f"the target {name!r} is text at {texts[0]} but not everywhere: set kind=classify")
    if texts or (listed and 0 < len(classes) <= FEW_CLASSES):
        if not 2 <= len(classes) <= MOST_LABELS:
            raise InputError(f"the target {name!r} needs 2 to {MOST_LABELS} classes, but has {len(classes)}")
        order = sorted(classes, key=natural)
        return {"kind": "classify", "target": name, "classes": order, "counts": [classes[at] for at in order]}
    scale = _scale(name, summaries)
    if not scale["std"]:
        raise InputError(f"the target {name!r} is constant or missing in the training rows")
    sign = sum({sign for survey in surveys.values() for sign in survey["signs"]})
    return {"kind": "forecast" if params.forecasts else "regress", "target": name, **scale, "sign": sign}


def _scale(name: str, summaries: ByClient) -> dict[str, Any]:
    units = {summary["unit"]: client for client, summary in summaries.items() if "unit" in summary}
    if len(units) > 1:
        found = " but ".join(f"in {unit} at {client}" for unit, client in list(units.items())[:2])
        raise InputError(f"column {name!r} is {found}: convert it to one unit")
    return pooled(summaries.values()) | ({"unit": min(units)} if units else {})


def _features(
    columns: Mapping[str, ByClient], clients: list[str], params: CsvParams, needed: bool
) -> dict[str, dict[str, Any] | str]:
    """Each column's encoding, or why it is of no use. The user's own choice overrules the doubts."""
    found: dict[str, dict[str, Any] | str] = {}
    doubts, chosen = {}, set(map(key, (*params.features, *params.categories)))
    for name in sorted(columns, key=key):
        summaries = columns[name].values()
        lacking = [client for client in clients if client not in columns[name]]
        if any(own.get("twice") for own in summaries):
            found[name] = "two columns have that name"
            continue
        found[name] = f"{lacking[0]} lacks it" if lacking else _feature(name, columns[name])
        if key(name) in chosen or isinstance(found[name], str):
            continue
        if all(own["fixed"] for own in summaries):
            found[name] = "it is constant at each client"
        elif 2 * sum(own["id"] for own in summaries) >= len(clients):
            doubts[name] = "it is an id or a row counter (name it in the param `features` if it is not)"
    # A table's only feature may well be a setting that was raised step by step.
    others = any(isinstance(feature, dict) for name, feature in found.items() if name not in doubts)
    return found | doubts if others or not needed else found


def _feature(name: str, summaries: ByClient) -> dict[str, Any] | str:
    filled = {client: summary for client, summary in summaries.items() if summary["count"]}
    texts = [client for client, summary in filled.items() if "labels" in summary]
    if not filled:
        return "it is empty"
    if not texts:
        return {"name": name, **scale} if (scale := _scale(name, filled))["std"] else "it is constant"
    if numbers := [client for client in filled if client not in texts]:
        raise InputError(
            f"column {name!r} is text at {texts[0]} but numbers at {numbers[0]}: "
            "name it in the param `categories`, or its marker in `missing`"
        )
    if sum((own["repeated"] - 0.5) * own["count"] for own in filled.values()) < 0:
        return "it is text whose values hardly repeat"
    hashes = sorted(map(int, list(_merged([own["labels"] for own in filled.values()]))[:MOST_LABELS]))
    return {"name": name, "buckets": BUCKETS, "hashes": hashes} if len(hashes) > 1 else "it is constant"


def _model(surveys: ByClient, agreed: Mapping[str, Any]) -> dict[str, Any]:
    if agreed["kind"] == "classify":
        return {"model": "weighted"}
    if agreed["kind"] == "regress":
        scales = _scales(list(surveys.values()), agreed["std"])
        return {"model": "scaled", "scales": scales} if scales else {}
    if untimed := [client for client, own in surveys.items() if "series" not in own]:
        raise InputError(
            f"{untimed[0]} reads a file beside gateways: name its column of times in the param `time`"
        )
    series = [own["series"] for own in surveys.values()]
    return {
        "model": "changes",
        "change": min((own["change"] for own in series if own["change"]), default=agreed["std"]),
        "gap": min(own["gap"] for own in series),
        "cycles": _cycles(series) if agreed["dated"] else [],
    }


def _cycles(series: Sequence[Mapping[str, Any]]) -> list[float]:
    """The periods, in days, that the rows are close enough to show and last long enough to repeat."""
    months = np.array([own["months"] for own in series], "datetime64[M]")
    years = months.max() - months.min() >= np.timedelta64(18, "M")
    periods = _DAY_AND_WEEK + ([_YEAR, _YEAR / 2, _YEAR / 3] if years else [])
    apart = float(np.median([own["step"] for own in series]))
    span = max(own.get("span", np.inf) for own in series)  # a new gateway has heard only some hours
    return [period for period in periods if 1.9 * apart <= period <= span]


def _scales(surveys: Sequence[Mapping[str, Any]], spread: float) -> dict[str, dict[str, float]]:
    """A scale for each value of the client column, if one scale for all would hide some client's target."""
    parts: dict[str, list[Mapping[str, float]]] = {}
    for label, summary in (pair for own in surveys for pair in own.get("scales", [])):
        parts.setdefault(label, []).append(summary)
    scales = {label: pooled(parts[label]) for label in sorted(parts)}
    least = min((scale["std"] for scale in scales.values() if scale["std"]), default=spread)
    if _UNLIKE * least > spread:
        return {}
    return {label: scale | {"std": scale["std"] or least} for label, scale in scales.items()}
