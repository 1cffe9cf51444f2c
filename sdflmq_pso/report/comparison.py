"""Several runs on the same axes. The seeds of one setting are one line with a band."""

import math
import os
import statistics
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from sdflmq_pso.report.charts import Chart, Point, Series, curves, outline, retries
from sdflmq_pso.report.groups import Compared, Group, differences, group_runs, side_by_side
from sdflmq_pso.report.links import total
from sdflmq_pso.report.outcome import final_figures, shortfalls
from sdflmq_pso.report.pages import figure, seconds, size, write_page
from sdflmq_pso.report.roles import count_clients
from sdflmq_pso.report.search import best_so_far, describe, goal
from sdflmq_pso.report.shares import never_counted, privacy_spent
from sdflmq_pso.store.reading import read_rounds, read_summary
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import read_trials


def write_comparison(folders: Sequence[Path], out: Path) -> Path:
    """Draw the runs in `folders` together, with the settings in which they differ."""
    unique = {folder.resolve(): folder for folder in folders}
    common = os.path.commonpath([path.parent for path in unique])
    groups = group_runs(
        [
            Compared(str(path.relative_to(common)), folder, read_summary(folder), read_rounds(folder))
            for path, folder in unique.items()
        ]
    )
    runs = [run for group in groups for run in group.runs]
    learned = side_by_side([curves(run.records) for run in runs])
    return write_page(
        "comparison.html",
        out,
        title=f"{len(runs)} runs compared",
        groups=groups,
        columns=[(group, run) for group in groups for run in group.runs],
        curves=[Chart(name, _lines(groups, row)) for name, row in learned.items()],
        searches=_searches(groups),
        means=side_by_side([_means(group) for group in groups]),
        tables={
            "Outcome": side_by_side([_outcome(run.summary, run.records) for run in runs]),
            "Final metrics": side_by_side([final_figures(run.summary) for run in runs]),
            "Settings that differ": differences([run.settings for run in runs]),
        },
        delays=_delays(groups, runs) if any(run.records for run in runs) else [],
    )


def _lines(groups: Sequence[Group], each_run: Sequence[Sequence[Point] | None]) -> list[Series]:
    """`each_run` has the points of the groups' runs, in their order. Bands lie under all lines."""
    points, bands, lines = iter(each_run), [], []
    for group in groups:
        by_round: dict[int, list[float]] = {}
        for round, value in sorted(point for _ in group.runs for point in next(points) or ()):
            by_round.setdefault(round, []).append(value)
        if len(group.runs) > 1:
            bands.append(Series(group.label, outline(by_round), group.colour, "band"))
        lines += _mean_line(group, by_round)
    return bands + lines


def _mean_line(group: Group, by_round: Mapping[int, Sequence[float]]) -> list[Series]:
    """A seed that ended early or diverged leaves a mean of the survivors, which must not pass for all."""

    def note(round: int, _: float) -> str:
        return f"{group.label}, round {round}: {_mean(by_round[round], group)}"

    means = [(round, statistics.fmean(values)) for round, values in by_round.items()]
    whole = next((i for i, own in enumerate(by_round.values()) if len(own) < len(group.runs)), len(means))
    rest = means[max(whole - 1, 0) :] if whole < len(means) else []
    return [
        Series(group.label, rest, group.colour, "dashes", note),
        Series(group.label, means[:whole], group.colour, "line", note),
    ]


def _means(group: Group) -> dict[str, str]:
    finals = side_by_side([final_figures(run.summary) for run in group.runs])
    return {name: _mean([value for value in row if value is not None], group) for name, row in finals.items()}


def _mean(values: Sequence[float], group: Group) -> str:
    mean = statistics.fmean(values)
    deviation = (
        f" ± {math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1):.2g}" if values[1:] else ""
    )
    lacking = f", in {len(values)} of {len(group.runs)} seeds" if len(values) < len(group.runs) else ""
    return figure(mean) + deviation + lacking


def _searches(groups: Sequence[Group]) -> list[Chart]:
    by_goal: dict[str, list[Series]] = {}
    for group in groups:
        for run in group.runs:
            if points := best_so_far(run.summary, read_trials(run.folder)):
                by_goal.setdefault(goal(run.summary), []).append(
                    Series(group.label, points, group.colour, "steps")
                )
    return [Chart(title, series, "trial") for title, series in by_goal.items()]


def _outcome(summary: dict[str, Any], records: Sequence[Record]) -> dict[str, Any]:
    delays = [record.delay for record in records]
    best = summary.get("best")
    loads = [total(record.bytes) for record in records if record.bytes]
    links = [total(record.site_bytes) for record in records if record.site_bytes]
    warnings = [*(found.headline for found in shortfalls(summary, records)), never_counted(summary, records)]
    rows = {
        "status": summary["status"],
        "rounds": len(records),
        "clients": count_clients(summary, records),
        "total delay": seconds(sum(delays)),
        "median delay": seconds(statistics.median(delays)) if delays else None,
        "rounds tried again": sum(record.attempts > 1 for record in records),
        "bytes on clients' links": size(sum(load.up + load.down for load in loads)) if loads else None,
        "bytes on sites' links": size(sum(load.up + load.down for load in links)) if links else None,
        "epsilon spent": privacy_spent(summary, records),
        "best round": summary.get("best_round"),
        "best score": best["score"] if best else None,
        "best config": describe(best["config"]) if best else None,
        "warning": "; ".join(filter(None, warnings)) or None,
    }
    return {label: value for label, value in rows.items() if value is not None}


def _delays(groups: Sequence[Group], runs: Sequence[Compared]) -> list[Chart]:
    each = [[(record.round, record.delay) for record in run.records] for run in runs]
    summed = [list(accumulate(own, lambda so_far, new: (new[0], so_far[1] + new[1]))) for own in each]
    retried = retries([record for run in runs for record in run.records])
    return [
        Chart("seconds", [*_lines(groups, each), retried], from_zero=True),
        Chart("seconds so far", _lines(groups, summed), from_zero=True),
    ]
