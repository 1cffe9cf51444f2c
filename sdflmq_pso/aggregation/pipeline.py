"""What becomes of trained weights on their way into a sum, in order, and how the sum is read back."""

from dataclasses import dataclass, replace
from functools import cached_property

from sdflmq_pso.aggregation.base import Aggregation
from sdflmq_pso.aggregation.bounds import Bounds
from sdflmq_pso.aggregation.differences import distance, stretch
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.tensors.weights import FiniteCheck, Weights


@dataclass(frozen=True)
class Pipeline:
    """For the updates that start from one global `model`.

    The order is: scale, the rule's encoding, bounds, and then masks or a lossy codec. Every step after the
    rule measures from `origin`, so it works whatever the rule sends.
    """

    rule: Aggregation
    bounds: Bounds
    model: Weights

    @cached_property
    def origin(self) -> Weights:
        """What the rule sends for a client that has changed nothing."""
        unchanged = self.rule.encode(Update(self.model, 1), self.model).weights
        assert unchanged
        return unchanged

    @cached_property
    def finite_check(self) -> FiniteCheck:
        return FiniteCheck(self.model)

    def encode(self, update: Update, scale: float = 1.0) -> Update:
        """One client's update as it enters a sum. Raises `InputError` if it is not finite."""
        if not update.weights:
            return update
        self.finite_check.check_all(update.weights)
        if scale != 1:
            update = replace(update, weights=stretch(update.weights, self.model, scale))
        update = self.rule.encode(update, self.model)
        assert update.weights
        norms = dict.fromkeys(update.contributors, distance(update.weights, self.origin))
        return self.bounds.limit(replace(update, norms=norms), self.origin)

    def decode(self, total: Update) -> Update:
        """A sum with weights in the place of what the rule sends."""
        return replace(total, weights=self.rule.decode(total, self.model)) if total.weights else total
