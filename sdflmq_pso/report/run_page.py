"""The report of one run."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.report.charts import Chart, Series, curves, retries
from sdflmq_pso.report.pages import figure, flatten, numbers, seconds, write_page
from sdflmq_pso.report.roles import survey
from sdflmq_pso.report.search import draw_search, trial_curves
from sdflmq_pso.store.reading import read_checkpoint, read_rounds, read_summary, read_trials
from sdflmq_pso.store.records import Record

REPORT = "report.html"
_MAX_CLASSES = 20


def write_report(folder: Path, out: Path | None = None) -> Path:
    """Draw the run in `folder`, in whatever state it is, as `out` or else as its `report.html`."""
    summary, records = read_summary(folder), read_rounds(folder)
    clients, trees = survey(records)
    searched = "trials" in summary
    beliefs, unread = _beliefs(folder)
    labels = dict.fromkeys(label for belief in beliefs.values() for label in belief)
    return write_page(
        "run.html",
        out or folder / REPORT,
        title=folder.resolve().name,
        summary=summary,
        settings=flatten(summary.get("settings", {})),
        tiles=_tiles(summary, records, len(clients)),
        delays=_delays(records) if records else None,
        retried=[tree for tree in trees["rounds"] if tree["trouble"]],
        curves=trial_curves(summary, records) if searched else _curves(records),
        matrices={
            name: value
            for name, value in summary["metrics"].items()
            if isinstance(value, list) and len(value) <= _MAX_CLASSES
        },
        clients=clients,
        trees=trees,
        beliefs=beliefs,
        highest={label: max(abs(b.get(label, 0)) for b in beliefs.values()) or 1 for label in labels},
        unread=unread,
        search=draw_search(summary, read_trials(folder)) if searched else None,
    )


def _tiles(summary: dict[str, Any], records: Sequence[Record], clients: int) -> list[tuple[str, str]]:
    tiles = [("rounds", f"{len(records):,}"), ("clients", f"{clients:,}")]
    tiles.append(("total delay", seconds(sum(record.delay for record in records))))
    # The rounds of a search train different models, so their delays do not compare.
    if "trials" in summary:
        tiles.insert(0, ("trials", f"{summary['trials']:,}"))
    elif len(records) >= 6:
        first, last = (statistics.median(r.delay for r in part) for part in (records[:3], records[-3:]))
        tiles.append(("median delay, first and last 3 rounds", f"{seconds(first)} → {seconds(last)}"))
    return tiles + [(name, figure(value)) for name, value in numbers(summary["metrics"]).items()][:4]


def _delays(records: Sequence[Record]) -> Chart:
    line = Series("delay", [(record.round, record.delay) for record in records])
    return Chart("seconds", [line, retries(records)], from_zero=True)


def _curves(records: Sequence[Record]) -> list[Chart]:
    return [Chart(name, [Series(name, points, 2)]) for name, points in curves(records).items()]


def _beliefs(folder: Path) -> tuple[dict[str, dict[str, float]], str]:
    """A run whose checkpoint is damaged, or is being replaced just now, still deserves its report."""
    try:
        saved = read_checkpoint(folder)
    except InputError as error:
        return {}, str(error)
    beliefs = saved.state.get("beliefs", {}) if saved else {}
    return {name: numbers(belief) for name, belief in beliefs.items()}, ""
