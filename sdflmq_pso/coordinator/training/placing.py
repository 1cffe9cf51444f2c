"""The placement strategy as a round uses it: it gives the trees, and is told how long each took."""

import math
from collections.abc import Iterable
from typing import Any

from sdflmq_pso.coordinator.phases.attempt import Attempt
from sdflmq_pso.coordinator.phases.tree_sum import TreeSum
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.placement import Strategy, Tree


class Placement:
    def __init__(self, state: CoordinatorState, strategy: Strategy) -> None:
        self._state, self._strategy = state, strategy

    def place(self, names: list[str], trainers_only: list[str]) -> Tree:
        sites = {name: self._state.roster.members[name].site for name in names}
        downloads, apart = self._downloads(names), self._state.settings.robust
        return self._strategy.ask(names, trainers_only, sites=sites, downloads=downloads, apart=apart)

    def learn(self, summed: TreeSum, ahead: float, warm: bool) -> dict[str, Any]:
        """Returns what the round's record says of the tree, which began `ahead` seconds into the round.

        The strategy gets the times only of a round that is `warm`.
        """
        attempt, state = summed.attempt, self._state
        notices, arrivals = (
            {n: at - summed.began for n, at in times.items()} for times in (attempt.notices, attempt.arrivals)
        )
        self._measure(attempt)
        state.examples |= summed.total.counts
        warm &= state.config.timed
        self._strategy.tell(
            attempt.tree,
            summed.delay if warm else math.inf,
            notices if warm else {},
            failed=tuple(summed.failed),
            size=state.model.schema.size,
            job=state.job.trial,
            arrivals=arrivals if warm else {},
            downloads=self._downloads(attempt.tree.order),
            late=sorted(summed.late),
        )
        return {
            "parent": attempt.tree.parent,
            "sites": attempt.sites,
            "notices": {name: ahead + at for name, at in notices.items()},
            "arrivals": {name: ahead + at for name, at in arrivals.items()},
        }

    def _downloads(self, names: Iterable[str]) -> dict[str, float]:
        members = self._state.roster.members if self._state.config.timed else {}
        known = ((name, members[name].download) for name in names if name in members)
        return {name: seconds for name, seconds in known if seconds is not None}

    def _measure(self, attempt: Attempt) -> None:
        """Note the bytes and the seconds of each upload."""
        state = self._state
        # A parent's word of an arrival can get lost, but all updates are of about one size.
        usual = max(attempt.bytes.values())
        for name, parent in attempt.tree.parent.items():
            state.committed[name] = attempt.id.sequence
            size = attempt.bytes.get(name, usual)
            state.traffic.count(name, "up", size)
            if parent:
                state.traffic.count(parent, "down", size)
            elif site := attempt.sites.get(name):
                state.traffic.count_site(site, size)
            if member := state.roster.members.get(name):
                end = attempt.arrivals.get(name) or attempt.notices.get(parent or "", state.now)
                member.upload = max(0, end - attempt.notices.get(name, end))
