"""How much of the run's budget of differential privacy is spent. It lives in `summary.json`."""

from collections.abc import Mapping
from typing import Any

from sdflmq_pso.aggregation.masking import accounting
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.store.records import Summary


class PrivacyLedger:
    """The noise is chosen once, so that the `planned` sums just fit. `saved` is the run's summary."""

    def __init__(self, epsilon: float, delta: float, planned: int, saved: Mapping[str, Any]) -> None:
        self._budget, self._delta = epsilon, delta
        own = saved.get("privacy") or {"noise": accounting.noise_for(epsilon, planned, delta), "sums": 0}
        try:
            self.noise, self._sums, self._last = float(own["noise"]), int(own["sums"]), own.get("last")
        except (KeyError, TypeError, ValueError):
            raise InputError("the run's summary is damaged: what privacy it has spent is unknown") from None

    @property
    def spent(self) -> float:
        return accounting.epsilon(self.noise, self._sums, self._delta)

    def charged(self, trial: int, round: int) -> bool:
        return bool(self._last == [trial, round])

    def allows(self, trial: int, round: int) -> bool:
        after = accounting.epsilon(self.noise, self._sums + 1, self._delta)
        return self.charged(trial, round) or after <= self._budget

    def check(self, trial: int, round: int) -> None:
        if not self.allows(trial, round):
            raise RunError(f"another round would pass the privacy budget, --epsilon {self._budget:g}")

    def charge(self, trial: int, round: int) -> Summary:
        """Store this before the sum is unmasked. A round has one sum, however often that is unmasked."""
        self.check(trial, round)
        self._sums += not self.charged(trial, round)
        self._last = [trial, round]
        own = {"noise": self.noise, "sums": self._sums, "last": self._last}
        return Summary({"epsilon": self.spent, "delta": self._delta, "privacy": own}, durable=True)
