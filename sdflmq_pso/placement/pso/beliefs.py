"""What each client costs, read from the arrival times of notices.

A client has three costs: to train, to receive one child's update, and to send its own. A trainer's notice
gives the first. An aggregator's mixes all three, in a way that depends on whether it folds updates as they
come or waits for the last. Both models are kept, and the one that has predicted better is used.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflmq_pso.placement.pso.cost_model import Batched, CostModel, Streamed, by_aggregator
from sdflmq_pso.placement.pso.estimates import Estimates, Ints
from sdflmq_pso.placement.pso.layout import Costs
from sdflmq_pso.placement.pso.packing import coarse, pack, unpack
from sdflmq_pso.placement.strategy import Outcome
from sdflmq_pso.swarm.swarm import Floats

_NO_TIME = 1e-9  # seconds, so that a logarithm exists
_HINDSIGHT = 6  # the first rounds are read again after each of them...
_HINDSIGHT_NOTICES = 2000  # ...while they hold no more than this
_FIRST_LEAD = 2.0  # in favour of streaming, which is what this package's clients do


@dataclass(frozen=True)
class _Record:
    """One round, parents first."""

    who: Ints
    above: Ints  # each client's parent, as a place in `who`; the root has itself
    times: Floats  # NaN where no notice came
    delay: float

    @property
    def trainers(self) -> Any:
        return np.bincount(self.above[1:], minlength=self.who.size) == 0


class Beliefs:
    """The costs of every client that has been seen, present or not."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.index: dict[str, int] = {}
        self.train = Estimates(spread=0.5)
        self._models = Streamed(), Batched()
        self._lead = _FIRST_LEAD  # how much better streaming has predicted
        self._delay = 0.0
        self._workload: list[float] = []
        self._early: list[_Record] | None = []

    @property
    def informed(self) -> bool:
        return self._delay > 0

    @property
    def trains(self) -> bool:
        """Whether training takes a part of the round that matters."""
        return self.informed and math.exp(self.train.mean.mean()) > 0.004 * self._delay

    @property
    def model(self) -> CostModel:
        return self._models[self._lead < 0]

    def admit(self, names: Sequence[str]) -> Ints:
        """The numbers of `names`, among which newcomers get the fleet's typical costs."""
        if new := [name for name in names if name not in self.index]:
            self._renumber(self.names + new)
        return np.array([self.index[name] for name in names], np.intp)

    def forget(self, names: set[str]) -> None:
        self._early = None
        self._renumber([name for name in self.names if name not in names])

    def costs(self, who: Ints, optimism: float = 0.0) -> Costs:
        """The costs of `who`, with receiving taken `optimism` standard deviations below its mean."""
        model = self.model
        receive = model.receive.mean - optimism * np.sqrt(model.receive.variance)
        columns = (np.exp(logs[who]).tolist() for logs in (self.train.mean, receive, model.send.mean))
        return Costs(next(columns), next(columns), next(columns), model.streams)

    def observe(self, outcome: Outcome) -> bool:
        """Learn from a clean round's notices. False if the round was a stall, and so left out."""
        tree = outcome.tree
        place = {name: i for i, name in enumerate(tree.order)}
        record = _Record(
            self.admit(tree.order),
            np.array([place.get(tree.parent[name] or "", 0) for name in tree.order], np.intp),
            coarse(np.array([outcome.notices.get(name, math.nan) for name in tree.order])),
            outcome.delay,
        )
        new_job = self.informed and self._workload != [outcome.size, outcome.job]
        if new_job:
            self._early = None
            for estimates in self._estimates()[1:]:
                estimates.shift(math.log(outcome.size / self._workload[0]))
        if new_job or not self.informed:
            self._delay, self._workload = outcome.delay, [outcome.size, outcome.job]
        if not self._observe_training(record, new_job):
            return False
        counted = self._observe_transfers(self._with_hindsight(record), new_job)
        if counted:
            self._delay = outcome.delay
        self._refresh()
        return counted

    def save(self) -> dict[str, Any]:
        early = [[pack(np.array([r.who, r.above, r.times])), r.delay] for r in self._early or ()]
        return {
            "names": list(self.names),
            "estimates": [estimates.save() for estimates in self._estimates()],
            "lead": self._lead,
            "delay": self._delay,
            "workload": self._workload,
            "early": None if self._early is None else early,
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.names = list(saved["names"])
        self.index = {name: i for i, name in enumerate(self.names)}
        self._lead, self._delay, self._workload = saved["lead"], saved["delay"], saved["workload"]
        for estimates, part in zip(self._estimates(), saved["estimates"], strict=True):
            estimates.load(part, len(self.names))
        early = []
        for packed, delay in saved["early"] or ():
            who, above, times = unpack(packed, 3, -1)
            early.append(_Record(who.astype(np.intp), above.astype(np.intp), times, delay))
        self._early = None if saved["early"] is None else early
        self._refresh()

    def _observe_training(self, record: _Record, new_job: bool) -> bool:
        timed = record.trainers & ~np.isnan(record.times)
        values = np.log(np.maximum(record.times[timed], _NO_TIME))
        jumps = self.train.observe(record.who[timed], values, np.zeros(values.size), new_job)
        if jumps is not None and self.trains and jumps.any():
            # A machine whose training changed pace has probably changed in its other work too.
            for estimates in self._estimates()[1:]:
                moved = estimates.slope * jumps
                estimates.shift(moved)
                estimates.doubt(moved**2 / 4)
        self._refresh()
        return jumps is not None or not self.trains

    def _with_hindsight(self, record: _Record) -> list[_Record]:
        """The rounds to learn transfers from: at first all of them afresh, and later only the newest.

        Who is to blame for an early notice is a guess until everyone's training and a few sends are known,
        and a fast machine that is wrongly blamed would get no slot in which to clear itself.
        """
        early = self._early
        if early is None or len(early) == _HINDSIGHT or len(early) * record.who.size > _HINDSIGHT_NOTICES:
            self._early = None
        if self._early is None or not self.trains:
            self._early = None
            return [record]
        self._early.append(record)
        self._models, self._lead = (Streamed(), Batched()), _FIRST_LEAD
        for estimates in self._estimates()[1:]:
            estimates.select(np.full(len(self.names), -1))
        self._refresh()
        return self._early

    def _observe_transfers(self, records: list[_Record], new_job: bool) -> bool:
        # From the root's notice to the end of the round is the one plain reading of a send.
        for record in records:
            if not math.isnan(record.times[0]):
                last_leg = np.log([max(record.delay - record.times[0], 1e-4 * record.delay)])
                for model in self._models:
                    model.send.observe(record.who[:1], last_leg, np.array([0.02]), new_job)
                self._refresh()
        counted = True
        for record in records:
            missing = np.isnan(record.times)
            times = np.where(missing & record.trainers, np.exp(self.train.mean[record.who]), record.times)
            times[0] = record.delay if missing[0] else times[0]
            seen = by_aggregator(record.who, times, record.above[1:], self.train, 0.004 * record.delay)
            if not seen.hosts.size:
                continue
            spread = sum(model.receive.spread(seen.hosts) for model in self._models)
            latest = seen.ready[seen.first] - seen.jitter
            taken = np.maximum(seen.ends - latest, seen.jitter)
            streamed, batched = (
                np.log1p(np.log((model.predict(seen) - latest) / taken) ** 2 / spread).sum()
                for model in self._models
            )
            taken_in = [model.observe(seen, new_job) for model in self._models]
            if all(taken_in) and not new_job:
                self._lead = min(max(self._lead + 0.25 + float(batched - streamed), -20.0), 20.0)
            counted = taken_in[self._lead < 0]
            if record is not records[-1]:
                self._refresh()
        return counted

    def _estimates(self) -> list[Estimates]:
        return [self.train, *(e for model in self._models for e in (model.receive, model.send))]

    def _renumber(self, names: list[str]) -> None:
        old = np.array([self.index.get(name, -1) for name in names], np.intp)
        self.names, self.index = names, {name: i for i, name in enumerate(names)}
        for estimates in self._estimates():
            estimates.select(old)
        self._refresh()

    def _refresh(self) -> None:
        if not self.names:
            return
        nothing = np.zeros(len(self.names))
        self.train.refresh(nothing, nothing, math.log(_NO_TIME))
        hint = (self.train.mean, self.train.variance) if self.trains else (nothing, nothing)
        for estimates in self._estimates()[1:]:
            estimates.refresh(*hint, math.log((self._delay or 1.0) / 10))
