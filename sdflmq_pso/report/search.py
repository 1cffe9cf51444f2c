"""The pictures of a hyperparameter search."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

from sdflmq_pso.report.charts import GREY, Chart, Point, Series, curves
from sdflmq_pso.report.pages import figure
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import Trial


@dataclass(frozen=True)
class Search:
    """`progress` is empty until a trial has a score, and `paths` unless a swarm searched."""

    trials: Sequence[Trial]
    keys: list[str]
    best: dict[str, Any] | None
    progress: list[Chart]
    paths: list[Chart]

    def row(self, trial: Trial) -> list[Any]:
        return [trial.config.get(key) for key in self.keys]


def describe(config: dict[str, Any]) -> str:
    return ", ".join(f"{key} {figure(value)}" for key, value in config.items())


def goal(summary: dict[str, Any]) -> str:
    objective = summary.get("objective")
    if not objective:
        return "score"
    return f"{objective['metric']}, {'higher' if objective['direction'] == 'max' else 'lower'} is better"


def best_so_far(summary: dict[str, Any], trials: Sequence[Trial]) -> list[Point]:
    """A pruned trial's score is from an earlier round than the others', so it cannot lead."""
    scores = {t.trial: t.score for t in trials if t.score is not None and t.status == "finished"}
    if not scores:
        return []
    better = max if summary["objective"]["direction"] == "max" else min
    first = min(scores)
    since = [trial.trial for trial in trials if trial.trial >= first]
    running = accumulate((scores.get(number, scores[first]) for number in since), better)
    return list(zip(since, running, strict=True))


def draw_search(summary: dict[str, Any], trials: Sequence[Trial]) -> Search:
    series = [Series("best so far", best_so_far(summary, trials), 1, "steps")]
    for status, colour in (("finished", 0), ("pruned", GREY)):
        scored = [(t, t.score) for t in trials if t.status == status and t.score is not None]
        notes = [f"trial {t.trial}: {figure(score)} with {describe(t.config)}" for t, score in scored]
        series.append(Series(status, [(t.trial, score) for t, score in scored], colour, "dots", notes))
    progress = [Chart(goal(summary), series, "trial")] if any(one.points for one in series) else []
    keys = list(dict.fromkeys(key for trial in trials for key in trial.config))
    return Search(trials, keys, summary.get("best"), progress, _paths(summary, trials))


def _paths(summary: dict[str, Any], trials: Sequence[Trial]) -> list[Chart]:
    paths: dict[str, dict[int, list[Point]]] = {}
    for trial in trials:
        for key, place in (trial.position or {}).items():
            path = paths.setdefault(key, {}).setdefault(trial.particle or 1, [])
            path.append((trial.iteration or 1, place))
    charts = []
    for key, particles in paths.items():
        space = summary["settings"]["space"].get(key, {})
        choices = ", ".join(f"{i} is {choice}" for i, choice in enumerate(space))
        series = [Series(str(particle), path, particle - 1) for particle, path in sorted(particles.items())]
        if isinstance(space, list):
            charts.append(Chart(f"{key} ({choices})", series, "iteration", log=False))
        else:
            charts.append(Chart(key, series, "iteration", log=bool(space.get("log"))))
    return charts


def trial_curves(summary: dict[str, Any], records: Sequence[Record]) -> list[Chart]:
    """Each metric, with a line for each trial from its own first round. The best is drawn last, on top."""
    best = (summary.get("best") or {}).get("trial")
    lines: dict[str, list[Series]] = {}
    for trial, group in groupby(records, lambda record: record.trial):
        own = list(group)
        label, colour = ("best trial", 1) if trial == best else ("others", GREY)
        for name, points in curves(own).items():
            shifted = [(round - own[0].round + 1, value) for round, value in points]
            notes = [f"trial {trial}, round {round}: {figure(value)}" for round, value in shifted]
            lines.setdefault(name, []).append(Series(label, shifted, colour, notes=notes))
    return [Chart(name, sorted(each, key=lambda line: line.colour != GREY)) for name, each in lines.items()]
