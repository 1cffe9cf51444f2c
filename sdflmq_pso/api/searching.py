"""From the settings of `tune` to the plan of its search."""

from collections.abc import Mapping
from typing import Any

from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.store.reading import read_rounds, read_summary
from sdflmq_pso.store.trials import read_leader, read_trials
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.params import Params
from sdflmq_pso.tuning.plan import Aim, Tuning, best_of
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.searches import Search
from sdflmq_pso.tuning.space import GRID_POINTS, Choices, parse_space


def search_of(settings: TuneSettings) -> Search:
    options = settings.model_dump(include={"particles", "iterations", "stall", "velocity", "trials", "seed"})
    return Search(parse_space(settings.space), settings.search, **options)


def tuning_of(settings: TuneSettings) -> Tuning:
    search, task = search_of(settings), get_task(settings.task) if settings.task else None
    holdout = {"holdout": True} if task and "holdout" in settings.params else {}

    def params(config: Mapping[str, Any]) -> dict[str, Any]:
        given = {**settings.params, **config, **holdout}
        return task.params(given) if task else given

    for name, dimension in search.space.items():
        values = dimension.grid()
        for value in values if isinstance(dimension, Choices) else [*values[:GRID_POINTS], values[-1]]:
            try:
                params({name: value})
            except InputError as error:
                raise InputError(f"cannot search {name}: {error}") from None

    objective = Objective(*task.objective) if task else None
    if settings.objective:
        objective = Objective.parse(settings.objective)
    folder = settings.out if settings.resume else None
    if folder and (found := read_summary(folder).get("objective")):
        objective = Objective(**found)
    resurvey = bool(task and search.space.keys() - Params.model_fields)
    aim = Aim(search, params, objective, settings.prune, resurvey)
    if not folder:
        return Tuning(aim)
    trials = read_trials(folder)
    best = best_of(trials, objective)
    tuning = Tuning(aim, trials, read_leader(folder, best.trial) if best else None)
    if tuning.over and len(read_rounds(folder)) > sum(trial.rounds for trial in trials):
        raise InputError(f"trial {len(trials) + 1} is under way in {folder}: allow at least that many")
    return tuning
