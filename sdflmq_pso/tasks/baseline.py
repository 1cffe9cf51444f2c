"""Whether a model does better than an answer that needs no model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

_NAMED = {
    "rmse_last": ("rmse", "repeating the last value"),
    "rmse_mean": ("rmse", "always answering the mean"),
    "accuracy_none": ("accuracy", "always answering none"),
    "error_chance": ("error", "guessing"),
    "error_commonest": ("error", "always answering the commonest class"),
}
_RISING = ("accuracy", "f1", "auc", "precision", "recall", "r2", "iou", "dice", "score")


class Comparison(NamedTuple):
    metric: str
    model: float
    baseline: float
    answer: str  # what the baseline does, to follow "than"

    @property
    def lost(self) -> bool:
        """A tie is a loss, unless both are perfect."""
        if rises(self.metric):
            return not self.model > self.baseline and self.model != 1
        return not self.model < self.baseline and self.model != 0


def rises(metric: str) -> bool:
    """Whether more is better, going by the metric's name."""
    return any(word in metric.lower() for word in _RISING)


def baselines(figures: Mapping[str, Any]) -> dict[str, str]:
    """The name of each metric's baseline: `baseline_<metric>`, or one of the built-in tasks' names."""
    metrics = {name: _NAMED.get(name, [name.removeprefix("baseline_")])[0] for name in figures}
    return {metric: name for name, metric in metrics.items() if metric != name and metric in figures}


def comparisons(figures: Mapping[str, Any]) -> list[Comparison]:
    """A confusion matrix is judged by macro-F1 in place of accuracy, which rewards ignoring a rare class."""
    found = {
        metric: Comparison(
            metric, figures[metric], figures[name], _NAMED.get(name, [name, "its baseline"])[1]
        )
        for metric, name in baselines(figures).items()
        if _is_number(figures[metric]) and _is_number(figures[name])
    }
    matrix = figures.get("confusion")
    if isinstance(matrix, list) and _is_number(figures.get("macro_f1")) and "macro_f1" not in found:
        present = [count for count in map(sum, matrix) if count]
        if len(present) > 1:
            found = {name: pair for name, pair in found.items() if name not in ("accuracy", "error")}
            constant = 2 * max(present) / (max(present) + sum(present)) / len(present)
            answer = "always answering the commonest class"
            found["macro_f1"] = Comparison("macro_f1", figures["macro_f1"], constant, answer)
    return list(found.values())


def losses(figures: Mapping[str, Any]) -> list[str]:
    """A clause for each baseline that the model does not beat, in a run's figures or in one client's."""
    return [
        f"the model does {'no better' if model == baseline else 'worse'} than {answer}: "
        f"{metric} {model:.4g} against {baseline:.4g}"
        for metric, model, baseline, answer in filter(lambda pair: pair.lost, comparisons(figures))
    ]


def untested(figures: Mapping[str, Any], classes: Any = None) -> str | None:
    """A sentence, if the test rows lack a class. `classes` may list the names of a confusion's rows."""
    matrix = figures.get("confusion")
    if not isinstance(matrix, list) or all(map(any, matrix)):
        return None
    names = classes if isinstance(classes, list) and len(classes) == len(matrix) else range(len(matrix))
    absent = [str(name) for name, row in zip(names, matrix, strict=True) if not any(row)]
    return (
        f"the test rows hold no example of {len(absent)} of the {len(matrix)} classes "
        f"({', '.join(absent):.100}), so the scores do not show whether the model finds them"
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not math.isnan(value)
