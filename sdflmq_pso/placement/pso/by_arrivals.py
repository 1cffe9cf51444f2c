"""Placement for clients that pipeline: any number of roots, and anything from a star to a chain."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sdflmq_pso.placement.pso.layout import Plan
from sdflmq_pso.placement.pso.link_beliefs import LinkBeliefs, plan_of
from sdflmq_pso.placement.pso.pipeline import FAN_IN, HIGH, LOW, ROOTS, PipelineBuilder, PipelineCosts
from sdflmq_pso.placement.pso.search import around, fly, search_size, still_valid
from sdflmq_pso.placement.pso.slot_limit import SlotLimit
from sdflmq_pso.placement.strategy import Context, Outcome
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats

_OPTIMISM = 0.5  # standard deviations
_WORTH_A_CHANGE = 0.02  # the predicted gain below which the tree stays as it is
_STALL = 1.8  # a tree that takes so many times as long as in its last round is given one more
_OVER_LIMIT = 10  # the factor on the delay of a plan that breaks the limit on aggregators
_STAR_RISK = 3  # how many times as long as the present tree a trial of the star may be predicted to take
_FIRST_SLOTS = 2.5  # times the quickest download


def first_tree(context: Context) -> Tree:
    """A usual shape, with slots only for clients whose download was nearly the quickest."""
    ranked = sorted(context.eligible, key=lambda name: context.downloads.get(name) or math.inf)
    if not context.shape and (quickest := context.downloads.get(ranked[0])):
        ranked = [name for name in ranked if context.downloads.get(name, 0) <= _FIRST_SLOTS * quickest]
    return replace(context, eligible=tuple(sorted(ranked))).fill(ranked)


class ByArrivals:
    """Keeps a tree until a swarm finds one that the beliefs predict to be clearly faster."""

    def __init__(self) -> None:
        self._beliefs = LinkBeliefs()
        self._genes: Floats = np.zeros(LOW.size)
        self._kept: Tree | None = None  # the tree that ran last
        self._delay = 0.0  # and how long it took
        self._proven: Tree | None = None  # the last that had the limit's number of aggregators
        self._searched = 0.0  # the predicted delay after the last search
        self._stalled = False
        self._limit = SlotLimit()

    @property
    def informed(self) -> bool:
        return self._beliefs.informed

    def propose(self, context: Context) -> Tree:
        names, levels = context.names, context.levels if context.shape else None
        self._beliefs.admit(names, context.downloads)
        if levels and len(names) < sum(levels) + levels[-1]:
            return context.fill(context.eligible)
        allowed = set(context.eligible)
        eligible = [i for i, name in enumerate(names) if name in allowed]
        costs, kept = self._beliefs.costs(names, _OPTIMISM), still_valid(self._kept, context)
        proven = still_valid(self._proven, context)
        if proven and self._limit.pause:
            kept = proven

        def cost(plan: Plan) -> float:
            breach = 0 if levels else self._limit.breach(len(plan) - 1, same_fleet=proven is not None)
            return costs.delay(plan) * (_OVER_LIMIT + breach if breach else 1)

        if kept and kept.aggregators and not levels and self._star_is_due(context, costs, kept):
            return Tree.star(names)
        delay = cost(plan_of(kept, names)) if kept else math.inf
        # Once the beliefs hold still a search seldom gains, and it is most of the work.
        steady = abs(delay - self._searched) < 0.05 * self._searched
        if kept and steady and context.round > 6 and context.round % min(max(context.round // 5, 4), 24):
            return kept
        builder = PipelineBuilder(costs, eligible, levels, context.roots)
        self._genes = self.search(lambda genes: cost(builder.build(genes)), context)
        plan = builder.build(self._genes)
        if kept and cost(plan) > delay * (1 - _WORTH_A_CHANGE):
            self._searched = delay
            return kept
        self._searched = cost(plan)
        hosts = [*names, None]
        return Tree.forest({names[child]: hosts[host] for host, children in plan for child in children})

    def search(self, cost: Callable[[Floats], float], context: Context) -> Floats:
        """The genes of the best plan that a swarm finds, from the last best and from regular shapes."""
        clients = len(context.names)
        evaluations, particles = search_size(clients, self._delay, most=120)
        start = around(self._genes, LOW, HIGH, particles, context.rng)
        if not context.shape:
            # Fan-ins are whole numbers, which a swarm in a continuous box seldom lands on by itself.
            widths = sorted({1, 2, 3, *(round(clients ** (k / 5)) for k in range(2, 6))})
            regular = np.zeros((len(widths) + 1, LOW.size))
            regular[:, FAN_IN] = np.log([*widths, 2]) / math.log(clients)
            regular[:, ROOTS] = [*[1] * len(widths), context.rng.random()]
            if context.roots == clients:
                regular[1:, ROOTS] = context.rng.random(len(widths))
            start = np.r_[regular, start[: max(2, particles - len(regular))]]
        return fly(cost, LOW, HIGH, start, evaluations, context.rng)

    def learn(self, outcome: Outcome) -> None:
        if not (outcome.clean and outcome.notices):
            return
        same = outcome.tree == self._kept and self._beliefs.same_job(outcome)
        self._stalled = same and not self._stalled and outcome.delay > _STALL * self._delay
        if self._stalled:
            return
        # Delays compare only for the same work, done by about as many clients.
        resized = self._kept and abs(math.log(len(outcome.tree.order) / len(self._kept.order))) > 0.2
        if resized or not self._beliefs.same_job(outcome):
            self._limit.delay = 0.0
        self._beliefs.observe(outcome)
        shared = self._beliefs.may_share_a_bottleneck(outcome)
        self._limit.observe(len(outcome.tree.aggregators), outcome.delay, shared)
        self._kept, self._delay = outcome.tree, outcome.delay
        if len(outcome.tree.aggregators) == self._limit.slots:
            self._proven = outcome.tree

    def beliefs(self) -> dict[str, dict[str, float]]:
        if not self.informed:
            return {}
        names = list(self._beliefs.index)
        costs = self._beliefs.costs(names)
        return {
            name: {"train": costs.train[i], "receive": costs.receive[i], "send": costs.send[i]}
            for i, name in enumerate(names)
        }

    def save(self) -> dict[str, Any]:
        return {
            "beliefs": self._beliefs.save(),
            "genes": self._genes.tolist(),
            "trees": [
                [*map(list, tree.parent.items())] if tree else [] for tree in (self._kept, self._proven)
            ],
            "rounds": [self._delay, self._searched, self._stalled],
            "limit": asdict(self._limit),
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._beliefs.load(saved["beliefs"])
        self._genes = np.array(saved["genes"], float).reshape(LOW.shape)
        self._kept, self._proven = (Tree.forest(dict(pairs)) if pairs else None for pairs in saved["trees"])
        self._delay, self._searched, self._stalled = saved["rounds"]
        self._limit = SlotLimit(**saved["limit"])

    def _star_is_due(self, context: Context, costs: PipelineCosts, kept: Tree) -> bool:
        """One slow round can be blamed on the coordinator, and only another star would clear it."""
        names = context.names
        if context.roots < len(names) or context.round < 4 or context.round.bit_count() > 1:
            return False
        return costs.delay(plan_of(Tree.star(names), names)) < _STAR_RISK * costs.delay(plan_of(kept, names))
