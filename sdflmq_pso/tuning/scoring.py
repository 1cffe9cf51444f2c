"""Which figure scores a trial, and when a trial is hopeless."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.trials import Trial
from sdflmq_pso.tasks.baseline import comparisons

# In the order in which they are taken when the user names none.
_KNOWN: dict[str, Literal["min", "max"]] = {
    "macro_f1": "max",
    "accuracy": "max",
    "rmse": "min",
    "mse": "min",
    "mae": "min",
    "error": "min",
    "loss": "min",
}
MIN_PEERS = 3


class Score(NamedTuple):
    value: float
    evaluators: list[str]
    baseline: float | None


@dataclass(frozen=True)
class Objective:
    metric: str
    direction: Literal["min", "max"]

    @classmethod
    def parse(cls, text: str) -> Self:
        name, colon, way = (part.strip() for part in text.rpartition(":"))
        if name and way.lower() in ("min", "max"):
            return cls(name, "min" if way.lower() == "min" else "max")
        if not colon and way.lower() in _KNOWN:
            return cls(way, _KNOWN[way.lower()])
        raise InputError(f"objective must be NAME:min or NAME:max, got {text!r:.80}")

    @classmethod
    def among(cls, scores: Mapping[str, Any]) -> Self:
        """The objective of a model whose user named none."""
        names = {name.lower(): name for name in _numbers(scores)}
        for known, direction in _KNOWN.items():
            if known in names:
                return cls(names[known], direction)
        raise InputError(
            f"name the figure to tune by with --objective NAME:min or NAME:max; {_offer(scores)}"
        )

    def read(self, scores: Mapping[str, Any]) -> float:
        names = _numbers(scores)
        alike = (
            [self.metric] if self.metric in names else [n for n in names if n.lower() == self.metric.lower()]
        )
        if not alike:
            raise InputError(f"cannot tune by {self.metric!r}: {_offer(scores)}")
        return float(scores[alike[0]])

    def baseline(self, scores: Mapping[str, Any]) -> float | None:
        """What an answer that needs no model scores, if the clients say."""
        own = (pair.baseline for pair in comparisons(scores) if pair.metric.lower() == self.metric.lower())
        return next(filter(math.isfinite, own), None)

    def cost(self, score: float | None) -> float:
        return math.inf if score is None else score if self.direction == "min" else -score

    def hopeless(self, curve: Sequence[float | None], rounds: int, trials: Sequence[Trial]) -> bool:
        """The median rule: from a third of the way on, a curve's best is behind most finished ones."""
        peers = [trial.curve for trial in trials if trial.status == "finished"]
        if len(peers) < MIN_PEERS or not rounds / 3 <= len(curve) < rounds or curve[-1] is None:
            return False
        own, *others = (min(map(self.cost, each[: len(curve)])) for each in (curve, *peers))
        return own > statistics.median(others)


def listed(clients: Collection[str]) -> str:
    more = f" and {len(clients) - 3} more" if len(clients) > 3 else ""
    return ", ".join(sorted(clients)[:3]) + more


def _numbers(scores: Mapping[str, Any]) -> list[str]:
    return [name for name, value in scores.items() if isinstance(value, int | float)]


def _offer(scores: Mapping[str, Any]) -> str:
    if names := _numbers(scores):
        return f"the clients report {', '.join(map(repr, names)):.200}"
    return "no client has validation figures (a model of your own needs validate= in join)"
