"""Which models a run keeps beside its latest, and when it stops early."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.run import KeepSettings
from sdflmq_pso.store.kept import BEST, KeptModel, kept_name
from sdflmq_pso.store.records import Entry, Record, Summary
from sdflmq_pso.tensors.weights import Weights


def figure(figures: Mapping[str, Any], metric: str) -> float | None:
    """None if the figure is not among them. The journal holds NaN and the infinities as null."""
    names = [name for name in figures if name.lower() == metric.lower()]
    score = figures[metric if metric in names else names[0]] if names else ()
    return math.nan if score is None else score if isinstance(score, int | float) else None


class BestModel:
    """Its state follows from the summary and the journal alone.

    A model is kept after its round's line is written and before the next round is committed. So whatever a
    kill leaves unwritten, a resume can write from the latest model.
    """

    def __init__(self, settings: KeepSettings, summary: Mapping[str, Any], history: Iterable[Record]) -> None:
        self.record: Record | None = None
        self._settings = settings
        self._metric, _, self._direction = (settings.best or "").rpartition(":")
        # A changed `best` cannot reach back to models that are gone, and `+N` resets `early_stop`.
        changed = [own["after_round"] for own in summary.get("changes", ()) if own.get("setting") == "best"]
        self._first_round, self._patient_after = max(changed, default=0), summary.get("extended_after", 0)
        self._lowest, self._stale, self._found = math.inf, 0, False
        for record in history if self._metric else ():
            self.see(record)

    @property
    def exhausted(self) -> bool:
        return self._settings.early_stop is not None and self._stale >= self._settings.early_stop

    @property
    def best_round(self) -> int | None:
        return self.record.round if self.record else None

    def score(self, figures: Mapping[str, Any]) -> float | None:
        return figure(figures, self._metric) if self._metric else None

    def see(self, record: Record) -> None:
        if (score := self.score(record.metrics)) is None or record.round < self._first_round:
            return
        sign, self._found = 1 if self._direction == "min" else -1, True
        if record.best_score is not None:
            self._lowest = sign * record.best_score
        if math.isfinite(score) and sign * score < self._lowest:
            self.record, self._lowest, self._stale = record, sign * score, 0
        else:
            self._stale += record.round > self._patient_after

    def judge(self, record: Record, *, evaluated: bool) -> None:
        """`see` a round that has just ended."""
        self.see(record)
        if self._metric and evaluated and not self._found:
            numbers = [repr(name) for name, value in record.metrics.items() if isinstance(value, int | float)]
            offer = f"the figures are {', '.join(numbers):.200}" if numbers else "nothing evaluates the model"
            raise InputError(f"cannot keep the best model by {self._metric!r}: {offer}")

    def keep(self, round: int, model: Weights) -> Iterator[Entry]:
        """What to store of the latest round."""
        if self._settings.keep_every and round % self._settings.keep_every == 0:
            yield KeptModel(kept_name(round), model, round)
        if self.best_round == round:
            yield KeptModel(BEST, model, round)
        if self._metric:
            yield Summary({"best_round": self.best_round})
