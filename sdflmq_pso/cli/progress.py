"""Shows a run: a log line for each round, and on a terminal a progress bar below them."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sdflmq_pso.api.results import Run
from sdflmq_pso.api.runs import OnRound, OnTrial
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.placement import Tree
from sdflmq_pso.store.reading import read_trials
from sdflmq_pso.store.records import Record, Trial

log = logging.getLogger(__name__)

_LABELS = {"rmse_last": "next-equals-last rmse"}


def _figures(metrics: Mapping[str, Any]) -> list[str]:
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return [
        f"{_LABELS.get(name, name if name.isprintable() else repr(name))} {v:.4g}"
        for name, v in numbers.items()
    ]


def _log_round(record: Record, label: str) -> None:
    tree = Tree(record.parent)
    names = tree.aggregators or (tree.root,)
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    parts = [
        label,
        f"delay {record.delay:.2f} s",
        *_figures(record.metrics),
        f"{len(record.contributors)} clients",
        *([f"{record.attempts} attempts"] if record.attempts > 1 else []),
        f"aggregators {', '.join(names[:4])}{more}",
    ]
    log.info("%s", "  ".join(parts))


def _spelled(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value!r}" for name, value in config.items())


def _log_trial(trial: Trial) -> None:
    outcome = f"failed: {trial.reason}" if trial.score is None else f"scores {trial.score:.4g}"
    pruned = f", pruned after {trial.rounds} rounds" if trial.status == "pruned" else ""
    log.info("trial %d  %s  %s%s", trial.trial, _spelled(trial.config), outcome, pruned)


@contextmanager
def _bar(unit: str, total: int) -> Iterator[Callable[[int, str], None]]:
    if not sys.stderr.isatty():
        yield lambda done, text: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (unit, MofNCompleteColumn(), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, TextColumn("{task.description}", markup=False), console=Console(stderr=True, soft_wrap=True)
    ) as bar:
        task = bar.add_task("starting", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=text)


@contextmanager
def progress(settings: Settings, trials: int) -> Iterator[tuple[OnRound, OnTrial]]:
    """`trials` is the most that a search can take, and 0 for an ordinary run."""
    earlier = read_trials(settings.out) if settings.resume and settings.out else []
    before = sum(trial.rounds for trial in earlier)

    def on_round(record: Record) -> None:
        label = f"round {record.round - before}/{settings.rounds}"
        _log_round(record, f"trial {record.trial}  {label}" if record.trial else label)
        latest = "  ".join([f"delay {record.delay:.2f} s", *_figures(record.metrics)[:1]])
        show(record.trial or record.round, latest)

    def on_trial(trial: Trial) -> None:
        nonlocal before
        before += trial.rounds
        _log_trial(trial)

    with _bar("trial" if trials else "round", trials or settings.rounds) as show:
        yield on_round, on_trial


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
    return "\n".join([*lines, f"run folder: {run.folder}"])
