"""Rebuilds from the stored trials what a search was told."""

import math
from collections.abc import Sequence

from sdflmq_pso.store.trials import Trial
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.search import Proposal, Told


def history_of(trials: Sequence[Trial], objective: Objective | None) -> list[Told]:
    """What the search was told after each segment of these trials, in order."""
    steps: dict[int, Told] = {}
    for trial in trials:
        costs = [objective.cost(score) if objective and score is not None else None for score in trial.curve]
        trained, where = 0, (trial.particle, trial.iteration, trial.position)
        for segment in trial.segments:
            curve = costs[: trained + segment.rounds]
            if trial.status == "failed" and segment == trial.segments[-1]:
                curve = [*curve[: trained + max(segment.rounds - 1, 0)], math.nan]
            proposal = Proposal(trial.trial, trial.config, len(curve), trained, *where)
            steps[segment.step] = Told(proposal, curve, segment.seconds)
            trained += segment.rounds
    return [steps[step] for step in sorted(steps)]
