"""Shows a run: a log line for each round, on a terminal a progress bar below them, and its last lines."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sdflmq_pso.api.results import Run
from sdflmq_pso.api.runs import OnRound, OnTrial
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.placement import Tree
from sdflmq_pso.report.links import total
from sdflmq_pso.report.outcome import Shortfall, best_record, shortfalls
from sdflmq_pso.report.pages import columns, natural, percent, printable, some
from sdflmq_pso.report.roles import missed, present
from sdflmq_pso.report.run_page import REPORT
from sdflmq_pso.report.shares import Share, epsilon, marks, never_counted, privacy_spent, shares, uneven
from sdflmq_pso.store.reading import read_rounds
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import Trial

log = logging.getLogger(__name__)

_LABELS = {"rmse_last": "next-equals-last rmse"}
_NAMED = 4
_DETAILS = 6
_SHARES = 10


def _figures(metrics: Mapping[str, Any]) -> list[str]:
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return [f"{_LABELS.get(name, printable(name))} {value:.4g}" for name, value in numbers.items()]


def _placement(tree: Tree) -> list[str]:
    several = len(tree.roots) > 1
    names = tree.aggregators or (() if several else tree.roots)
    parts = [f"{len(tree.roots)} roots"] if several else []
    return [*parts, f"aggregators {some(names, _NAMED)}"] if names else parts


def _exceptions(record: Record) -> list[str]:
    """Who did not count as it would have in plain FedAvg."""
    late = [f"{name} ({record.late[name]} behind)" for name in record.late]
    groups = {"late": late, "without": missed(record), "clipped": record.clipped, "capped": record.capped}
    return [f"{label} {some(sorted(names, key=natural), _NAMED)}" for label, names in groups.items() if names]


def _spent(record: Record) -> list[str]:
    return [] if record.epsilon is None else [f"epsilon {epsilon(record.epsilon)}"]


def _log_round(record: Record, label: str) -> None:
    count, everyone = len(record.contributors), len(present(record))
    parts = [
        label,
        f"delay {record.delay:.2f} s",
        *_figures(record.metrics),
        *_spent(record),
        f"{count} of {everyone} clients" if count < everyone else f"{count} clients",
        *(_exceptions(record) if count else ["no sum, so the model stays"]),
        *([f"{record.attempts} attempts"] if record.attempts > 1 else []),
        *([str(total(record.bytes))] if record.bytes else []),
        *([f"sites' links {total(record.site_bytes)}"] if record.site_bytes else []),
        *(_placement(Tree.forest(record.parent)) if record.parent else []),
    ]
    log.info("%s", "  ".join(parts))


def _spelled(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value!r}" for name, value in config.items())


def _log_trial(trial: Trial) -> None:
    outcome = f"failed: {trial.reason}" if trial.score is None else f"scores {trial.score:.4g}"
    pruned = f", pruned after {trial.rounds} rounds" if trial.status == "pruned" else ""
    log.info("trial %d  %s  %s%s", trial.trial, _spelled(trial.config), outcome, pruned)


@contextmanager
def _bar(unit: str, count: int | None) -> Iterator[Callable[[int, str], None]]:
    if not sys.stderr.isatty():
        yield lambda done, text: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (unit, MofNCompleteColumn(), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, TextColumn("{task.description}", markup=False), console=Console(stderr=True, soft_wrap=True)
    ) as bar:
        task = bar.add_task("starting", total=count)
        yield lambda done, text: bar.update(task, completed=done, description=text)


def _extent(settings: Settings, trials: int) -> tuple[str, int | None]:
    """What the bar counts, and how far. A search that goes by a budget stays far below its most trials."""
    if isinstance(settings, TuneSettings) and (settings.budget or settings.search == "pso-race"):
        return "round", settings.budget
    return ("trial", trials) if trials else ("round", settings.rounds)


@contextmanager
def progress(settings: Settings, trials: int) -> Iterator[tuple[OnRound, OnTrial]]:
    """`trials` is the most that a search can take, and 0 for an ordinary run."""
    unit, count = _extent(settings, trials)
    # A trial may pause while others train, so its rounds are counted.
    trained = Counter[int | None]()

    def on_round(record: Record) -> None:
        if record.trial and not trained and settings.resume and settings.out:
            trained.update(earlier.trial for earlier in read_rounds(settings.out)[: record.round - 1])
        trained[record.trial] += 1
        own = f"trial {record.trial}  round {trained[record.trial]}" if record.trial else None
        _log_round(record, f"{own or f'round {record.round}'}/{settings.rounds}")
        late = [f"{count} late"] if (count := len(record.late) + len(missed(record))) else []
        latest = "  ".join(
            [f"delay {record.delay:.2f} s", *_figures(record.metrics)[:1], *late, *_spent(record)]
        )
        show(len(trained) if unit == "trial" else record.round, latest)

    with _bar(unit, count) as show:
        yield on_round, _log_trial


def describe(run: Run) -> str:
    summary, best = run.summary, run.best
    trials = f"{len(run.trials)} trials and " if "trials" in summary else ""
    lines = [
        f"{run.status} after {trials}{summary['rounds']} rounds, with {summary['total_delay']:.1f} s of delay"
    ]
    if not trials:
        lines[0] = ", ".join([lines[0], *_figures(run.metrics)])
    elif best:
        (score,) = _figures({summary["objective"]["metric"]: best.score})
        lines.append(f"best: trial {best.trial}, {_spelled(best.config)}, validation {score}")
        if run.status == "finished" and _figures(run.metrics):
            lines.append(f"test: {', '.join(_figures(run.metrics))}")
    lines += map(printable, summary.get("findings", []))
    if kept := best_record(summary, run.rounds):
        lines.append(", ".join([f"best: round {kept.round}", *_figures(kept.metrics)]))
    if spent := privacy_spent(summary, run.rounds):
        lines.append(f"privacy: epsilon {spent}")
    if uneven(summary) and (found := shares(run.rounds)):
        lines += _shares(found)
    if warning := never_counted(summary, run.rounds):
        lines.append(f"warning: {warning}")
    for shortfall in shortfalls(summary, run.rounds):
        lines += _warning(shortfall)
    lines.append(f"run folder: {run.folder}")
    if (run.folder / REPORT).exists():
        lines.append(f"report: {run.folder / REPORT}")
    return "\n".join(lines)


def _shares(found: list[Share]) -> list[str]:
    counts = [mark for mark in marks(found) if mark != "behind"]
    rows = [["client", "rounds", *(["weight"] if found[0].weight is not None else []), *counts]]
    for share in found[:_SHARES]:
        parts = [percent(part) for part in (share.rounds, share.weight) if part is not None]
        rows.append([printable(share.name), *parts, *(str(getattr(share, mark)) for mark in counts)])
    more = [f"and {len(found) - _SHARES} more, in the report"] if len(found) > _SHARES else []
    return ["who counted:", *(f"  {line}" for line in [*columns(rows), *more])]


def _warning(shortfall: Shortfall) -> list[str]:
    details = [f"  {printable(f'{place}: {sentence}')}" for place, sentence in shortfall.details]
    more = [f"  and {len(details) - _DETAILS} more, in the report"] if len(details) > _DETAILS else []
    return [f"warning: {shortfall.headline}", *details[:_DETAILS], *more]
