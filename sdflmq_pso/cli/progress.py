"""Shows a run: a log line for each round, and on a terminal a progress bar below them."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sdflmq_pso.api.runs import OnRound, Run
from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol.records import Record

log = logging.getLogger(__name__)

_LABELS = {"rmse_last": "next-equals-last rmse"}


def _figures(metrics: Mapping[str, Any]) -> list[str]:
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return [
        f"{_LABELS.get(name, name if name.isprintable() else repr(name))} {v:.4g}"
        for name, v in numbers.items()
    ]


def _log_round(record: Record, rounds: int) -> None:
    tree = Tree(record.parent)
    names = tree.aggregators or (tree.root,)
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    parts = [
        f"round {record.round}/{rounds}",
        f"delay {record.delay:.2f} s",
        *_figures(record.metrics),
        f"{len(record.contributors)} clients",
        *([f"{record.attempts} attempts"] if record.attempts > 1 else []),
        f"aggregators {', '.join(names[:4])}{more}",
    ]
    log.info("%s", "  ".join(parts))


@contextmanager
def progress(rounds: int) -> Iterator[OnRound]:
    if not sys.stderr.isatty():
        yield lambda record: _log_round(record, rounds)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = ("round", MofNCompleteColumn(), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, TextColumn("{task.description}", markup=False), console=Console(stderr=True, soft_wrap=True)
    ) as bar:
        task = bar.add_task("starting", total=rounds)

        def show(record: Record) -> None:
            _log_round(record, rounds)
            latest = "  ".join([f"delay {record.delay:.2f} s", *_figures(record.metrics)[:1]])
            bar.update(task, completed=record.round, description=latest)

        yield show


def describe(run: Run) -> str:
    summary = run.summary
    outcome = f"{run.status} after {summary['rounds']} rounds, with {summary['total_delay']:.1f} s of delay"
    return f"{', '.join([outcome, *_figures(run.metrics)])}\nrun folder: {run.folder}"
