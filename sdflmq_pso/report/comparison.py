"""Several runs on the same axes."""

import os
import statistics
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from sdflmq_pso.report.charts import Chart, Series, curves, retries
from sdflmq_pso.report.links import total
from sdflmq_pso.report.outcome import final_figures, shortfalls
from sdflmq_pso.report.pages import flatten, seconds, size, write_page
from sdflmq_pso.report.roles import count_clients
from sdflmq_pso.report.search import best_so_far, describe, goal
from sdflmq_pso.report.shares import never_counted, privacy_spent
from sdflmq_pso.store.reading import read_rounds, read_summary
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import read_trials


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
            "Final metrics": _rows([final_figures(summary) for summary in summaries]),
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


def _delays(runs: dict[str, list[Record]]) -> list[Chart]:
    each, summed = [], []
    for colour, (label, records) in enumerate(runs.items()):
        rounds, delays = [record.round for record in records], [record.delay for record in records]
        each.append(Series(label, list(zip(rounds, delays, strict=True)), colour))
        summed.append(Series(label, list(zip(rounds, accumulate(delays), strict=True)), colour))
    each.append(retries([record for records in runs.values() for record in records]))
    return [Chart("seconds", each, from_zero=True), Chart("seconds so far", summed, from_zero=True)]
