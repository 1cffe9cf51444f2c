"""What a finished search has found out, as fields of its summary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sdflmq_pso.store.trials import Trial
from sdflmq_pso.tuning.cube import Cube
from sdflmq_pso.tuning.forecast import Forecast, fit_kernel
from sdflmq_pso.tuning.scoring import Objective, listed
from sdflmq_pso.tuning.search import Search

# With fewer trials than this for each parameter, the surrogate knows little more than its priors.
_TRIALS_AN_AXIS = 3
UNTESTED = (
    "the winner has no figures on unseen data: its validation figures chose it, so they are too hopeful"
)


def conclude(
    search: Search,
    trials: Sequence[Trial],
    best: Trial,
    objective: Objective,
    defaults: Mapping[str, Any] | None,
    masked: bool = False,
) -> dict[str, Any]:
    findings = [f"the search stopped because {search.stopped}"]
    if defaults is not None:
        findings.append(_against_defaults(search, trials, best, objective, defaults))
    if best.baseline is not None:
        findings.append(_against("its baseline", best.baseline, best, objective))
    groups = [set(trial.evaluators) for trial in trials if trial.score is not None and trial.evaluators]
    if groups and (absent := set.union(*groups) - set.intersection(*groups)):
        rule = "masks forbid scoring a model again" if masked else "the lead was decided on the same clients"
        findings.append(f"{listed(absent)} scored only some trials, so not all scores compare; {rule}")
    return {"stopped": search.stopped, "findings": findings, "importance": importance(search)}


def importance(search: Search) -> dict[str, float] | None:
    """Each parameter's share in the spread of the last score, as the trials' surrogate predicts it."""
    varied = [name for name, dimension in search.space.items() if dimension.size > 1]
    costs = {told.cost for told in search.trials.values()}
    if len(varied) < 2 or len(costs) < 2 or len(search.trials) < _TRIALS_AN_AXIS * len(varied):
        return None
    cube = Cube({name: search.space[name] for name in varied})
    seen = cube, search.trials.values(), search.limits.rounds
    shares = Forecast(*seen, fit_kernel(*seen)).importance(np.random.default_rng(0))
    return dict(sorted(zip(varied, shares.round(3).tolist(), strict=True), key=lambda pair: -pair[1]))


def _against(what: str, other: float, best: Trial, objective: Objective) -> str:
    own, theirs = objective.cost(best.score), objective.cost(other)
    verb = "beats" if own < theirs else "only equals" if own == theirs else "loses to"
    return f"the winner {verb} {what}: validation {objective.metric} {best.score:.4g} against {other:.4g}"


def _against_defaults(
    search: Search, trials: Sequence[Trial], best: Trial, objective: Objective, defaults: Mapping[str, Any]
) -> str:
    own = next((trial for trial in trials if trial.config == defaults), None)
    if own is best:
        return "no trial beat the task's defaults, which are the winner"
    if own and own.status == "failed":
        return f"the task's defaults failed as trial {own.trial}: {own.reason}"
    if own and own.status == "finished" and own.score is not None:
        others = "" if own.evaluators == best.evaluators else ", though on other clients"
        return _against(f"the task's defaults (trial {own.trial})", own.score, best, objective) + others
    outside = [f"{name}={value}" for name, value in defaults.items() if not search.space[name].holds(value)]
    cause = f"the space leaves out {', '.join(outside)}" if outside else "they were not trained in full"
    return f"the winner was not compared with the task's defaults, since {cause}"
