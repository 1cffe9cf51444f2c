"""Whether a run's model goes live. In doubt, the live version stays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.coordinator.training.best import figure
from sdflmq_pso.settings.run import RunSettings
from sdflmq_pso.store.catalog import Direction
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.versions import below_baseline

Figures = Mapping[str, Any]

# Figures that are good when low or high wherever they appear, in the order in which one is chosen.
_KNOWN: dict[str, Direction] = {
    **dict.fromkeys(("loss", "rmse", "mse", "mae", "mape", "error", "perplexity"), "min"),
    **dict.fromkeys(("f1", "auc", "accuracy", "acc", "r2", "iou", "dice"), "max"),
}
# These are no scores of the model on test data.
_OTHER = {"baseline", "train"}
# Sums in another order differ by less than this share.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdict:
    """Its fields are those of a `Version`."""

    promoted: bool
    reason: str
    metric: str | None = None
    direction: Direction | None = None
    score: float | None = None
    compared_with: int | None = None
    live_score: float | None = None


def objective(settings: RunSettings, figures: Figures) -> tuple[str, Direction] | None:
    """`best`, or else the task's own figure, or else one whose name says which way is better."""
    if settings.best:
        metric, _, direction = settings.best.rpartition(":")
        return metric, "min" if direction == "min" else "max"
    if settings.task:
        return get_task(settings.task).objective
    words = {name: name.lower().replace("/", "_").replace(" ", "_").split("_") for name in figures}
    usable = [name for name in figures if figure(figures, name) is not None and not _OTHER & {*words[name]}]
    return next(((name, way) for word, way in _KNOWN.items() for name in usable if word in words[name]), None)


def judge_first(settings: RunSettings, figures: Figures) -> Verdict:
    """There is no live version, or none that the clients can still run."""
    metric, direction = objective(settings, figures) or (None, None)
    score = figure(figures, metric) if metric else None
    if score is not None and not math.isfinite(score):
        promoted, reason = False, f"its {metric} is {score}"
    elif not settings.task:
        promoted, reason = True, "there is no live version to beat"
    elif score is None:
        promoted, reason = False, f"it cannot be held against its baseline, as {_unscored(settings, figures)}"
    else:
        loss = below_baseline(figures)
        promoted, reason = not loss, loss or "it beats its baseline, and there is no live version to beat"
    return Verdict(promoted, reason, metric, direction, _stored(score))


def judge(settings: RunSettings, candidate: Figures, live: Figures, number: int, *, same: bool) -> Verdict:
    """Both figures are of the same rows. `number` is the live version's, and `same` says that weights are."""
    metric, direction = objective(settings, candidate) or (None, None)
    new, old = (figure(figures, metric) if metric else None for figures in (candidate, live))
    if new is None or old is None:
        promoted = False
        reason = f"it cannot be compared with version {number}, as {_unscored(settings, live and candidate)}"
    else:
        tie = same or math.isclose(new, old, rel_tol=_ROUNDING)
        better = not math.isfinite(old) or (new < old if direction == "min" else new > old)
        promoted = math.isfinite(new) and better and not tie
        how = "beats" if promoted else "ties with" if tie else "loses to"
        reason = f"it {how} version {number}: {metric} {new:.6g} against {old:.6g}"
    return Verdict(promoted, reason, metric, direction, _stored(new), number, _stored(old))


def _unscored(settings: RunSettings, figures: Figures) -> str:
    if names := [repr(name) for name in figures if figure(figures, name) is not None]:
        lack = "names none" if settings.best else "has to name one"
        return f"--best {lack} of the figures {', '.join(names):.200}"
    if settings.epsilon:
        return "clients release no figures under --epsilon"
    return "no client gave a score"


def _stored(score: float | None) -> float | None:
    """JSON holds neither NaN nor the infinities."""
    return float(score) if score is not None and math.isfinite(score) else None
