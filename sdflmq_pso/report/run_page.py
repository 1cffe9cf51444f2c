"""The report of one run."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.garbage import collector_paused
from sdflmq_pso.report.charts import Chart, Series, retries
from sdflmq_pso.report.learning import learning_charts
from sdflmq_pso.report.links import by_link, client_charts, site_charts, total
from sdflmq_pso.report.outcome import Scores, best_record, final_figures, last_scores, shortfalls
from sdflmq_pso.report.pages import figure, flatten, natural, numbers, seconds, size, write_page
from sdflmq_pso.report.roles import count_clients, survey
from sdflmq_pso.report.search import draw_search, trial_curves
from sdflmq_pso.report.shares import marks, never_counted, privacy_charts, privacy_spent, shares
from sdflmq_pso.store.reading import REPORT, read_checkpoint, read_rounds, read_summary
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import read_trials
from sdflmq_pso.tasks.baseline import baselines

_MAX_CLASSES = 20


@collector_paused()
def write_report(folder: Path, out: Path | None = None) -> Path:
    """Draw the run in `folder`, in whatever state it is, as `out` or else as its `report.html`."""
    summary, records = read_summary(folder), read_rounds(folder)
    clients, trees = survey(records)
    searched = "trials" in summary
    beliefs, unread = _beliefs(folder)
    site_loads = by_link(record.site_bytes for record in records)
    sited = Counter(client.site for client in clients if client.site)
    counts = shares(records)
    curves = (
        trial_curves(summary, records) if searched else learning_charts(records, summary.get("best_round"))
    )
    return write_page(
        "run.html",
        out or folder / REPORT,
        title=folder.resolve().name,
        summary=summary,
        settings=flatten(summary.get("settings", {})),
        tiles=_tiles(summary, records),
        shortfalls=shortfalls(summary, records),
        delays=_delays(records) if records else None,
        retried=[tree for tree in trees["rounds"] if tree["trouble"]],
        curves=[*curves, *privacy_charts(records)],
        scores=_score_table(last_scores(summary, records)),
        matrices={
            name: value
            for name, value in summary["metrics"].items()
            if isinstance(value, list) and len(value) <= _MAX_CLASSES
        },
        clients=clients,
        shares=counts,
        marks=marks(counts),
        never_counted=never_counted(summary, records),
        trees=trees,
        beliefs=beliefs,
        highest=_highest(beliefs),
        loads=by_link(record.bytes for record in records),
        traffic=client_charts(records),
        sites={site: sited[site] for site in sorted({*sited, *site_loads}, key=natural)},
        site_loads=site_loads,
        site_traffic=site_charts(records),
        unread=unread,
        search=draw_search(summary, read_trials(folder)) if searched else None,
    )


def _tiles(summary: dict[str, Any], records: Sequence[Record]) -> list[tuple[str, str]]:
    clients = count_clients(summary, records)
    tiles = [("rounds", f"{len(records):,}"), ("clients", f"{clients:,}")]
    if records and (usual := statistics.median_low(len(r.contributors) for r in records)) < clients:
        tiles.append(("in a usual round", f"{usual:,}"))
    tiles.append(("total delay", seconds(sum(record.delay for record in records))))
    # The rounds of a search train different models, so their delays do not compare.
    if "trials" in summary:
        tiles.insert(0, ("trials", f"{summary['trials']:,}"))
    elif len(records) >= 6:
        first, last = (statistics.median(r.delay for r in part) for part in (records[:3], records[-3:]))
        tiles.append(("median delay, first and last 3 rounds", f"{seconds(first)} → {seconds(last)}"))
    if loads := [total(record.bytes) for record in records if record.bytes]:
        tiles.append(("bytes a round", size(statistics.median(load.up + load.down for load in loads))))
    if spent := privacy_spent(summary, records):
        tiles.append(("epsilon spent", spent))
    if best := best_record(summary, records):
        tiles.append(("best round", f"{best.round:,}"))
    return tiles + [(name, figure(value)) for name, value in final_figures(summary).items()][:4]


def _delays(records: Sequence[Record]) -> Chart:
    line = Series("delay", [(record.round, record.delay) for record in records])
    return Chart("seconds", [line, retries(records)], from_zero=True)


def _highest(rows: dict[str, dict[str, float]]) -> dict[str, float]:
    """By column, the size that fills a cell's bar."""
    labels = dict.fromkeys(label for row in rows.values() for label in row)
    return {label: max(abs(row.get(label, 0)) for row in rows.values()) or 1 for label in labels}


def _score_table(scores: Scores) -> dict[str, Any]:
    """Those at which the model loses come first."""
    losing = scores.losing_clients
    names = sorted(scores.clients, key=lambda name: (name not in losing, natural(name)))
    rows = {name: numbers(scores.clients[name]) for name in names}
    highest = _highest(rows)
    for metric, baseline in baselines(highest).items():
        highest[metric] = highest[baseline] = max(highest[metric], highest[baseline])
    return {"of": scores.of, "rows": rows, "highest": highest, "losing": losing}


def _beliefs(folder: Path) -> tuple[dict[str, dict[str, float]], str]:
    """A run whose checkpoint is damaged, or is being replaced just now, still deserves its report."""
    try:
        saved = read_checkpoint(folder)
    except InputError as error:
        return {}, str(error)
    beliefs = saved.state.get("beliefs", {}) if saved else {}
    return {name: numbers(belief) for name, belief in beliefs.items()}, ""
