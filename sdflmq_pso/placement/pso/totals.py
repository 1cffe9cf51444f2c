"""`pso-total`: the swarm on beliefs from each round's total delay, which is all that the paper's method sees.

The model is equation 7 with an overhead: log delay = level + log(sum over levels of the largest
load x exp(slowness) + exp(overhead) x a usual tree's sum). The belief in all its terms is one Gaussian,
updated by a Kalman filter.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sdflmq_pso.placement.pso.costs import Costs, tree_of
from sdflmq_pso.placement.pso.estimates import Ints
from sdflmq_pso.placement.pso.packing import coarse, pack, unpack
from sdflmq_pso.placement.pso.search import PLAIN_GENES, Search
from sdflmq_pso.placement.strategy import Context, Outcome, Strategy
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats

_LEVEL, _OVERHEAD, _CLIENTS = 0, 1, 2  # places in the belief
_JOINT_UP_TO = 120  # clients; beyond it only variances are kept, so that the saved state stays small
_FORGET_AFTER = 50  # rounds of absence; under a fraction of 0.1, one absence in 200 is so long
_SAMPLES = 48
_POWER = 8  # how sharply a level's time is laid on its slowest aggregator


class PsoTotal(Strategy):
    """Each round draws a guess at every client's slowness, as a logarithm, and searches on that guess."""

    def __init__(self) -> None:
        self._index: dict[str, int] = {}
        self._mean: Floats = np.array([0.0, -1.5])
        self._covariance: Floats = np.diag([1.0, 0.7])  # or only its diagonal
        self._absences: dict[str, int] = {}  # rounds in a row
        self._noise = 0.08**2
        self._alarm = 0.0
        self._workload: list[float] = []

    def propose(self, context: Context) -> Tree:
        rng, clients, levels = context.rng, len(context.names), context.levels
        if not self._workload or clients == context.roots or clients < sum(levels) + levels[-1]:
            return context.fill(context.eligible[i] for i in rng.permutation(len(context.eligible)))
        who, nothing = self._admit(context.names), [0.0] * (clients + 1)
        # A full draw from the belief explores too much: one bad guess among many slots spoils the round.
        daring = 1.4 * clients**-0.3 * (1.6 - 1.2 * min(context.round / context.rounds, 1))
        guess = np.exp(self._mean[who] + daring * self._scatter(who, 1, rng)[0])
        costs = Costs(nothing, [*guess.tolist(), 0.0], nothing, latency=0.0, batched=True)
        plan, _ = Search(context, costs, set(context.eligible), levels).run(costs.delay, PLAIN_GENES, 0.0)
        return tree_of(plan, context.names)

    def beliefs(self) -> dict[str, dict[str, float]]:
        return {name: {"slowness": math.exp(self._mean[i])} for name, i in self._index.items()}

    def _admit(self, names: Sequence[str]) -> Ints:
        """The numbers of `names`, among which newcomers get the prior."""
        if new := [name for name in names if name not in self._index]:
            self._index.update({name: len(self._mean) + i for i, name in enumerate(new)})
            prior = np.full(len(new), (0.6 if len(names) < 30 else 0.35) ** 2)
            self._mean = np.append(self._mean, 0 * prior)
            if len(self._index) > _JOINT_UP_TO:
                self._covariance = coarse(np.append(self._variance(), prior))
            else:
                fresh = np.diag(np.pad(prior, (len(self._covariance), 0)))
                self._covariance = coarse(np.pad(self._covariance, (0, len(new))) + fresh)
        return np.array([self._index[name] for name in names], np.intp)

    def _scatter(self, who: Ints, count: int, rng: np.random.Generator) -> Floats:
        """`count` rows of random departures from the mean, as the belief spreads them."""
        normal = rng.standard_normal((count, who.size))
        if self._covariance.ndim == 1:
            return normal * np.sqrt(self._variance()[who])
        return normal @ np.linalg.cholesky(self._covariance[np.ix_(who, who)] + 1e-5 * np.eye(who.size)).T

    def learn(self, outcome: Outcome) -> None:
        if not outcome.clean:
            return
        tree = outcome.tree
        self._admit(tree.order)
        self._forget_the_absent(tree.parent.keys())
        hosts = [name for level in tree.levels for name in level]
        who = np.r_[_LEVEL, _OVERHEAD, self._admit(hosts)]
        loads = np.array([1.0 + len(tree.children[name]) for name in hosts])
        departures = self._scatter(who, _SAMPLES // 2, outcome.rng)
        departures = np.r_[departures, -departures]
        predicted, sensitivity = _model(self._mean[who] + departures, loads, tree.levels)
        residual = math.log(outcome.delay) - float(predicted.mean())
        if self._workload != [outcome.size, outcome.job]:
            # Another workload moves the level, and says nothing about any client.
            self._workload = [outcome.size, outcome.job]
            self._mean[_LEVEL] += residual
            self._widen(who[:1], np.array([0.3]))
            residual = 0.0
        self._update(who, sensitivity, residual, float(np.var(predicted - departures @ sensitivity)))
        self._mean, self._covariance = coarse(self._mean), coarse(self._covariance)

    def save(self) -> dict[str, Any]:
        return {
            "names": list(self._index),
            "mean": pack(self._mean),
            "covariance": pack(self._covariance) if self._index else None,
            "filter": [self._noise, self._alarm, self._workload],
            "absences": dict(self._absences),
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._index = {name: _CLIENTS + i for i, name in enumerate(saved["names"])}
        size = _CLIENTS + len(self._index)
        self._mean = unpack(saved["mean"], size)
        shape = (size,) if len(self._index) > _JOINT_UP_TO else (size, size)
        self._covariance = unpack(saved["covariance"], *shape) if self._index else np.diag([1.0, 0.7])
        self._noise, self._alarm, self._workload = saved["filter"]
        self._absences = dict(saved.get("absences", {}))

    def _forget_the_absent(self, present: Collection[str]) -> None:
        absences = {name: self._absences.get(name, 0) + 1 for name in self._index if name not in present}
        self._absences = {name: rounds for name, rounds in absences.items() if rounds < _FORGET_AFTER}
        if len(self._absences) == len(absences):
            return
        names = [name for name in self._index if name in present or name in self._absences]
        kept = np.r_[_LEVEL, _OVERHEAD, self._admit(names)]
        self._index = {name: _CLIENTS + i for i, name in enumerate(names)}
        self._mean = self._mean[kept]
        self._covariance = self._covariance[np.ix_(*[kept] * self._covariance.ndim)]
        if self._covariance.ndim == 1 and len(names) <= _JOINT_UP_TO:
            self._covariance = np.diag(self._covariance)

    def _update(self, who: Ints, sensitivity: Floats, residual: float, unexplained: float) -> None:
        if self._covariance.ndim == 2:
            link = self._covariance[:, who] @ sensitivity
        else:
            link = np.zeros(self._mean.size)
            link[who] = self._covariance[who] * sensitivity
        variance = float(link[who] @ sensitivity) + self._noise + unexplained
        score = residual / math.sqrt(variance)
        self._noise = max(self._noise * (1 + 0.03 * (min(score**2, 4) - 1)), 0.05**2)
        # Only a slow round can be an outlier: no accident makes one fast.
        if score > 2.5:
            variance *= 3 * (score / 2.5) ** 2
        self._mean += link * residual / variance
        self._covariance -= (np.outer(link, link) if self._covariance.ndim == 2 else link**2) / variance
        # Several slow rounds together are no accident: one of these aggregators has changed.
        self._alarm = max(0.0, self._alarm + min(score, 3) - 0.75)
        if self._alarm > 4:
            share = sensitivity[_CLIENTS:]
            self._widen(who[_CLIENTS:], min(residual**2 + 0.05, 1.0) * share / share.max())
            self._alarm = 0.0

    def _variance(self) -> Floats:
        return np.maximum(
            self._covariance if self._covariance.ndim == 1 else self._covariance.diagonal(), 1e-8
        )

    def _widen(self, who: Ints, variance: Floats) -> None:
        self._covariance[(who,) * self._covariance.ndim] += variance


def _model(samples: Floats, loads: Floats, levels: list[list[str]]) -> tuple[Floats, Floats]:
    """Each sample's log delay, and its mean sensitivity to each term."""
    sizes = np.array([len(level) for level in levels])
    starts = sizes.cumsum() - sizes
    work = loads * np.exp(samples[:, _CLIENTS:])
    slowest = np.maximum.reduceat(work, starts, axis=1)
    overhead = np.exp(samples[:, _OVERHEAD]) * (np.add.reduceat(loads, starts) / sizes).sum()
    total = slowest.sum(axis=1) + overhead
    weight = (work / slowest.repeat(sizes, axis=1)) ** _POWER
    blame = slowest / total[:, None] / np.add.reduceat(weight, starts, axis=1)
    shares = (weight * blame.repeat(sizes, axis=1)).mean(axis=0)
    return samples[:, _LEVEL] + np.log(total), np.r_[1.0, (overhead / total).mean(), shares]
