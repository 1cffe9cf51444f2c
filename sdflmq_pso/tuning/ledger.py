"""From stored trials to what a search was told, and to the best of them."""

import math
from collections.abc import Iterator, Sequence

from sdflmq_pso.store.trials import Trial, leaders
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.search import Curve, Proposal, Told


def best_of(trials: Sequence[Trial], objective: Objective | None) -> Trial | None:
    return [None, *leaders(trials, objective.direction)][-1] if objective else None


def told_of(trial: Trial, objective: Objective | None) -> Iterator[tuple[int, Told]]:
    """Each stint as its search heard of it, with its step."""
    costs: Curve = [
        objective.cost(score) if objective and score is not None else None for score in trial.curve
    ]
    trained, course = 0, trial.course
    for stint in course:
        curve = costs[: trained + stint.rounds]
        if trial.status == "failed" and stint is course[-1]:
            curve = [*curve[: trained + max(stint.rounds - 1, 0)], math.nan]
        proposal = Proposal(
            trial.trial, trial.config, len(curve), trained, trial.particle, trial.iteration, trial.position
        )
        yield stint.step, Told(proposal, curve, stint.seconds)
        trained += stint.rounds


def history_of(trials: Sequence[Trial], objective: Objective | None) -> list[Told]:
    steps = dict(step for trial in trials for step in told_of(trial, objective))
    return [steps[step] for step in sorted(steps)]
