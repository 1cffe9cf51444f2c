"""The default strategy: it keeps a tree until a swarm finds one that the beliefs predict to be faster."""

import math
import statistics
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sdflmq_pso.placement.pso.beliefs import Beliefs
from sdflmq_pso.placement.pso.costs import Costs, Plan, plan_of, tree_of
from sdflmq_pso.placement.pso.search import PLAIN_GENES, Search
from sdflmq_pso.placement.pso.slot_limit import SlotLimit
from sdflmq_pso.placement.strategy import Context, Outcome, Strategy
from sdflmq_pso.placement.tree import Tree

_OPTIMISM = 0.5  # standard deviations
_WORTH_A_CHANGE = 0.02  # the predicted gain below which the tree stays as it is
_TIE = 0.01  # a given shape takes a new tree that is as good, since other pairings clear up wrong blame
_STALL = 1.8  # a tree that takes so many times as long as in its last round is given one more
_OVER_LIMIT = 10  # the factor on the delay of a plan that breaks the limit on aggregators
_STAR_RISK = 3  # how many times as long as the present tree a trial of the star may be predicted to take
_FIRST_SLOTS = 2.5  # times the quickest download
_SLOW_DOWNLOAD = 4  # times the median
_PROBATION = 3  # rounds that a client which timed out must finish in time before it gets a slot


class Pso(Strategy):
    """Learns each client's costs from the round's timings, and searches them for the fastest tree."""

    search = Search

    def __init__(self) -> None:
        self._beliefs = Beliefs()
        self._limit = SlotLimit()
        self._genes = PLAIN_GENES
        self._kept: Tree | None = None  # the tree that ran last
        self._proven: Tree | None = None  # the last that had the limit's number of aggregators
        self._searched = 0.0  # the predicted delay after the last search
        self._stalled = False
        self._probation: dict[str, int] = {}

    def propose(self, context: Context) -> Tree:
        context = replace(context, eligible=self._fit_for_a_slot(context))
        names, levels = context.names, context.levels if context.shape else None
        if not self._kept or len(names) < (sum(levels) + levels[-1] if levels else 2):
            return _by_downloads(context)
        self._beliefs.admit(names, context.downloads)
        kept, proven = _still_valid(self._kept, context), _still_valid(self._proven, context)
        if proven and self._limit.pause:
            kept = proven
        costs, allowed = self._beliefs.costs(names, _OPTIMISM), set(context.eligible)
        if holders := self._trial(context):
            costs, allowed, kept = self._beliefs.costs(names), holders, None

        def cost(plan: Plan) -> float:
            breach = 0 if levels else self._limit.breach(len(plan) - 1, same_fleet=proven is not None)
            return costs.delay(plan) * (_OVER_LIMIT + breach if breach else 1)

        if kept and kept.aggregators and not levels and _star_is_due(context, costs, kept):
            return Tree.star(names)
        delay = cost(plan_of(kept, names)) if kept else math.inf
        # Once the beliefs hold still a search seldom gains, and it is most of the work.
        steady = abs(delay - self._searched) < 0.05 * self._searched
        if kept and steady and context.round > 6 and context.round % min(max(context.round // 5, 4), 24):
            return kept
        search = self.search(context, costs, allowed, levels)
        plan, self._genes = search.run(cost, self._genes, self._beliefs.delay)
        if kept and cost(plan) > delay * (1 - (-_TIE if levels else _WORTH_A_CHANGE)):
            self._searched = delay
            return kept
        self._searched = cost(plan)
        return tree_of(plan, names)

    def learn(self, outcome: Outcome) -> None:
        tree, beliefs = outcome.tree, self._beliefs
        served = {name: left - (name in tree.parent) for name, left in self._probation.items()}
        self._probation = {name: left for name, left in served.items() if left}
        self._probation |= dict.fromkeys(sorted(outcome.late), _PROBATION)
        if not outcome.clean:
            return
        same = tree == self._kept and beliefs.same_job(outcome)
        self._stalled = same and not self._stalled and outcome.delay > _STALL * beliefs.delay
        if self._stalled:
            return
        # Delays compare only for the same work, done by about as many clients.
        resized = self._kept and abs(math.log(len(tree.order) / len(self._kept.order))) > 0.2
        if resized or not beliefs.same_job(outcome):
            self._limit.delay = 0.0
        beliefs.observe(outcome)
        self._limit.observe(len(tree.aggregators), outcome.delay, beliefs.may_share_a_bottleneck(outcome))
        self._kept = tree
        if len(tree.aggregators) == self._limit.slots:
            self._proven = tree

    def beliefs(self) -> dict[str, dict[str, float]]:
        costs = self._beliefs.costs(names := list(self._beliefs.index))
        # A client that has only ever aggregated has not shown how long it trains.
        timed = self._beliefs.train.measured.tolist()
        return {
            name: ({"train": costs.train[i]} if timed[i] else {})
            | {"receive": costs.receive[i], "send": costs.send[i]}
            for i, name in enumerate(names)
        }

    def save(self) -> dict[str, Any]:
        return {
            "costs": self._beliefs.save(),
            "genes": self._genes.tolist(),
            "trees": [
                [*map(list, tree.parent.items())] if tree else [] for tree in (self._kept, self._proven)
            ],
            "search": [self._searched, self._stalled],
            "limit": asdict(self._limit),
            "probation": dict(self._probation),
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._probation = dict(saved.get("probation", {}))
        # Older run folders hold beliefs of another form, which a few rounds learn again.
        if "costs" in saved:
            self._beliefs.load(saved["costs"])
            self._genes = np.array(saved["genes"], float).reshape(PLAIN_GENES.shape)
            self._kept, self._proven = (Tree.forest(dict(tree)) if tree else None for tree in saved["trees"])
            (self._searched, self._stalled), self._limit = saved["search"], SlotLimit(**saved["limit"])

    def _fit_for_a_slot(self, context: Context) -> tuple[str, ...]:
        """The eligible clients less those that are plainly slow, as far as the shape can spare them."""
        downloads = {name: seconds for name, seconds in context.downloads.items() if seconds > 0}
        limit = _SLOW_DOWNLOAD * statistics.median_low(downloads.values()) if downloads else 0

        def faults(name: str) -> tuple[bool, float]:
            # A download that is missing among known ones has probably not ended.
            seconds = downloads.get(name, 2 * limit)
            return name in self._probation, seconds if seconds > limit else 0

        ranked = sorted(context.eligible, key=faults)
        fit = sum(not any(faults(name)) for name in ranked)
        return tuple(sorted(ranked[: max(fit, sum(context.levels) if context.shape else 1)]))

    def _trial(self, context: Context) -> set[str]:
        """The holders for a round that tries out new aggregators, if any of them may deserve a slot."""
        if not self._beliefs.batched:
            return set()
        receive, who = self._beliefs.receive, self._beliefs.admit(context.eligible, {})
        # A find pays in every later round, so a longer run hopes for more: 0.8 deviations at 50 rounds.
        optimism = 0.2 * math.log(max(context.rounds, context.round))
        hope = np.where(receive.measured[who], 0, optimism * np.sqrt(receive.variance[who]))
        best = np.argsort(receive.mean[who] - hope, kind="stable")[: sum(context.levels)]
        return {context.eligible[i] for i in best} if hope[best].any() else set()


def _by_downloads(context: Context) -> Tree:
    """A usual shape, with slots only for clients whose download was nearly the quickest."""
    ranked = sorted(context.eligible, key=lambda name: context.downloads.get(name) or math.inf)
    if not context.shape and (quickest := context.downloads.get(ranked[0])):
        ranked = [name for name in ranked if context.downloads.get(name, 0) <= _FIRST_SLOTS * quickest]
    return replace(context, eligible=tuple(sorted(ranked))).fill(ranked)


def _still_valid(tree: Tree | None, context: Context) -> Tree | None:
    """`tree`, if it may run again."""
    if tree is None or tree.parent.keys() != set(context.names) or len(tree.roots) > context.roots:
        return None
    fits = context.shape is None or len(tree.aggregators) == sum(context.levels)
    return tree if fits and set(tree.aggregators).issubset(context.eligible) else None


def _star_is_due(context: Context, costs: Costs, kept: Tree) -> bool:
    """One slow round can be blamed on the coordinator, and only another star would clear it."""
    names = context.names
    if context.roots < len(names) or context.round < 4 or context.round.bit_count() > 1:
        return False
    return costs.delay(plan_of(Tree.star(names), names)) < _STAR_RISK * costs.delay(plan_of(kept, names))
