"""A swarm on beliefs that come from the total delay alone, which is all that the paper's method sees."""

from typing import Any

import numpy as np

from sdflmq_pso.placement.pso.estimates import Ints
from sdflmq_pso.placement.pso.totals import Totals
from sdflmq_pso.placement.strategy import Context, Outcome, Strategy
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats, Swarm

_PARTICLES, _GENERATIONS = 6, 4


class PsoTotal(Strategy):
    """Each round draws a guess at every client's slowness, and a swarm seats the clients by that guess."""

    def __init__(self) -> None:
        self._totals = Totals()

    @property
    def informed(self) -> bool:
        return self._totals.informed

    def propose(self, context: Context) -> Tree:
        rng, names = context.rng, context.eligible
        clients, levels = len(context.names), context.levels
        if not self._totals.informed or clients == context.roots or clients < sum(levels) + levels[-1]:
            return context.fill(names[i] for i in rng.permutation(len(names)))
        who = self._totals.admit(names)
        # A full draw from the belief explores too much: one bad guess among many slots spoils the round.
        daring = 1.6 * who.size**-0.3 * (1.6 - 1.2 * min(context.round / context.rounds, 1))
        guess = self._totals.mean(who) + daring * self._totals.scatter(who, 1, rng)[0]
        holders = self.search(guess, context)
        tree = context.fill(names[i] for i in holders)
        # Trainers go by a cautious estimate, not by the guess, so a wrong guess costs little.
        lowest = holders[-levels[-1] :]
        cautious = self._totals.mean(who[lowest]) + 0.5 * self._totals.deviation(who[lowest])
        trainers = [name for name in tree.order if not tree.children[name]]
        seats = _seats(np.exp(cautious), len(trainers))
        return Tree.forest(
            tree.parent | {name: names[lowest[i]] for name, i in zip(trainers, seats, strict=True)}
        )

    def search(self, slowness: Floats, context: Context) -> Ints:
        """The holders, from the root down, with the least equation 7 that a swarm of random keys finds."""
        levels, rng = np.array(context.levels), context.rng
        slots, starts = int(levels.sum()), levels.cumsum() - levels
        loads = 1 + np.append(levels[1:], len(context.names) - slots) / levels
        shortlist = slowness.argsort()[:slots]
        cost = np.exp(slowness[shortlist])
        start = (
            np.linspace(0, 1, slots)
            + rng.normal(0, 0.3, (_PARTICLES, slots)) * np.arange(_PARTICLES)[:, None] / 2
        )
        swarm = Swarm(
            np.zeros(slots),
            np.ones(slots),
            _PARTICLES,
            inertia=0.6,
            start=start,
            seed=int(rng.integers(2**32)),
        )
        for _ in range(_PARTICLES * _GENERATIONS):
            swarm.tell(float(np.maximum.reduceat(cost[swarm.ask().argsort()], starts) @ loads))
        return shortlist[swarm.best_position.argsort()]

    def learn(self, outcome: Outcome) -> None:
        if outcome.clean:
            self._totals.observe(outcome)

    def beliefs(self) -> dict[str, dict[str, float]]:
        names = list(self._totals.index)
        slowness = np.exp(self._totals.mean(self._totals.admit(names)))
        return {name: {"slowness": value} for name, value in zip(names, slowness.tolist(), strict=True)}

    def save(self) -> dict[str, Any]:
        return self._totals.save()

    def load(self, saved: dict[str, Any]) -> None:
        self._totals.load(saved)


def _seats(cost: Floats, trainers: int) -> list[int]:
    """A host for each trainer: one for every host, and then wherever equation 6 would be least."""
    most = min(trainers - cost.size, 4 * trainers // cost.size)
    further = (cost[:, None] * np.arange(3, 3 + most)).argsort(axis=None)[: trainers - cost.size]
    return [*range(cost.size), *(further // max(most, 1)).tolist()]
