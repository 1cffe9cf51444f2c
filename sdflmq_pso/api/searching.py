"""From the settings of `tune` to the plan of its search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.store.reading import read_checkpoint, read_rounds, read_summary
from sdflmq_pso.store.trials import TRIALS, ModelStore, Trial, read_trials
from sdflmq_pso.tasks import get_task
from sdflmq_pso.tasks.params import Params
from sdflmq_pso.tuning.plan import Tuning
from sdflmq_pso.tuning.scoring import Objective
from sdflmq_pso.tuning.search import Search
from sdflmq_pso.tuning.searches import create_search, options_of
from sdflmq_pso.tuning.space import GRID_POINTS, Choices, parse_space
from sdflmq_pso.tuning.trainer import TrialSettings

# The task's defaults take a whole trial, which only a search with room for this many can spare.
_ROOM_FOR_DEFAULTS = 3


def tuning_of(settings: TuneSettings, has_evaluate: bool = False) -> Tuning:
    """`has_evaluate` is true if the coordinator was given `evaluate=`."""
    for_trials, stored = _trial_settings(settings), settings.out if settings.resume else None
    search = _search_of(settings, for_trials.defaults)
    tuning = _resumed(search, for_trials, stored) if stored else Tuning(search, for_trials)
    if settings.epsilon and not has_evaluate and not tuning.over:
        raise InputError(
            "under epsilon the clients give no figures, so nothing could score a trial: "
            "call fl.tune with evaluate=, a function that scores a model on the coordinator's own data"
        )
    return tuning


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


def _trial_settings(settings: TuneSettings) -> TrialSettings:
    space, task = parse_space(settings.space), get_task(settings.task) if settings.task else None

    def params(config: Mapping[str, Any]) -> dict[str, Any]:
        given = {**settings.params, **config}
        return task.params(given | {"holdout": True}) if task else given

    for name, dimension in space.items():
        values = dimension.grid()
        for value in values if isinstance(dimension, Choices) else [*values[:GRID_POINTS], values[-1]]:
            try:
                params({name: value})
            except InputError as error:
                raise InputError(f"cannot search {name}: {error}") from None

    objective = Objective(*task.objective) if task else None
    return TrialSettings(
        params,
        Objective.parse(settings.objective) if settings.objective else objective,
        prune=settings.prune and settings.search != "pso-race",
        resurvey=bool(task and space.keys() - Params.model_fields),
        defaults={name: settings.params.get(name) for name in space} if task else None,
    )


def _resumed(search: Search, for_trials: TrialSettings, folder: Path) -> Tuning:
    summary = read_summary(folder)
    if found := summary.get("objective"):
        for_trials = replace(for_trials, objective=Objective(**found))
    trials, saved = read_trials(folder), read_checkpoint(folder)
    # If the trials' lines do not account for the checkpoint's round, a segment was under way.
    going = saved if saved and saved.record.round > sum(trial.rounds for trial in trials) else None
    _check_trials(folder, trials, going.record.trial if going else None)
    notes = going.state if going else {}
    tuning = Tuning(search, for_trials, trials, ModelStore(folder), notes, summary.get("tested", {}))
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
