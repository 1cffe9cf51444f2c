"""Placement under one root, for clients that send an update only when it is whole."""

import math
from typing import Any

import numpy as np

from sdflmq_pso.placement.pso.beliefs import Beliefs
from sdflmq_pso.placement.pso.estimates import Ints
from sdflmq_pso.placement.pso.layout import HIGH, LOW, Builder, Plan, plain_genes
from sdflmq_pso.placement.pso.search import around, fly, search_size, still_valid
from sdflmq_pso.placement.strategy import Context, Outcome
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats

_NEWCOMER_OPTIMISM = 1.5  # standard deviations
_OPTIMISM = 0.5
_RETRY_EVERY = 24  # rounds between second chances for clients that have long been without a slot
_WORTH_A_CHANGE = 0.01  # the predicted gain below which the tree stays as it is
_NO_SLOT = (0, 0)
_REMEMBERED = 2000  # absent clients


class ByNotices:
    """Learns each client's costs from notices, and tries little-known clients that look promising."""

    def __init__(self) -> None:
        self._beliefs = Beliefs()
        self._genes = plain_genes()
        self._kept: Tree | None = None
        self._kept_delay = 0.0
        self._slots: dict[str, tuple[int, int]] = {}  # how many rounds each client held one, and the last
        self._told = 0
        self._trials = 0
        self._on_trial = False

    @property
    def informed(self) -> bool:
        return self._beliefs.informed

    def propose(self, context: Context) -> Tree:
        who = self._beliefs.admit(context.names)
        if len(self._beliefs.names) > who.size + _REMEMBERED:
            self._forget_the_longest_absent(context)
            who = self._beliefs.admit(context.names)
        allowed = set(context.eligible)
        eligible = np.flatnonzero([name in allowed for name in context.names])

        trial = self._trial(context, who, eligible)
        self._on_trial = trial is not None
        if trial:
            return trial

        levels = context.levels if context.shape else None
        builder = Builder(self._beliefs.costs(who, _OPTIMISM), eligible.tolist(), levels)
        kept = still_valid(self._kept, context)
        delay = builder.costs.delay(_plan(kept, context.names)) if kept else math.inf
        # Once the beliefs hold still a search seldom gains, and it is most of the work.
        steady = abs(delay - self._kept_delay) < (0.05 if context.round < 100 else 0.12) * self._kept_delay
        pause = min(max(context.round // 10, 4), _RETRY_EVERY)
        if kept and steady and context.round > 20 and context.round % pause:
            return kept
        self._genes = self.search(builder, context)
        plan = builder.build(self._genes)
        found = builder.costs.delay(plan)
        if kept is None or found < delay * (1 - _WORTH_A_CHANGE):
            kept, delay = _tree(plan, context.names), found
        self._kept, self._kept_delay = kept, delay
        return kept

    def search(self, builder: Builder, context: Context) -> Floats:
        """The genes of the best plan that a swarm finds around the last, with like work at any size."""
        rng, clients = context.rng, len(context.names)
        evaluations, particles = search_size(clients, self._kept_delay if self._kept else math.inf, most=240)
        start = around(self._genes, LOW, HIGH, particles, rng)
        for i in range(1, 1 + particles // 4):
            depth = 1 + (context.round + i) % min(7, max(2, round(math.log(clients))))
            start[i] = plain_genes(depth, max(2, round(clients ** (1 / depth) - rng.random())))
        return fly(
            lambda genes: builder.costs.delay(builder.build(genes)), LOW, HIGH, start, evaluations, rng
        )

    def learn(self, outcome: Outcome) -> None:
        self._told += 1
        if outcome.clean and outcome.notices and self._beliefs.observe(outcome):
            for name in outcome.tree.aggregators:
                self._slots[name] = (self._slots.get(name, _NO_SLOT)[0] + 1, self._told)
        self._trials += self._on_trial
        self._on_trial = False

    def beliefs(self) -> dict[str, dict[str, float]]:
        if not self._beliefs.informed:
            return {}
        costs = self._beliefs.costs(np.arange(len(self._beliefs.names)))
        rows = zip(self._beliefs.names, costs.train, costs.receive, costs.send, strict=True)
        return {
            name: {"train": train, "receive": receive, "send": send} for name, train, receive, send in rows
        }

    def save(self) -> dict[str, Any]:
        index = self._beliefs.index
        kept = self._kept.parent.items() if self._kept else ()
        return {
            "beliefs": self._beliefs.save(),
            "genes": self._genes.tolist(),
            "kept": [[index[name], -1 if above is None else index[above]] for name, above in kept],
            "kept_delay": self._kept_delay,
            "slots": [list(self._slots.get(name, _NO_SLOT)) for name in index],
            "counts": [self._told, self._trials, self._on_trial],
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._beliefs.load(saved["beliefs"])
        names = self._beliefs.names
        self._genes = np.array(saved["genes"], float).reshape(LOW.shape)
        parent = {names[i]: None if above < 0 else names[above] for i, above in saved["kept"]}
        self._kept, self._kept_delay = Tree(parent) if parent else None, saved["kept_delay"]
        self._slots = dict(zip(names, map(tuple, saved["slots"]), strict=True))
        self._told, self._trials, self._on_trial = saved["counts"]

    def _trial(self, context: Context, who: Ints, eligible: Ints) -> Tree | None:
        """A tree that is run for what it will teach."""
        if (
            self._trials > 2 + max(context.rounds, context.round) / 5
            or 0 < context.rounds - context.round < 4
        ):
            return None
        candidates = self._candidates(context, who, eligible)
        if candidates is None:
            return None
        builder = Builder(self._beliefs.costs(who), candidates.tolist(), context.levels)
        return _tree(builder.build(self.search(builder, context)), context.names)

    def _candidates(self, context: Context, who: Ints, eligible: Ints) -> Ints | None:
        """The holders of a trial round, if some client that is little known may deserve a slot."""
        receive = self._beliefs.model.receive
        turns, last = np.array([self._slots.get(context.names[i], _NO_SLOT) for i in eligible]).T
        hope = np.where(turns == 0, _NEWCOMER_OPTIMISM * np.sqrt(receive.variance[who[eligible]]), 0)
        if context.round % _RETRY_EVERY == _RETRY_EVERY - 1:
            # A machine may have recovered, or been unlucky. The longer it is unseen, the more is hoped.
            idle = self._told - last
            hope = np.maximum(hope, np.where(idle > _RETRY_EVERY / 2, np.sqrt(idle / 150), 0))
        best = np.argsort(receive.mean[who[eligible]] - hope, kind="stable")[: sum(context.levels)]
        needed = best.size if context.shape else len(self._kept.aggregators) if self._kept else 1
        return eligible[best] if hope[best[:needed]].any() else None

    def _forget_the_longest_absent(self, context: Context) -> None:
        present = set(context.names)
        absent = [name for name in self._beliefs.names if name not in present]
        gone = set(absent[: -_REMEMBERED // 2])
        self._beliefs.forget(gone)
        self._slots = {name: record for name, record in self._slots.items() if name not in gone}
        self._kept = None


def _tree(plan: Plan, names: tuple[str, ...]) -> Tree:
    parent: dict[str, str | None] = {names[plan[0][0]]: None}
    parent.update((names[child], names[host]) for host, children in plan for child in children)
    return Tree(parent)


def _plan(tree: Tree, names: tuple[str, ...]) -> Plan:
    number = {name: i for i, name in enumerate(names)}
    return [(number[host], [number[child] for child in tree.children[host]]) for host in tree.aggregators]
