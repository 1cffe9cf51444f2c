"""Several runs on the same axes."""

import os
import statistics
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from sdflmq_pso.report.charts import Chart, Series, curves, retries
from sdflmq_pso.report.pages import flatten, numbers, seconds, write_page
from sdflmq_pso.report.search import best_so_far, describe, goal
from sdflmq_pso.store.reading import read_rounds, read_summary, read_trials
from sdflmq_pso.store.records import Record


def write_comparison(folders: Sequence[Path], out: Path) -> Path:
    """Draw the runs in `folders` together, with the settings in which they differ."""
    unique = {folder.resolve(): folder for folder in folders}
    summaries = [read_summary(folder) for folder in unique.values()]
    common = os.path.commonpath([path.parent for path in unique])
    runs = {str(path.relative_to(common)): read_rounds(folder) for path, folder in unique.items()}
    settings = [flatten(summary.get("settings", {})) for summary in summaries]
    differing = {key: row for key, row in _rows(settings).items() if any(value != row[0] for value in row)}
    outcomes = [_outcome(summary, records) for summary, records in zip(summaries, runs.values(), strict=True)]
    learned = [curves(records) for records in runs.values()]
    searches: dict[str, list[Series]] = {}
    for colour, (label, summary, folder) in enumerate(zip(runs, summaries, unique.values(), strict=True)):
        if points := best_so_far(summary, read_trials(folder)):
            searches.setdefault(goal(summary), []).append(Series(label, points, colour, "steps"))
    return write_page(
        "comparison.html",
        out,
        title=f"{len(runs)} runs compared",
        labels=list(runs),
        tables={
            "Outcome": _rows(outcomes),
            "Final metrics": _rows([numbers(summary["metrics"]) for summary in summaries]),
            "Settings that differ": differing,
        },
        searches=[Chart(title, series, "trial") for title, series in searches.items()],
        delays=_delays(runs) if any(runs.values()) else [],
        curves=[
            Chart(name, [Series(label, row[i] or [], i) for i, label in enumerate(runs)])
            for name, row in _rows(learned).items()
        ],
    )


def _rows(columns: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    return {key: [column.get(key) for column in columns] for keys in columns for key in keys}


def _outcome(summary: dict[str, Any], records: Sequence[Record]) -> dict[str, Any]:
    delays = [record.delay for record in records]
    best = summary.get("best")
    return {
        "status": summary["status"],
        "rounds": len(records),
        "clients": len({name for record in records for name in record.parent}),
        "total delay": seconds(sum(delays)),
        "median delay": seconds(statistics.median(delays)) if delays else None,
        "rounds tried again": sum(record.attempts > 1 for record in records),
    } | ({"best score": best["score"], "best config": describe(best["config"])} if best else {})


def _delays(runs: dict[str, list[Record]]) -> list[Chart]:
    each, summed = [], []
    for colour, (label, records) in enumerate(runs.items()):
        rounds, delays = [record.round for record in records], [record.delay for record in records]
        each.append(Series(label, list(zip(rounds, delays, strict=True)), colour))
        summed.append(Series(label, list(zip(rounds, accumulate(delays), strict=True)), colour))
    each.append(retries([record for records in runs.values() for record in records]))
    return [Chart("seconds", each, from_zero=True), Chart("seconds so far", summed, from_zero=True)]
