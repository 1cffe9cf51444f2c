"""Each metric by round, with its baseline and the spread of the clients' own figures."""

from collections.abc import Sequence
from functools import partial

from sdflmq_pso.report.charts import Chart, Point, Series, curves, outline
from sdflmq_pso.report.pages import figure, numbers
from sdflmq_pso.store.records import Record
from sdflmq_pso.tasks.baseline import baselines, comparisons

# By round, and then by client.
Spread = dict[int, dict[str, float]]

_MODEL, _BASELINE = 2, 1
# Quartiles of fewer clients say nothing that their range does not.
_QUARTILES_FROM = 5


def learning_charts(records: Sequence[Record], best_round: int | None) -> list[Chart]:
    lines, spreads = curves(records), _spreads(records)
    drawn_beside = baselines(lines)
    beside = {metric: lines[baseline] for metric, baseline in drawn_beside.items()} | _compared(records)
    charts = []
    for name, points in lines.items():
        if name in drawn_beside.values():
            continue
        spread = spreads.get(name, {})
        notes = partial(_note, spread)
        series = [*_bands(spread), Series("all clients" if spread else "model", points, _MODEL, notes=notes)]
        if name in beside:
            series.append(Series("baseline", beside[name], _BASELINE, "dashes"))
        charts.append(Chart(name, series, mark=(best_round, "best") if best_round else None))
    return charts


def _compared(records: Sequence[Record]) -> dict[str, list[Point]]:
    """Also the baselines that are no metric of their own, but follow from a confusion matrix."""
    found: dict[str, list[Point]] = {}
    for record in records:
        for name, value in numbers({c.metric: c.baseline for c in comparisons(record.metrics)}).items():
            found.setdefault(name, []).append((record.round, value))
    return found


def _spreads(records: Sequence[Record]) -> dict[str, Spread]:
    found: dict[str, Spread] = {}
    for record in records:
        for client, figures in record.clients.items() if len(record.clients) > 1 else ():
            for name, value in numbers(figures).items():
                found.setdefault(name, {}).setdefault(record.round, {})[client] = value
    return found


def _bands(spread: Spread) -> list[Series]:
    values = {round: own.values() for round, own in spread.items()}
    many = {round: own for round, own in values.items() if len(own) >= _QUARTILES_FROM}
    return [
        Series("lowest to highest client", outline(values), _MODEL, "band"),
        Series("middle half", outline(many, 0.25), _MODEL, "core"),
    ]


def _note(spread: Spread, round: int, value: float) -> str:
    note = f"round {round}: {figure(value)}"
    if not (values := spread.get(round)):
        return note
    low, high = min(values, key=values.__getitem__), max(values, key=values.__getitem__)
    return f"{note}; from {figure(values[low])} at {low} to {figure(values[high])} at {high}"
