"""On a terminal, a progress bar below a run's lines."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sdflmq_pso.api.progress import headline
from sdflmq_pso.api.runs import OnRound
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.store.records import Record


@contextmanager
def progress_bar(settings: Settings, trials: int) -> Iterator[OnRound | None]:
    """`trials` is the most that a search can take, and 0 for an ordinary run."""
    if settings.quiet or not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    # A search that goes by a budget stays far below its most trials.
    if isinstance(settings, TuneSettings) and (settings.budget or settings.search == "pso-race"):
        unit, total = "round", settings.budget
    else:
        unit, total = ("trial", trials) if trials else ("round", settings.rounds)
    latest = TextColumn("{task.description}", markup=False)
    columns = (unit, MofNCompleteColumn(), BarColumn(), TimeElapsedColumn(), latest)

    def on_round(record: Record) -> None:
        done = record.trial if unit == "trial" else record.round
        bar.update(task, completed=done, description=headline(record))

    with Progress(*columns, console=Console(stderr=True, soft_wrap=True)) as bar:
        task = bar.add_task("starting", total=total)
        yield on_round
