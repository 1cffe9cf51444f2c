"""Which fields are watched. Each series is scaled by its own client, so no mean or spread is needed."""

import logging
from collections.abc import Mapping
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.tables.spelling import key, settled

log = logging.getLogger(__name__)


def agree(surveys: Mapping[str, Mapping[str, Any]], params: CsvParams) -> dict[str, Any]:
    """A field that any client can watch is watched. Clients need not have the same ones."""
    columns: dict[str, list[tuple[str, Mapping[str, Any]]]] = {}
    for _, survey in sorted(surveys.items()):
        for name, summary in survey["columns"].items():
            columns.setdefault(key(name), []).append((name, summary))
    chosen, fields, left_out = set(map(key, _named(params))), [], {}
    for short, found in sorted(columns.items()):
        name = found[0][0]
        if why := _useless([summary for _, summary in found], short in chosen):
            log.warning("column %r is left out: %s", name, why)
            left_out[name] = why
        else:
            fields.append(name)
    if not fields:
        reasons = "".join(f"; {name!r} is left out: {why}" for name, why in left_out.items())
        raise InputError(f"no column is left to watch{reasons:.300}")
    if params.target and key(params.target) not in map(key, fields):
        raise InputError(f"no client has numbers in the target {params.target!r}")
    dated = all(own["dated"] for own in surveys.values())
    return settled(surveys.values()) | _agreed(fields, params, dated, left_out)


def assume(params: CsvParams) -> dict[str, Any]:
    if not (named := {key(name): name for name in (*params.scales, *_named(params))}):
        raise InputError(
            "with noise no client tells its columns: name those to watch in the param `features`"
        )
    return _agreed([named[short] for short in sorted(named)], params, bool(params.time), {})


def _named(params: CsvParams) -> list[str]:
    return [*params.features, *filter(None, [params.target])]


def _useless(summaries: list[Mapping[str, Any]], chosen: bool) -> str | None:
    if any(own.get("twice") for own in summaries):
        return "two columns have that name"
    if not (numbers := [own for own in summaries if own["numbers"]]):
        return "it holds no numbers"
    if chosen:
        return None
    if all(own["fixed"] for own in numbers):
        return "it is constant at each client (name it in the param `features` to watch it)"
    if 2 * sum(own["id"] for own in numbers) >= len(numbers):
        return "it is an id or a row counter (name it in the param `features` if it is not)"
    return None


def _agreed(fields: list[str], params: CsvParams, dated: bool, left_out: dict[str, str]) -> dict[str, Any]:
    features = [{"name": name} for name in fields]
    return {
        "kind": "anomaly",
        "target": params.target,
        "features": features,
        "left_out": left_out,
        "dated": dated,
    }
