"""One round, as the user's training loop sees it."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, SupportsFloat, SupportsIndex

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.protocol.fields import MAX_EXAMPLES

Metrics = Mapping[str, SupportsFloat | Metric]
# Takes the model, the examples, the metrics and the local steps.
HandIn = Callable[[Any, int, dict[str, Metric], int | None], None]


@dataclass(eq=False, repr=False)
class Step:
    """One round of training. `model` holds the global weights, and `config` this round's hyperparameters.

    Train `model` in place, or assign the trained one to it, as code for Flower and for JAX would.

    `seed` differs by client and round, and follows the run's seed. `fresh` says that the model was just built
    or reset, so that optimisers must be made anew. In a search, `round` counts from 1 in each trial, and an
    exception in `with step:` fails only the trial. Under a service, it only leaves this client out of the
    round. Under a round budget, `deadline` is the `time.monotonic()` at which to stop training.
    """

    round: int
    model: Any
    config: dict[str, Any]
    # None once the step is over.
    _hand_in: HandIn | None
    _give_up: Callable[[Exception], bool]
    seed: int = 0
    fresh: bool = False
    deadline: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not (self._hand_in and isinstance(error, Exception) and self._give_up(error)):
            return False
        self._hand_in = None
        return True

    def submit(
        self, examples: SupportsIndex, metrics: Metrics | None = None, *, steps: SupportsIndex | None = None
    ) -> None:
        """Send the model as it is now, weighted by `examples`. Plain numbers are averaged likewise.

        `steps` is the number of local steps taken, by which a round budget corrects for unequal speeds.
        """
        if not self._hand_in:
            raise InputError(f"round {self.round} was already submitted")
        count, taken = as_count(examples), None if steps is None else as_count(steps, "steps")
        self._hand_in(self.model, count, as_metrics(metrics or {}, count), taken)
        self._hand_in = None


# The errors from here on reach the coordinator, so they name a value's type and do not quote it.
def as_count(given: Any, what: str = "examples") -> int:
    try:
        count = operator.index(given)
    except TypeError:
        count = -1
    if not 0 <= count <= MAX_EXAMPLES:
        got = f"{type(given).__name__}{' out of that range' * isinstance(given, int)}"
        raise InputError(f"{what} must be a whole number from 0 to {MAX_EXAMPLES:,}, got {got}")
    return count


def as_metrics(given: object, examples: int) -> dict[str, Metric]:
    """A plain number becomes a mean over `examples`."""
    if not isinstance(given, Mapping):
        raise InputError(f"metrics must be a dict by name, got {type(given).__name__}")
    metrics = {}
    for name, value in given.items():
        if isinstance(value, Metric):
            metrics[str(name)] = value
        elif examples:
            try:
                number = float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError, OverflowError):
                raise InputError(f"metric {name!r} must be one number, got {type(value).__name__}") from None
            metrics[str(name)] = Mean(number * examples, examples)
    return metrics
