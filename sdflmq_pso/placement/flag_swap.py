"""Flag-Swap as published (section III of the paper): one particle a round, judged by that round's delay."""

import math
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.strategy import Context, Outcome, Strategy
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats, Swarm


class IdSwarm(Swarm):
    """A swarm whose positions are distinct client ids, one for each slot."""

    def land(self, position: Floats, velocity: Floats) -> tuple[Floats, Floats]:
        # The paper does not say how a velocity is rounded. With truncation the swarm never settles.
        step, clients = np.rint(velocity), int(self.high[0]) + 1
        ids: dict[int, None] = {}
        for wanted in np.rint(position + step).astype(int).tolist():
            while wanted % clients in ids:
                wanted += 1
            ids[wanted % clients] = None  # equation 4
        return np.array(list(ids), float), step


class FlagSwap(Strategy):
    """The paper's strategy, with its parameters as the defaults."""

    def __init__(
        self,
        particles: int = 5,
        inertia: float = 0.01,
        cognitive: float = 0.01,
        social: float = 1.0,
        velocity_factor: float = 0.1,
    ) -> None:
        if not isinstance(particles, int | np.integer) or not 1 <= particles <= 1000:
            raise InputError(f"particles must be a whole number from 1 to 1000, got {particles!r}")
        weights = {"inertia": inertia, "cognitive": cognitive, "social": social}
        for label, value in (*weights.items(), ("velocity_factor", velocity_factor)):
            if not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise InputError(f"{label} must be a number of at least 0, got {value!r}")
        self._particles, self._weights, self._velocity_factor = particles, weights, velocity_factor
        self._ids: list[str] = []
        self._swarm: IdSwarm | None = None
        self._workload: list[float] = []
        self._stale = False

    def propose(self, context: Context) -> Tree:
        slots = sum(context.levels)
        if self._swarm is None or self._ids != list(context.eligible) or self._swarm.low.size != slots:
            self._swarm = self._restart(context, slots)
        return context.fill(self._holders(self._swarm))

    def learn(self, outcome: Outcome) -> None:
        swarm, workload = self._swarm, [outcome.size, outcome.job]
        if swarm is None:
            return
        as_asked = set(self._holders(swarm)) == {*outcome.tree.roots, *outcome.tree.aggregators}
        if workload != self._workload and swarm.best_cost < math.inf:
            # Delays of another workload do not compare, so the best placement runs again as a yardstick.
            self._stale = True
        elif self._stale:
            if outcome.clean and as_asked:
                swarm.best_costs *= outcome.delay / swarm.best_cost
            self._stale = not (outcome.clean and as_asked)
        elif as_asked or not outcome.clean:
            swarm.tell(outcome.delay if outcome.clean else math.inf)  # equation 1
        self._workload = workload

    def save(self) -> dict[str, Any]:
        swarm = self._swarm.state() if self._swarm else None
        return {"ids": self._ids, "swarm": swarm, "workload": self._workload, "stale": self._stale}

    def load(self, saved: dict[str, Any]) -> None:
        self._ids, self._workload, self._stale = saved["ids"], saved["workload"], saved["stale"]
        self._swarm = None
        if saved["swarm"]:
            self._swarm = self._build(np.array(saved["swarm"]["positions"]), seed=0)
            self._swarm.restore(saved["swarm"])

    def _holders(self, swarm: IdSwarm) -> list[str]:
        return [self._ids[int(i)] for i in (swarm.best_position if self._stale else swarm.ask())]

    def _restart(self, context: Context, slots: int) -> IdSwarm:
        """The paper's fleet never changes. When ours does, only the best placement carries over."""
        start = np.array([context.rng.permutation(len(context.eligible)) for _ in range(self._particles)])
        if self._swarm:
            new_id = {name: i for i, name in enumerate(context.eligible)}
            best = [new_id.get(self._ids[int(i)]) for i in self._swarm.best_position]
            spare = iter(start[0][~np.isin(start[0], [i for i in best if i is not None])].tolist())
            kept = [next(spare, None) if i is None else i for i in best]
            start[0] = [*(i for i in kept if i is not None), *spare]
        self._ids, self._stale = list(context.eligible), False
        return self._build(start[:, :slots].astype(float), seed=int(context.rng.integers(2**32)))

    def _build(self, start: Floats, seed: int) -> IdSwarm:
        slots = start.shape[1]
        return IdSwarm(
            np.zeros(slots),
            np.full(slots, len(self._ids) - 1),
            self._particles,
            inertia=self._weights["inertia"],
            cognitive=self._weights["cognitive"],
            social=self._weights["social"],
            max_velocity=max(1, slots * self._velocity_factor),  # equation 3
            start=start,
            seed=seed,
        )
