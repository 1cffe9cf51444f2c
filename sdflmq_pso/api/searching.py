"""From the settings of `tune` to the plan of its search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.store.reading import read_checkpoint, read_rounds, read_summary
from sdflmq_pso.store.trials import TRIALS, Shelf, Trial, read_trials
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.params import Params
from sdflmq_pso.tuning.plan import Tuning
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.search import Search
from sdflmq_pso.tuning.searches import create_search, options_of
from sdflmq_pso.tuning.space import GRID_POINTS, Choices, parse_space
from sdflmq_pso.tuning.trainer import Aim

# The task's defaults take a whole trial, which only a search with room for this many can spare.
_ROOM_FOR_DEFAULTS = 3


def tuning_of(settings: TuneSettings) -> Tuning:
    aim = _aim_of(settings)
    search = _search_of(settings, aim.defaults)
    return _resumed(search, aim, settings.out) if settings.resume and settings.out else Tuning(search, aim)


def _search_of(settings: TuneSettings, defaults: dict[str, Any] | None) -> Search:
    name = settings.search
    options = settings.model_dump(
        include={"rounds", "budget", "budget_seconds", "trials", "seed", *options_of(name)}
    )
    if name == "random" and not (settings.trials or settings.budget or settings.budget_seconds):
        options["trials"] = min(settings.particles * settings.iterations, 100_000)
    search = create_search(name, settings.space, **options)
    room = search.most_rounds >= _ROOM_FOR_DEFAULTS * settings.rounds
    if defaults and room and "first" in options_of(name) and search.holds(defaults):
        return create_search(name, settings.space, first=defaults, **options)
    return search


def _aim_of(settings: TuneSettings) -> Aim:
    space, task = parse_space(settings.space), get_task(settings.task) if settings.task else None
    holdout = {"holdout": True} if task and "holdout" in settings.params else {}

    def params(config: Mapping[str, Any]) -> dict[str, Any]:
        given = {**settings.params, **config, **holdout}
        return task.params(given) if task else given

    for name, dimension in space.items():
        values = dimension.grid()
        for value in values if isinstance(dimension, Choices) else [*values[:GRID_POINTS], values[-1]]:
            try:
                params({name: value})
            except InputError as error:
                raise InputError(f"cannot search {name}: {error}") from None

    objective = Objective(*task.objective) if task else None
    return Aim(
        params,
        Objective.parse(settings.objective) if settings.objective else objective,
        prune=settings.prune and settings.search != "pso-race",
        resurvey=bool(task and space.keys() - Params.model_fields),
        defaults={name: settings.params.get(name) for name in space} if task else None,
    )


def _resumed(search: Search, aim: Aim, folder: Path) -> Tuning:
    if found := read_summary(folder).get("objective"):
        aim = replace(aim, objective=Objective(**found))
    trials, saved = read_trials(folder), read_checkpoint(folder)
    # The checkpoint is of a stint that is under way, if the trials do not account for its round.
    going = saved if saved and saved.record.round > sum(trial.rounds for trial in trials) else None
    _check_trials(folder, trials, going.record.trial if going else None)
    tuning = Tuning(search, aim, trials, Shelf(folder), going.state if going else {})
    if going:
        proposal = search.ask()
        if not proposal:
            raise InputError(f"trial {going.record.trial} is under way in {folder}: allow at least that many")
        own_round = going.record.round - sum(trial.rounds for trial in trials) + proposal.trained
        if (proposal.number, own_round) != (going.record.trial, len(going.state.get("curve", ())) + 1):
            raise InputError(f"{folder / TRIALS} is damaged: it does not lead up to the last round")
    return tuning


def _check_trials(folder: Path, trials: Sequence[Trial], under_way: int | None) -> None:
    trained = Counter(record.trial for record in read_rounds(folder))
    for number, trial in enumerate(trials, 1):
        if trial.trial != number:
            raise InputError(f"{folder / TRIALS} is damaged: it lacks trial {number}")
        if trained[number] != trial.rounds and number != under_way:
            raise InputError(
                f"{folder} is damaged: trial {number} has {trial.rounds} rounds in {TRIALS}, "
                f"and {trained[number]} in the journal"
            )
