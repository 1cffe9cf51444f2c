"""The pictures of a hyperparameter search."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.report.charts import GREY, Chart, Point, Series, curves
from sdflmq_pso.report.pages import figure
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import Trial, leaders

_BASELINE = 2


@dataclass(frozen=True)
class Search:
    """`progress` is empty until a trial has a score, and `paths` unless a swarm searched.

    `findings` and `importance` come with the search's end.
    """

    trials: Sequence[Trial]
    keys: list[str]
    best: dict[str, Any] | None
    progress: list[Chart]
    paths: list[Chart]
    findings: list[str]
    importance: dict[str, float]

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
    """The leader's score by the number of trials that had begun when it took the lead."""
    if not summary.get("objective"):
        return []
    steps = [trial.segments[0].step for trial in trials]
    led = {
        bisect_right(steps, leader.segments[-1].step): leader.score
        for leader in leaders(trials, summary["objective"]["direction"])
    }
    points, score = [], None
    for number in range(1, len(trials) + 1):
        if (score := led.get(number, score)) is not None:
            points.append((number, score))
    return points


def draw_search(summary: dict[str, Any], trials: Sequence[Trial]) -> Search:
    progress = [_race(summary, trials), _scores(summary, trials)] if any(map(_scored, trials)) else []
    keys = list(dict.fromkeys(key for trial in trials for key in trial.config))
    findings = [f"{clause[0].upper()}{clause[1:]}." for clause in summary.get("findings", [])]
    importance = summary.get("importance") or {}
    return Search(trials, keys, summary.get("best"), progress, _paths(summary, trials), findings, importance)


def _scored(trial: Trial) -> bool:
    return trial.score is not None


def _baseline(summary: dict[str, Any], trials: Sequence[Trial], last: int) -> Series:
    """The winner's, since a searched parameter may change the rows that it is worked out on."""
    best = (summary.get("best") or {}).get("trial")
    known = [t.baseline for t in sorted(trials, key=lambda t: t.trial != best) if t.baseline is not None]
    points = [(at, value) for value in known[:1] for at in (1, last)]
    return Series("baseline", points, _BASELINE, "dashes", [f"baseline: {figure(y)}" for _, y in points])


def _race(summary: dict[str, Any], trials: Sequence[Trial]) -> Chart:
    """Each trial's curve as far as it got. The best is drawn last, on top."""
    best, lines = (summary.get("best") or {}).get("trial"), []
    for trial in sorted(trials, key=lambda trial: (trial.trial == best, trial.status == "finished")):
        points = [(round, score) for round, score in enumerate(trial.curve, 1) if score is not None]
        notes = [
            f"trial {trial.trial}, round {x}: {figure(y)} with {describe(trial.config)}" for x, y in points
        ]
        label, colour = ("finished", 0) if trial.status == "finished" else ("stopped early", GREY)
        lines.append(
            Series(*(("best", points, 1) if trial.trial == best else (label, points, colour)), notes=notes)
        )
    longest = max(len(trial.curve) for trial in trials)
    return Chart(f"the race: {goal(summary)}", [_baseline(summary, trials, longest), *lines])


def _scores(summary: dict[str, Any], trials: Sequence[Trial]) -> Chart:
    series = [
        _baseline(summary, trials, len(trials)),
        Series("best so far", best_so_far(summary, trials), 1, "steps"),
    ]
    for status, colour in (("finished", 0), ("paused", GREY), ("pruned", GREY)):
        scored = [(t, t.score) for t in trials if t.status == status and t.score is not None]
        notes = [f"trial {t.trial}: {figure(score)} with {describe(t.config)}" for t, score in scored]
        series.append(Series(status, [(t.trial, score) for t, score in scored], colour, "dots", notes))
    return Chart(goal(summary), series, "trial")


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
    by_trial: dict[int | None, list[Record]] = {}
    for record in records:
        by_trial.setdefault(record.trial, []).append(record)
    for trial, own in by_trial.items():
        own_round = {record.round: count for count, record in enumerate(own, 1)}
        label, colour = ("best trial", 1) if trial == best else ("others", GREY)
        for name, points in curves(own).items():
            shifted = [(own_round[round], value) for round, value in points]
            notes = [f"trial {trial}, round {round}: {figure(value)}" for round, value in shifted]
            lines.setdefault(name, []).append(Series(label, shifted, colour, notes=notes))
    return [Chart(name, sorted(each, key=lambda line: line.colour != GREY)) for name, each in lines.items()]
