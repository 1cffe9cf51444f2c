"""Which models a run keeps beside its latest, and when it stops early."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.kept import BEST, KeptModel, kept_name
from sdflmq_pso.store.records import Entry, Record, Summary
from sdflmq_pso.tensors.weights import Weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SelectionConfig:
    """`best` is METRIC:min or METRIC:max.

    No round before `first_round` can be the best, and none up to `patient_after` counts towards `early_stop`.
    """

    best: str | None = None
    early_stop: int | None = None
    keep_every: int | None = None
    first_round: int = 0
    patient_after: int = 0


class Selection:
    """Its state follows from the journal alone.

    A model is kept after its round's line is written and before the next round is committed. So whatever a
    kill leaves unwritten, a resume can write from the latest model.
    """

    def __init__(self, config: SelectionConfig, history: Iterable[Record] = ()) -> None:
        self._config = config
        self._metric, _, self._direction = (config.best or "").rpartition(":")
        self._best: Record | None = None
        self._lowest = math.inf
        self._stale = 0
        self._found = False
        for record in history:
            self.see(record)

    @property
    def exhausted(self) -> bool:
        return self._config.early_stop is not None and self._stale >= self._config.early_stop

    @property
    def best_round(self) -> int | None:
        return self._best.round if self._best else None

    def see(self, record: Record) -> Record | None:
        """Count a round in. Returns the round that it has displaced as the best, if any."""
        names = [name for name in record.metrics if name.lower() == self._metric.lower()]
        if not (self._metric and names) or record.round < self._config.first_round:
            return None
        score = record.metrics[self._metric if self._metric in names else names[0]]
        if not isinstance(score, int | float | None):
            return None
        self._found = True
        # The journal holds NaN and the infinities as null.
        cost = math.nan if score is None else score if self._direction == "min" else -score
        if not (math.isfinite(cost) and cost < self._lowest):
            self._stale += record.round > self._config.patient_after
            return None
        displaced, self._best, self._lowest, self._stale = self._best, record, cost, 0
        return displaced

    def judge(self, record: Record, *, evaluated: bool) -> None:
        """`see` a round that has just ended."""
        displaced = self.see(record)
        if displaced and displaced.clients and displaced.clients.keys() != record.clients.keys():
            log.warning(
                "round %d displaces round %d as the best, but not the same clients evaluated the two",
                *(record.round, displaced.round),
            )
        if self._metric and evaluated and not self._found:
            numbers = [repr(name) for name, value in record.metrics.items() if isinstance(value, int | float)]
            offer = f"the figures are {', '.join(numbers):.200}" if numbers else "nothing evaluates the model"
            raise InputError(f"cannot keep the best model by {self._metric!r}: {offer}")

    def keep(self, round: int, model: Weights) -> Iterator[Entry]:
        """What to store of the latest round."""
        if self._config.keep_every and round % self._config.keep_every == 0:
            yield KeptModel(kept_name(round), model, round)
        if self.best_round == round:
            yield KeptModel(BEST, model, round)
        if self._metric:
            yield Summary({"best_round": self.best_round})
