"""The default strategy: a swarm searches the beliefs for the tree with the shortest predicted round."""

import math
from typing import Any

import numpy as np

from sdflmq_pso.placement.beliefs import Beliefs
from sdflmq_pso.placement.estimates import Ints
from sdflmq_pso.placement.layout import HIGH, LOW, Builder, Costs, Plan, plain_genes
from sdflmq_pso.placement.pso_total import PsoTotal
from sdflmq_pso.placement.strategy import Context, Outcome, Strategy
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats, Swarm

_NEWCOMER_OPTIMISM = 1.5  # standard deviations
_OPTIMISM = 0.5
_RETRY_EVERY = 24  # rounds between second chances for clients that have long been without a slot
_WORTH_A_CHANGE = 0.01  # the predicted gain below which the tree stays as it is
_UNTRIED_ROOTS, _UNTRIED_SEND = 2, 0.3
_FIRST_LOOK = 6  # rounds in which the fastest client mostly gets the root by itself
_CLEARLY_QUICKER = 0.3  # as a difference of logarithms
_WORTH_A_SEARCH = 0.2  # seconds; a whole search takes about a tenth of this, while every client waits
_NO_SLOT = (0, 0)
_REMEMBERED = 2000  # absent clients


class Pso(Strategy):
    """Learns each client's costs from notices. Until any come, it does as `pso-total` does."""

    def __init__(self) -> None:
        self._beliefs = Beliefs()
        self._fallback = PsoTotal()
        self._genes = plain_genes()
        self._kept: Tree | None = None
        self._kept_delay = 0.0
        self._slots: dict[str, tuple[int, int]] = {}  # how many rounds each client held one, and the last
        self._roots: set[str] = set()
        self._told = 0
        self._trials = 0
        self._on_trial = False

    def propose(self, context: Context) -> Tree:
        if not self._beliefs.informed or context.roots > 1:
            return self._fallback.propose(context)
        if len(context.names) == 1:
            return context.fill(context.names)
        who = self._beliefs.admit(context.names)
        if len(self._beliefs.names) > who.size + _REMEMBERED:
            self._forget_the_longest_absent(context)
            who = self._beliefs.admit(context.names)
        allowed = set(context.eligible)
        eligible = np.flatnonzero([name in allowed for name in context.names])
        if self._beliefs.trains:
            # One round as a trainer tells much about a client, and risks nothing.
            known = eligible[self._beliefs.train.measured[who[eligible]]]
            eligible = known if known.size >= sum(context.levels) else eligible

        trial = self._trial(context, who, eligible)
        self._on_trial = trial is not None
        if trial:
            return trial

        levels = context.levels if context.shape else None
        builder = Builder(self._hopeful_costs(context, who, eligible), eligible.tolist(), levels)
        kept = self._still_valid(context)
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
        # Each search starts from the last one's best, so in brief rounds small ones add up.
        share = min(self._kept_delay / _WORTH_A_SEARCH, 1) if self._kept else 1
        evaluations = max(round(share * min(9000 // clients, 240)), 15)
        particles = max(5, round(math.sqrt(1.5 * evaluations)))
        # Most particles differ from the last best in a few genes only: most changes to a good tree harm it.
        redrawn = rng.random((particles, LOW.size)) < rng.uniform(0.05, 0.5, (particles, 1))
        start = self._genes + redrawn * rng.normal(0, 0.25, redrawn.shape) * (HIGH - LOW)
        start[0] = self._genes
        for i in range(1, 1 + particles // 4):
            depth = 1 + (context.round + i) % min(7, max(2, round(math.log(clients))))
            start[i] = plain_genes(depth, max(2, round(clients ** (1 / depth) - rng.random())))
        swarm = Swarm(LOW, HIGH, particles, inertia=0.6, start=start, seed=int(rng.integers(2**32)))
        for _ in range(evaluations):
            swarm.tell(builder.costs.delay(builder.build(swarm.ask())))
        return swarm.best_position

    def learn(self, outcome: Outcome) -> None:
        self._told += 1
        if len(outcome.tree.roots) > 1 or (not outcome.notices and not self._beliefs.informed):
            self._fallback.learn(outcome)
        elif outcome.clean and outcome.notices:
            self._fallback = PsoTotal()
            if self._beliefs.observe(outcome):
                self._roots.add(outcome.tree.root)
                for name in outcome.tree.aggregators:
                    self._slots[name] = (self._slots.get(name, _NO_SLOT)[0] + 1, self._told)
        self._trials += self._on_trial
        self._on_trial = False

    def beliefs(self) -> dict[str, dict[str, float]]:
        if not self._beliefs.informed:
            return self._fallback.beliefs()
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
            "fallback": self._fallback.save(),
            "genes": self._genes.tolist(),
            "kept": [[index[name], -1 if above is None else index[above]] for name, above in kept],
            "kept_delay": self._kept_delay,
            "slots": [list(self._slots.get(name, _NO_SLOT)) for name in index],
            "roots": sorted(self._roots),
            "counts": [self._told, self._trials, self._on_trial],
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._beliefs.load(saved["beliefs"])
        self._fallback.load(saved["fallback"])
        names = self._beliefs.names
        self._genes = np.array(saved["genes"], float).reshape(LOW.shape)
        parent = {names[i]: None if above < 0 else names[above] for i, above in saved["kept"]}
        self._kept, self._kept_delay = Tree(parent) if parent else None, saved["kept_delay"]
        self._slots = dict(zip(names, map(tuple, saved["slots"]), strict=True))
        self._roots = set(saved["roots"])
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
            return self._under_quickest_trainer(context, who, eligible) if self._told >= _FIRST_LOOK else None
        builder = Builder(self._beliefs.costs(who), candidates.tolist(), context.levels)
        return _tree(builder.build(self.search(builder, context)), context.names)

    def _under_quickest_trainer(self, context: Context, who: Ints, eligible: Ints) -> Tree | None:
        """In a lower slot a fast machine can be blamed for its slow children, and never get another."""
        if not (self._beliefs.trains and self._beliefs.account.streams and self._roots):
            return None
        train, receive = self._beliefs.train.mean, self._beliefs.account.receive.mean
        quickest = eligible[train[who[eligible]].argmin()]
        tried = min(train[self._beliefs.index[name]] for name in self._roots)
        if train[who[quickest]] > tried - _CLEARLY_QUICKER:
            return None
        ranked = sorted(eligible, key=lambda i: (i != quickest, receive[who[i]]))
        return context.fill([context.names[i] for i in ranked])

    def _candidates(self, context: Context, who: Ints, eligible: Ints) -> Ints | None:
        """The holders of a trial round, if some client that is little known may deserve a slot."""
        receive = self._beliefs.account.receive
        turns, last = np.array([self._slots.get(context.names[i], _NO_SLOT) for i in eligible]).T
        hope = np.where(turns == 0, _NEWCOMER_OPTIMISM * np.sqrt(receive.variance[who[eligible]]), 0)
        if self._beliefs.trains:
            # One reading far worse than a client's training suggests earns it a second.
            worse = (receive.mean - receive.line)[who[eligible]]
            hope = np.where((turns == 1) & (worse > 0.5), worse, hope)
        if context.round % _RETRY_EVERY == _RETRY_EVERY - 1:
            # A machine may have recovered, or been unlucky. The longer it is unseen, the more is hoped.
            idle = self._told - last
            hope = np.maximum(hope, np.where(idle > _RETRY_EVERY / 2, np.sqrt(idle / 150), 0))
        best = np.argsort(receive.mean[who[eligible]] - hope, kind="stable")[: sum(context.levels)]
        needed = best.size if context.shape else len(self._kept.aggregators) if self._kept else 1
        return eligible[best] if hope[best[:needed]].any() else None

    def _hopeful_costs(self, context: Context, who: Ints, eligible: Ints) -> Costs:
        """Where parts stream, a child is easily blamed for its parent's queue: only a root's send is plain.

        So the best receivers are credited with a quick send until they have been the root.
        """
        costs = self._beliefs.costs(who, _OPTIMISM)
        if costs.streams and self._beliefs.trains:
            for i in sorted(eligible.tolist(), key=costs.receive.__getitem__)[:_UNTRIED_ROOTS]:
                if context.names[i] not in self._roots:
                    costs.send[i] *= _UNTRIED_SEND
        return costs

    def _still_valid(self, context: Context) -> Tree | None:
        kept = self._kept
        if kept is None or kept.parent.keys() != set(context.names):
            return None
        holders = kept.aggregators
        fits = context.shape is None or len(holders) == sum(context.levels)
        return kept if fits and set(holders).issubset(context.eligible) else None

    def _forget_the_longest_absent(self, context: Context) -> None:
        present = set(context.names)
        absent = [name for name in self._beliefs.names if name not in present]
        gone = set(absent[: -_REMEMBERED // 2])
        self._beliefs.forget(gone)
        self._slots = {name: record for name, record in self._slots.items() if name not in gone}
        self._roots -= gone
        self._kept = None


def _tree(plan: Plan, names: tuple[str, ...]) -> Tree:
    parent: dict[str, str | None] = {names[plan[0][0]]: None}
    parent.update((names[child], names[host]) for host, children in plan for child in children)
    return Tree(parent)


def _plan(tree: Tree, names: tuple[str, ...]) -> Plan:
    number = {name: i for i, name in enumerate(names)}
    return [(number[host], [number[child] for child in tree.children[host]]) for host in tree.aggregators]
