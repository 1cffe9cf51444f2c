"""What a run tells its user: a line for each round and trial, and its last lines."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sdflmq_pso.api.results import Run
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.console import plural, write
from sdflmq_pso.placement import Tree
from sdflmq_pso.report.links import total
from sdflmq_pso.report.outcome import Shortfall, best_record, shortfalls
from sdflmq_pso.report.pages import columns, natural, percent, printable, some
from sdflmq_pso.report.roles import missed, present
from sdflmq_pso.report.shares import Share, epsilon, marks, never_counted, privacy_spent, shares, uneven
from sdflmq_pso.store.reading import REPORT, read_rounds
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


def _round_line(record: Record, label: str) -> str:
    count, everyone = len(record.contributors), len(present(record))
    parts = [
        label,
        f"delay {record.delay:.2f} s",
        *_figures(record.metrics),
        *_spent(record),
        f"{count} of {everyone} clients" if count < everyone else plural(count, "client"),
        *(_exceptions(record) if count else ["no sum, so the model stays"]),
        *([f"{record.attempts} attempts"] if record.attempts > 1 else []),
        *([str(total(record.bytes))] if record.bytes else []),
        *([f"sites' links {total(record.site_bytes)}"] if record.site_bytes else []),
        *(_placement(Tree.forest(record.parent)) if record.parent else []),
    ]
    return "  ".join(parts)


def headline(record: Record) -> str:
    """A round in a few words, for a progress bar."""
    late = [f"{count} late"] if (count := len(record.late) + len(missed(record))) else []
    return "  ".join([f"delay {record.delay:.2f} s", *_figures(record.metrics)[:1], *late, *_spent(record)])


def _spelled(config: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value!r}" for name, value in config.items())


class Lines:
    """Says a line for each round and each trial, unless the run is `quiet`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # A trial may pause while others train, so its rounds are counted.
        self._trained = Counter[int | None]()

    def round(self, record: Record) -> None:
        settings, trained = self._settings, self._trained
        if record.trial and not trained and settings.resume and settings.out:
            trained.update(earlier.trial for earlier in read_rounds(settings.out)[: record.round - 1])
        trained[record.trial] += 1
        own = f"trial {record.trial}  round {trained[record.trial]}" if record.trial else None
        self.say(_round_line(record, f"{own or f'round {record.round}'}/{settings.rounds}"))

    def trial(self, trial: Trial) -> None:
        outcome = f"failed: {trial.reason}" if trial.score is None else f"scores {trial.score:.4g}"
        pruned = f", pruned after {trial.rounds} rounds" if trial.status == "pruned" else ""
        self.say(f"trial {trial.trial}  {_spelled(trial.config)}  {outcome}{pruned}")

    def end(self, run: Run) -> None:
        """The last lines, for a Python caller. A command prints them to standard output."""
        for block in re.split(r"\n(?! )", describe(run)):
            self.say(block, logging.WARNING if block.startswith("warning: ") else logging.INFO)

    def say(self, text: str, level: int = logging.INFO) -> None:
        if self._settings.quiet:
            return
        # A level on this package's logger is the program's own choice. Without one, the lines must show
        # even if the program has not set logging up.
        if logging.getLogger("sdflmq_pso").level or log.isEnabledFor(level):
            log.log(level, "%s", text)
        else:
            write(text, "stderr")


def describe(run: Run) -> str:
    summary, best = run.summary, run.best
    trials = f"{plural(len(run.trials), 'trial')} and " if "trials" in summary else ""
    rounds = plural(summary["rounds"], "round")
    lines = [f"{run.status} after {trials}{rounds}, with {summary['total_delay']:.1f} s of delay"]
    if not trials:
        lines[0] = ", ".join([lines[0], *_figures(run.metrics)])
    elif best:
        (score,) = _figures({summary["objective"]["metric"]: best.score})
        lines.append(f"best: trial {best.trial}, {_spelled(best.config)}, validation {score}")
        chose = summary.get("validation_metrics", ())
        for label, wanted in (("validation", True), ("test", False)) if run.status == "finished" else ():
            if own := _figures({name: v for name, v in run.metrics.items() if (name in chose) == wanted}):
                lines.append(f"{label}: {', '.join(own)}")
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
    return [f"warning: {printable(shortfall.headline)}", *details[:_DETAILS], *more]
