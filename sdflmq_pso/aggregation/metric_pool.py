"""Adds up the metrics of a subtree."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from sdflmq_pso.metrics import Confusion, Metric, figures

Figures = dict[str, float | None]

# Each client's own figures travel in one message for a whole subtree.
MAX_FIGURES = 32


@dataclass(frozen=True)
class OddMetric:
    """The sum over `clients` of a metric that does not pool with what most give under its name."""

    name: str
    metric: Metric
    clients: tuple[str, ...]


def kind_of(metric: Metric) -> str:
    """Metrics pool if this is the same."""
    size = f" of {len(metric.matrix)} classes" if isinstance(metric, Confusion) else ""
    return f"a {type(metric).__name__}{size}"


class MetricPool:
    """Kinds that do not pool are kept apart, since only the top of the tree can tell which one most have."""

    def __init__(self, by_client: bool) -> None:
        self.clients: dict[str, Figures] = {}
        self._by_client = by_client
        self._kinds: dict[str, dict[str, tuple[Metric, set[str]]]] = {}

    def add(
        self,
        contributors: Collection[str],
        metrics: Mapping[str, Metric],
        odd: Collection[OddMetric],
        clients: Mapping[str, Figures],
    ) -> None:
        below = set(contributors)
        for name, metric in metrics.items():
            self._add(name, metric, below.difference(*(one.clients for one in odd if one.name == name)))
        for one in odd:
            self._add(one.name, one.metric, below.intersection(one.clients))
        if self._by_client:
            given = dict.fromkeys(below, figures(metrics)) if len(below) == 1 else clients
            self.clients |= {name: _numbers(given[name]) for name in sorted(below & given.keys())}

    def pooled(self) -> tuple[dict[str, Metric], tuple[OddMetric, ...]]:
        usual, odd = {}, []
        for name, kinds in self._kinds.items():
            first, *rest = sorted(kinds.values(), key=lambda kind: (-len(kind[1]), kind_of(kind[0])))
            usual[name] = first[0]
            odd += [OddMetric(name, metric, tuple(sorted(clients))) for metric, clients in rest]
        return usual, tuple(odd)

    def _add(self, name: str, metric: Metric, clients: Iterable[str]) -> None:
        kinds, kind = self._kinds.setdefault(name, {}), kind_of(metric)
        total, known = kinds.get(kind) or (None, set())
        known.update(clients)
        kinds[kind] = (total + metric if total else metric, known)  # type: ignore[operator]


def _numbers(shown: Mapping[str, object]) -> Figures:
    numbers = ((name, value) for name, value in shown.items() if value is None or isinstance(value, float))
    return {
        name: value if value is not None and math.isfinite(value) else None
        for name, value in islice(numbers, MAX_FIGURES)
    }
