"""Every search by its name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.tuning.race import Race
from sdflmq_pso.tuning.search import Limits, Search
from sdflmq_pso.tuning.sequential import GridSearch, PaperSwarm, RandomSearch
from sdflmq_pso.tuning.space import parse_space

SearchName = Literal["pso-race", "pso", "grid", "random"]
SEARCHES: dict[str, type[Search]] = {
    "pso-race": Race,
    "pso": PaperSwarm,
    "grid": GridSearch,
    "random": RandomSearch,
}

Rounds = Annotated[int, Field(ge=1, le=10**9)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Trials = Annotated[int, Field(ge=1, le=100_000)]
Particles = Annotated[int, Field(ge=1, le=1000)]
Iterations = Annotated[int, Field(ge=1, le=10_000)]
Stall = Annotated[int, Field(ge=0)]
Velocity = Annotated[float, Field(gt=0, le=1)]


class _Arguments(BaseModel):
    model_config = ConfigDict(defer_build=True)

    space: Annotated[Mapping[str, Any], Field(min_length=1)]
    rounds: Rounds
    budget: Rounds | None
    budget_seconds: Seconds | None
    trials: Trials | None
    seed: Annotated[int, Field(ge=0)]
    particles: Particles | None = None
    iterations: Iterations | None = None
    stall: Stall | None = None
    velocity: Velocity | None = None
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
    try:
        given = _Arguments.model_validate({"space": space, "seed": seed, **limits, **options})
    except ValidationError as error:
        raise InputError(explain(error)) from None
    return SEARCHES[name](
        parse_space(given.space),
        Limits(given.rounds, given.budget, given.budget_seconds, given.trials),
        given.seed,
        **given.model_dump(include=set(options), exclude_none=True),
    )
