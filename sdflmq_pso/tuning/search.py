"""What every search has in common: ask and tell, the budgets, and the best config."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from sdflmq_pso.errors import InputError
from sdflmq_pso.tuning.space import Space

# One cost a round from round 1. None stands for a round that was not evaluated.
Curve = list[float | None]


@dataclass(frozen=True)
class Proposal:
    """Train `config` until it has had `rounds` rounds in all. It has had `trained` of them.

    `number` counts configs from 1. Only a swarm gives `particle`, `iteration` and `position`.
    """

    number: int
    config: dict[str, Any]
    rounds: int
    trained: int = 0
    particle: int | None = None
    iteration: int | None = None
    position: dict[str, float] | None = None


@dataclass(frozen=True)
class Told:
    """A proposal and what came of it. `seconds` are those of its further rounds alone."""

    proposal: Proposal
    curve: Curve
    seconds: float = 0.0

    @property
    def cost(self) -> float:
        """The latest, or infinity once it has failed."""
        last = self.curve[-1]
        return last if last is not None and math.isfinite(last) else math.inf


@dataclass(frozen=True)
class Limits:
    """`rounds` is a whole trial's. The others bound the search: its rounds, its time, and its configs."""

    rounds: int
    budget: int | None = None
    seconds: float | None = None
    trials: int | None = None

    def __post_init__(self) -> None:
        if self.budget is not None and self.budget < self.rounds:
            raise InputError(
                f"a budget of {self.budget} rounds cannot finish one trial of {self.rounds}: "
                "raise the budget, or lower the rounds"
            )


@dataclass
class Search(ABC):
    """`ask` what to train, train it, and `tell` its curve. Once `ask` gives None, `stopped` says why."""

    space: Space
    limits: Limits
    seed: int = 0

    history: list[Told] = field(default_factory=list, init=False, repr=False)
    # The latest of each trial, and the trials that may be asked for again, both by number.
    trials: dict[int, Told] = field(default_factory=dict, init=False, repr=False)
    paused: set[int] = field(default_factory=set, init=False, repr=False)
    spent: int = field(default=0, init=False)
    spent_seconds: float = field(default=0.0, init=False)
    stopped: str = field(default="", init=False)
    _asked: Proposal | None = field(default=None, init=False, repr=False)

    def ask(self) -> Proposal | None:
        """What to train next. It stays the same until `tell`."""
        if not (self._asked or self.stopped):
            answer = self._propose()
            if isinstance(answer, str):
                self.stop(answer)
            else:
                self._asked = answer
        return self._asked

    def stop(self, why: str) -> None:
        self.stopped, self._asked = why, None
        self.paused.clear()

    def tell(
        self,
        trial: Proposal,
        curve: Iterable[float | None],
        seconds: float | None = None,
        *,
        pruned: bool = False,
    ) -> None:
        """Give the asked trial's cost in each round from round 1, lower being better.

        A curve with a NaN or an infinity has failed, and may end there. So may one that the caller has
        `pruned`. `seconds` is how long the further rounds took, which a budget in seconds needs.
        """
        if trial is not self._asked and trial != self._asked:
            raise InputError("tell takes the trial that ask gave last, and takes it once")
        if seconds is None and self.limits.seconds:
            raise InputError("with a budget in seconds, tell needs seconds=")
        if not 0 <= (seconds or 0) < math.inf:
            raise InputError(f"seconds must be 0 or more, got {seconds!r:.80}")
        self._record(Told(trial, _checked(curve, trial, pruned), float(seconds or 0)))
        self._asked = None
        self._review()

    @property
    def best(self) -> dict[str, Any] | None:
        """The config with the lowest cost after all its rounds. None until one has had them."""
        leader = min(self.finished, key=lambda told: told.cost, default=None)
        return dict(leader.proposal.config) if leader else None

    def holds(self, config: Mapping[str, Any]) -> bool:
        """Whether this is a config of the space."""
        return config.keys() == self.space.keys() and all(d.holds(config[n]) for n, d in self.space.items())

    @property
    def finished(self) -> list[Told]:
        whole = self.limits.rounds
        return [told for told in self.trials.values() if len(told.curve) == whole and told.cost < math.inf]

    @property
    @abstractmethod
    def most_trials(self) -> int:
        """The most configs that this search can try."""

    @property
    def most_rounds(self) -> int:
        return min(self.most_trials * self.limits.rounds, self.limits.budget or sys.maxsize)

    @abstractmethod
    def restore(
        self, history: Iterable[Told], paused: Collection[int], asked: Proposal | None = None
    ) -> None:
        """Carry on where a search with the same space and seed was. `asked` is what it had under way."""

    @abstractmethod
    def _propose(self) -> Proposal | str:
        """The next proposal, or why there is none."""

    @abstractmethod
    def _review(self) -> None:
        """After a `tell`: give up paused trials, and learn."""

    def _record(self, told: Told) -> None:
        number = told.proposal.number
        self.history.append(told)
        self.trials[number] = told
        self.spent += len(told.curve) - told.proposal.trained
        self.spent_seconds += told.seconds
        self.paused.discard(number)
        if told.cost < math.inf and len(told.curve) == told.proposal.rounds < self.limits.rounds:
            self.paused.add(number)

    @property
    def _rounds_left(self) -> float:
        return (self.limits.budget or math.inf) - self.spent

    @property
    def _seconds_left(self) -> float:
        return (self.limits.seconds or math.inf) - self.spent_seconds

    def _limit_reached(self) -> str:
        if not self.paused and len(self.trials) >= self.most_trials:
            return f"it has made the {len(self.trials)} trials that it may"
        if self.limits.seconds and self._rounds_left >= self.limits.rounds:
            return f"it has used {self.spent_seconds:.0f} of its budget of {self.limits.seconds:g} seconds"
        return f"it has used {self.spent} of its budget of {self.limits.budget} rounds"

    @property
    def _may_begin(self) -> bool:
        return len(self.trials) < self.most_trials and self._rounds_left >= self.limits.rounds


ALL_TRIED = "it has tried every config"


def key_of(config: Mapping[str, Any]) -> bytes:
    return orjson.dumps(config)


def _checked(given: Iterable[float | None], trial: Proposal, pruned: bool) -> Curve:
    try:
        curve = [None if cost is None else float(cost) for cost in given]
    except (TypeError, ValueError):
        raise InputError(f"a curve is a list with one cost a round, got {given!r:.80}") from None
    broke = next((at for at, cost in enumerate(curve) if cost is not None and not math.isfinite(cost)), None)
    shortest = 1 if broke is not None else trial.trained + 1 if pruned else trial.rounds
    if not shortest <= len(curve) <= trial.rounds:
        raise InputError(
            f"trial {trial.number} needs a cost for each of its rounds 1 to {trial.rounds}, got {len(curve)}"
        )
    if broke is not None:
        # A failure is charged at least a round, or a search of nothing but failures would never end.
        return curve[:broke] + [math.nan] * (max(len(curve), trial.trained + 1) - broke)
    if curve[-1] is None:
        raise InputError(f"trial {trial.number} needs a cost for round {len(curve)}, its latest")
    return curve
