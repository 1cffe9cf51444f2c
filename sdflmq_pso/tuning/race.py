"""`pso-race`: a swarm proposes configs, and a surrogate decides which trial gets the next rounds.

Paused trials and the particles' moves compete by one measure: the expected gain over the best finished trial,
for the rounds or seconds that it would take to finish. The winner trains up to its next rung.

A proposal follows from the seed and the history alone, so a restored search goes on as an unbroken one does.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.swarm.swarm import Floats
from sdflmq_pso.tuning.cube import Cube
from sdflmq_pso.tuning.forecast import Forecast, fit_kernel, rungs_of, seconds_a_round
from sdflmq_pso.tuning.search import ALL_TRIED, Proposal, Search, Told, key_of

# The default budget, in whole trials.
WORTH = 20
# Each holds a model on the coordinator's disk.
MAX_PAUSED = 12
MOVES = 240
INERTIA, PULL, JITTER, REDRAW = 0.7, 1.5, 0.15, 0.15
# The surrogate's kernel is fitted again when the history has grown by this factor.
_REFIT = 1.4
_MAX_LISTED = 4096


@dataclass
class Race(Search):
    """`first` is a config to train in full before all others, such as the one that the search should beat."""

    particles: int = 5
    first: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not (self.limits.budget or self.limits.seconds):
            self.limits = replace(self.limits, budget=(self.limits.trials or WORTH) * self.limits.rounds)
        if self.first is not None and not self.holds(self.first):
            raise InputError(f"first must be a config of the space, got {self.first!r:.80}")
        self._cube, self._rungs = Cube(self.space), rungs_of(self.limits.rounds)
        self._tried: set[bytes] = set()
        # Each particle's trials.
        self._paths: dict[int, list[int]] = {}
        self._fit_at = 1

    @property
    def most_trials(self) -> int:
        return int(min(self._cube.size, self.limits.trials or 100_000, self.limits.budget or math.inf))

    def restore(
        self, history: Iterable[Told], paused: Collection[int], asked: Proposal | None = None
    ) -> None:
        for told in history:
            self._record(told)
        self.paused &= set(paused)
        self._asked = asked
        self._review()

    def _record(self, told: Told) -> None:
        super()._record(told)
        if told.proposal.particle and not told.proposal.trained:
            self._paths.setdefault(told.proposal.particle, []).append(told.proposal.number)
        self._tried.add(key_of(told.proposal.config))
        if len(self.history) >= self._fit_at:
            self._fit_at = math.ceil(_REFIT * len(self.history))
            self._kernel = fit_kernel(self._cube, self.trials.values(), self.limits.rounds)
        vars(self).pop("_forecast", None)

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._cube, self.trials.values(), self.limits.rounds, self._kernel, self.paused)

    def _review(self) -> None:
        if len(self.paused) > MAX_PAUSED:
            numbers = sorted(self.paused)
            order = np.argsort(-self._paused_worth(numbers), kind="stable")
            self.paused = {numbers[at] for at in order[:MAX_PAUSED]}
            # What a forecast samples depends on who is paused, and a restored search knows only who still is.
            del self._forecast

    def _propose(self) -> Proposal | str:
        if opening := self._opening():
            return opening
        numbers = sorted(self.paused)
        worth = self._paused_worth(numbers) if numbers else np.zeros(0)
        to_beat = worth.max(initial=-1)
        # Times are only predicted, so half of the time is kept for bringing a first trial to its end.
        pressed = numbers and not self.finished and self.spent_seconds > self._seconds_left
        if self._may_begin and not pressed and (move := self._move()) and move[0] >= to_beat:
            return move[1]
        if to_beat >= 0:
            return self._further(numbers[worth.argmax()])
        if numbers and not self.finished:
            # Time is up, but a search without a winner would be worth nothing.
            furthest = min((self.trials[n] for n in numbers), key=lambda told: (-len(told.curve), told.cost))
            if self._rounds_left >= self.limits.rounds - len(furthest.curve):
                return self._further(furthest.proposal.number)
        return ALL_TRIED if not numbers and len(self.trials) >= self._cube.size else self._limit_reached()

    def _opening(self) -> Proposal | None:
        """`first`, and then on at most half of the budget a start for each particle, or for each axis."""
        if self.first is not None and not self.trials:
            return Proposal(1, {name: self.first[name] for name in self.space}, self.limits.rounds)
        if self._may_begin and self.spent <= self._rounds_left and self.spent_seconds <= self._seconds_left:
            count = max(self.particles, sum(dimension.size > 1 for dimension in self.space.values()))
            for at, config in enumerate(self._cube.latin(count, np.random.default_rng(self.seed))):
                if key_of(config) not in self._tried:
                    return self._new(config, at % self.particles + 1)
        return None

    def _new(self, config: dict[str, Any], particle: int) -> Proposal:
        iteration = len(self._paths.get(particle, ())) + 1
        position = {name: d.unrounded(d.place(config[name])) for name, d in self.space.items()}
        return Proposal(len(self.trials) + 1, config, self._rungs[0], 0, particle, iteration, position)

    def _further(self, number: int) -> Proposal:
        told = self.trials[number]
        rung = next(rung for rung in self._rungs if rung > len(told.curve))
        return replace(told.proposal, config=dict(told.proposal.config), rounds=rung, trained=len(told.curve))

    def _points(self, numbers: list[int]) -> Floats:
        return self._cube.points([self.trials[number].proposal.config for number in numbers])

    def _paused_worth(self, numbers: list[int]) -> Floats:
        points = self._points(numbers)
        to_go = np.array([self.limits.rounds - len(self.trials[number].curve) for number in numbers], float)
        return self._worth(np.array([self._forecast.trial_gains[n] for n in numbers]), points, to_go)

    def _worth(self, gains: Floats, points: Floats, to_go: Floats | int) -> Floats:
        """The gain for what it costs, or -1 where the budget would not last to the trial's end.

        Most new trials are given up early, so the rounds to go weigh only by their root.
        """
        # Times count only under a budget in seconds, or the machines' load would change what a search tries.
        timed = [told for told in self.history if told.seconds] if self.limits.seconds else []
        pace = seconds_a_round(self._cube, timed, points) if timed else np.ones(len(points))
        affordable = (to_go <= self._rounds_left) & (to_go * pace <= self._seconds_left)
        return np.where(affordable, gains / (pace * np.sqrt(to_go)), -1)

    def _move(self) -> tuple[float, Proposal] | None:
        """The new config that is worth most: one of the swarm's moves, or else one from anywhere."""
        rng = np.random.default_rng([self.seed, len(self.history)])
        if particles := sorted(self._paths):
            each, leader = math.ceil(MOVES / len(particles)), self._leader(self._forecast.means)
            moves = [self._draw(self._paths[particle], leader, each, rng) for particle in particles]
            if found := self._pick(configs := list(map(self._cube.config, np.vstack(moves)))):
                return found[1], self._new(configs[found[0]], particles[found[0] // each])
        anywhere = self._cube.latin(MOVES, rng) if self._cube.size > _MAX_LISTED else self._cube.configs()
        found = self._pick(anywhere)
        return (
            (found[1], Proposal(len(self.trials) + 1, anywhere[found[0]], self._rungs[0])) if found else None
        )

    def _pick(self, configs: list[dict[str, Any]]) -> tuple[int, float] | None:
        """The index and the worth of the best config that is untried, and that the budget allows."""
        points = self._cube.points(configs)
        worth = self._worth(self._forecast.gains(points), points, self.limits.rounds)
        worth[[key_of(config) in self._tried for config in configs]] = -1
        return (int(worth.argmax()), worth.max()) if worth.max() >= 0 else None

    def _leader(self, numbers: Iterable[int]) -> Floats:
        """The point of the trial that is predicted to end best. Costs of different rounds do not compare."""
        means = self._forecast.means
        return np.array(self._points([min(numbers, key=lambda number: means.get(number, math.inf))])[0])

    def _draw(self, path: list[int], leader: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Moves of one particle. On an unordered axis, a move copies the position or one of the bests."""
        (before, here), own = self._points([path[0], *path][-2:]), self._leader(path)
        keep, cognitive, social, chance, anywhere = rng.random((5, count, len(here)))
        pulls = PULL * (cognitive * (own - here) + social * (leader - here))
        flown = here + INERTIA * keep * (here - before) + pulls + JITTER * rng.normal(size=keep.shape)
        copied = np.where(keep < 1 / 3, here, np.where(keep < 2 / 3, own, leader))
        return np.where(chance < REDRAW, anywhere, np.where(self._cube.ordered, flown, copied))
