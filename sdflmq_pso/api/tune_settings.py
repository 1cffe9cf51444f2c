"""The settings of a search."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator

from sdflmq_pso.api.settings import TRAINING, AnyCase, Positive, Settings, option
from sdflmq_pso.errors import InputError
from sdflmq_pso.tuning.searches import SearchName
from sdflmq_pso.tuning.space import PAPER_SPACE, parse_space

SEARCH = "Search"


class TuneSettings(Settings):
    """docs/tuning.md describes each."""

    kept: ClassVar = (*Settings.kept, "search", "space", "particles", "velocity", "rounds", "objective")
    short_for: ClassVar = "space"
    shorthands: ClassVar = {
        "layers": (str, "A range LOW:HIGH[:STEP], choices A,B,C, or one value.  [default: 1:5]"),
        "neurons": (str, "Likewise.  [default: 1:200]"),
        "epochs": (str, "Likewise.  [default: 1:50]"),
    }

    rounds: Positive = option(15, TRAINING, "Rounds of each trial.")
    search: Annotated[SearchName, AnyCase] = option("pso", SEARCH, "pso, grid or random.")
    space: dict[str, Any] = option(
        {}, SEARCH, "Search a parameter, as lr=1e-4:0.1:log or batch_size=32,64. May be repeated."
    )
    particles: Annotated[int, Field(ge=1, le=1000)] = option(5, SEARCH, "The size of the swarm.")
    iterations: Annotated[int, Field(ge=1, le=10_000)] = option(
        10, SEARCH, "Turns of each particle, the first included."
    )
    stall: Annotated[int, Field(ge=0)] = option(
        1, SEARCH, "Stop the swarm after this many iterations without a better best; 0 never."
    )
    velocity: Annotated[float, Field(gt=0, le=1)] = option(
        0.1, SEARCH, "The share of a range that a particle may cross in one move."
    )
    trials: Annotated[int, Field(ge=1, le=100_000)] | None = option(
        None, SEARCH, "The most trials.", shown="particles x iterations, or the whole grid"
    )
    prune: bool = option(False, SEARCH, "End a trial early when it is behind most earlier ones.")
    objective: str | None = option(
        None, SEARCH, "The validation figure to improve, as NAME:min or NAME:max.", shown="the task's"
    )

    @property
    def local(self) -> bool:
        """With a broker, the clients are elsewhere, unless their number or data is given as to `run`."""
        return not self.broker or (not self.min_clients and bool(self.clients or self.data))

    def completed(self, asked: Self) -> dict[str, Any]:
        """What a new search adds to these settings, which have the task's defaults. `asked` are the user's.

        The paper's three are searched unless they are fixed, or a model is known to have other parameters.
        """
        if self.task:
            usual = self.params.keys() & PAPER_SPACE
        else:
            usual = set() if self.space.keys() - PAPER_SPACE else set(PAPER_SPACE)
        free = usual - asked.params.keys()
        space = {name: spec for name, spec in PAPER_SPACE.items() if name in free} | self.space
        if not space:
            raise InputError(
                "there is nothing to search: give a parameter a range, as in --space lr=1e-4:0.1:log"
            )
        return {"space": space}

    @field_validator("space")
    @classmethod
    def _spell_out(cls, space: dict[str, Any]) -> dict[str, Any]:
        return {name: dimension.spec() for name, dimension in parse_space(space).items()}
