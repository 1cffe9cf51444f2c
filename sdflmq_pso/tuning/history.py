"""Rebuilds from the stored trials what a search was told."""

import math
from collections.abc import Iterator, Sequence

from sdflmq_pso.store.trials import Trial
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.search import Curve, Proposal, Told


def told_of(trial: Trial, objective: Objective | None) -> Iterator[tuple[int, Told]]:
    """Each segment's step, and what the search was told after it."""
    costs: Curve = [
        objective.cost(score) if objective and score is not None else None for score in trial.curve
    ]
    trained, segments = 0, trial.segments
    for segment in segments:
        curve = costs[: trained + segment.rounds]
        if trial.status == "failed" and segment is segments[-1]:
            curve = [*curve[: trained + max(segment.rounds - 1, 0)], math.nan]
        proposal = Proposal(
            trial.trial, trial.config, len(curve), trained, trial.particle, trial.iteration, trial.position
        )
        yield segment.step, Told(proposal, curve, segment.seconds)
        trained += segment.rounds


def history_of(trials: Sequence[Trial], objective: Objective | None) -> list[Told]:
    steps = dict(step for trial in trials for step in told_of(trial, objective))
    return [steps[step] for step in sorted(steps)]
