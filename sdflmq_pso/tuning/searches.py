"""Every search by its name, and the settings that choose and bound one."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import Field

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.checks import AnyCase, Positive, Seconds
from sdflmq_pso.settings.group import TRAINING, Group, option
from sdflmq_pso.tuning.race import WORTH, Race
from sdflmq_pso.tuning.search import Limits, Search
from sdflmq_pso.tuning.sequential import GridSearch, PaperSwarm, RandomSearch
from sdflmq_pso.tuning.space import parse_space

SEARCHES: dict[str, type[Search]] = {
    "pso-race": Race,
    "pso": PaperSwarm,
    "grid": GridSearch,
    "random": RandomSearch,
}

SEARCH, SWARM = "Search", "The paper's swarm: any of these makes pso the default search"


class SearchSettings(Group):
    """The settings that `tune` and `create_search` share."""

    rounds: Positive = option(15, TRAINING, "Rounds of a whole trial.")
    search: Annotated[Literal["pso-race", "pso", "grid", "random"], AnyCase] = option(
        "pso-race", SEARCH, "pso-race, pso (the paper's swarm), grid or random."
    )
    budget: Positive | None = option(
        None, SEARCH, "The most rounds of all trials together.", shown=f"{WORTH} x --rounds for pso-race"
    )
    budget_seconds: Seconds | None = option(
        None, SEARCH, "The time for all trials together. pso-race then favours quick configs."
    )
    trials: Annotated[int, Field(ge=1, le=100_000)] | None = option(None, SEARCH, "The most configs to try.")
    particles: Annotated[int, Field(ge=1, le=1000)] = option(5, SWARM, "The size of the swarm.")
    iterations: Annotated[int, Field(ge=1, le=10_000)] = option(
        10, SWARM, "Turns of each particle, the first included."
    )
    stall: Annotated[int, Field(ge=0)] = option(
        1, SWARM, "Stop the swarm after this many iterations without a better best; 0 never."
    )
    velocity: Annotated[float, Field(gt=0, le=1)] = option(
        0.1, SWARM, "The share of a range that a particle may cross in one move."
    )


class _Arguments(SearchSettings):
    space: Annotated[Mapping[str, Any], Field(min_length=1)]
    seed: Annotated[int, Field(ge=0)]
    first: dict[str, Any] | None = None


def options_of(name: str) -> set[str]:
    """Those that only this search takes."""
    return {field.name for field in fields(SEARCHES[name])} - {field.name for field in fields(Search)}


def create_search(
    name: str = "pso-race",
    space: Mapping[str, Any] = {},
    *,
    rounds: int = 15,
    budget: int | None = None,
    budget_seconds: float | None = None,
    trials: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Search:
    """A search to `ask` and `tell`, for configs from `space` that each train for up to `rounds` rounds.

    `budget` bounds the rounds of all trials together, `budget_seconds` their time, and `trials` their number.
    `pso-race` also takes `particles`, and `first`, a config to train in full before all others. `pso` takes
    `particles`, `iterations`, `stall` and `velocity`.
    """
    if not (isinstance(name, str) and name in SEARCHES):
        raise InputError(f"there is no search {name!r:.80}: choose from {', '.join(SEARCHES)}")
    if unknown := sorted(options.keys() - options_of(name)):
        raise InputError(f"the search {name} has no option {unknown[0]!r}")
    limits = {"rounds": rounds, "budget": budget, "budget_seconds": budget_seconds, "trials": trials}
    options = {key: value for key, value in options.items() if value is not None}
    given = _Arguments.checked({"space": space, "seed": seed, **limits, **options})
    return SEARCHES[name](
        parse_space(given.space),
        Limits(given.rounds, given.budget, given.budget_seconds, given.trials),
        given.seed,
        **given.model_dump(include=set(options)),
    )
