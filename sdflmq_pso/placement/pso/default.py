"""The default strategy, which learns from the richest timings that the fleet gives."""

import statistics
from dataclasses import replace
from typing import Any

from sdflmq_pso.placement.pso.by_arrivals import ByArrivals, first_tree
from sdflmq_pso.placement.pso.by_notices import ByNotices
from sdflmq_pso.placement.pso.by_totals import PsoTotal
from sdflmq_pso.placement.strategy import Context, Outcome, Strategy
from sdflmq_pso.placement.tree import Tree

_SLOW_DOWNLOAD = 4  # times the median
_PROBATION = 3  # rounds that a client which timed out must finish in time before it gets a slot


class Pso(Strategy):
    """Learns from arrivals where clients pipeline, else from notices, and without those from total delays."""

    def __init__(self) -> None:
        self._by_arrivals = ByArrivals()
        self._by_notices = ByNotices()
        self._by_totals = PsoTotal()
        self._probation: dict[str, int] = {}
        self._several_roots = False

    def propose(self, context: Context) -> Tree:
        context = replace(context, eligible=self._fit_for_a_slot(context))
        self._several_roots = context.roots > 1
        if len(context.names) == 1:
            return context.fill(context.names)
        if self._by_arrivals.informed:
            return self._by_arrivals.propose(context)
        if self._by_notices.informed and not self._several_roots:
            return self._by_notices.propose(context)
        if context.downloads and not self._by_totals.informed:
            return first_tree(context)
        return self._by_totals.propose(context)

    def learn(self, outcome: Outcome) -> None:
        served = {name: left - (name in outcome.tree.parent) for name, left in self._probation.items()}
        self._probation = {name: left for name, left in served.items() if left}
        self._probation |= dict.fromkeys(sorted(outcome.late), _PROBATION)
        several = self._several_roots or len(outcome.tree.roots) > 1
        # Only the model of arrivals has a cost for the coordinator, which decides how many roots pay.
        pipelined = not outcome.arrivals.keys() <= set(outcome.tree.roots)
        if self._by_arrivals.informed or (outcome.notices and (pipelined or several)):
            self._by_arrivals.learn(outcome)
        elif outcome.notices or self._by_notices.informed:
            self._by_notices.learn(outcome)
        else:
            self._by_totals.learn(outcome)
        if self._by_arrivals.informed:
            self._by_notices = type(self._by_notices)()
        if self._by_arrivals.informed or self._by_notices.informed:
            self._by_totals = PsoTotal()

    def beliefs(self) -> dict[str, dict[str, float]]:
        return self._by_arrivals.beliefs() or self._by_notices.beliefs() or self._by_totals.beliefs()

    def save(self) -> dict[str, Any]:
        return self._by_notices.save() | {
            "fallback": self._by_totals.save(),
            "arrivals": self._by_arrivals.save() if self._by_arrivals.informed else None,
            "probation": dict(self._probation),
            "several_roots": self._several_roots,
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._by_notices.load(saved)
        self._by_totals.load(saved["fallback"])
        self._by_arrivals = type(self._by_arrivals)()
        if saved.get("arrivals"):
            self._by_arrivals.load(saved["arrivals"])
        self._probation = dict(saved.get("probation", {}))
        self._several_roots = saved.get("several_roots", False)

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
