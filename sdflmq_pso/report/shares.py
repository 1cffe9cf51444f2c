"""How much each client counted, and how much privacy the run has spent."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.report.charts import Chart, Series
from sdflmq_pso.report.pages import natural, some
from sdflmq_pso.report.roles import counted, present
from sdflmq_pso.store.records import Record

# The settings under which clients may count otherwise than by their examples.
_UNEVEN = ("grace", "staleness", "round_budget", "clip", "max_examples")


@dataclass(frozen=True)
class Share:
    """`rounds` is the share of rounds in which it counted, and `weight` its mean share of a round's weight.

    `late`, `clipped` and `capped` count rounds. `behind` is the age of its oldest update that was used.
    """

    name: str
    rounds: float
    weight: float | None
    late: int
    behind: int
    clipped: int
    capped: int


def shares(records: Sequence[Record]) -> list[Share]:
    """Those that counted least come first, then those that were most often late or cut down.

    There are none where all counted in every round and nothing else is known, as under masks.
    """
    rounds, late, behind, clipped, capped = (Counter[str]() for _ in range(5))
    weights = dict.fromkeys((name for record in records for name in present(record)), 0.0)
    for record in records:
        rounds.update(counted(record))
        late.update(record.late.keys())
        clipped.update(record.clipped)
        capped.update(record.capped)
        for name in record.contributors:
            weights[name] += record.weights.get(name, 0)
            behind[name] = max(behind[name], record.late.get(name, 0))
    weighed = sum(bool(record.weights) for record in records)
    if not (weighed or late or clipped or capped or any(rounds[name] < len(records) for name in weights)):
        return []
    return [
        Share(
            name,
            rounds[name] / len(records),
            weights[name] / weighed if weighed else None,
            *(counts[name] for counts in (late, behind, clipped, capped)),
        )
        for name in sorted(weights, key=lambda n: (rounds[n], -late[n] - clipped[n] - capped[n], natural(n)))
    ]


def marks(found: Sequence[Share]) -> list[str]:
    """The counts that any client has."""
    return [mark for mark in ("late", "behind", "clipped", "capped") if any(getattr(s, mark) for s in found)]


def uneven(summary: Mapping[str, Any]) -> bool:
    return any(summary.get("settings", {}).get(name) is not None for name in _UNEVEN)


def never_counted(summary: Mapping[str, Any], records: Sequence[Record]) -> str:
    """A warning, or nothing. It spares who was never drawn, and who joined as the last round ended."""
    due = {name for record in records for name in (*record.parent, *record.missed, *record.failed)}
    if summary.get("settings", {}).get("fraction", 1) == 1:
        due.update(name for record in records[:-1] for name in present(record))
    names = sorted(due.difference(*map(counted, records)), key=natural)
    whose = "its" if len(names) == 1 else "their"
    return f"{some(names)} counted in no round, so the model has nothing of {whose} data" if names else ""


def epsilon(spent: float) -> str:
    """Rounded up, so that it never promises more privacy than there is."""
    return f"{math.ceil(round(spent * 1000, 6)) / 1000:g}"


def privacy_spent(summary: Mapping[str, Any], records: Sequence[Record]) -> str | None:
    """The summary may know of a sum that was opened and never committed."""
    spent = [e for e in (summary.get("epsilon"), *(record.epsilon for record in records)) if e is not None]
    if not spent:
        return None
    settings = summary.get("settings", {})
    budget = f" of {settings['epsilon']:g}" if settings.get("epsilon") else ""
    delta = f", at delta {settings['delta']:g}" if settings.get("delta") else ""
    return epsilon(max(spent)) + budget + delta


def privacy_charts(records: Sequence[Record]) -> list[Chart]:
    points = [(record.round, record.epsilon) for record in records if record.epsilon is not None]
    return [Chart("epsilon spent", [Series("epsilon", points)], from_zero=True, log=False)] if points else []
