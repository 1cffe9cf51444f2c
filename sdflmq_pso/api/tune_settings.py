"""The settings of a search."""

from typing import Any, ClassVar, Self

from pydantic import field_validator

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.group import option
from sdflmq_pso.tuning.race import WORTH
from sdflmq_pso.tuning.searches import SEARCH, SearchSettings, options_of
from sdflmq_pso.tuning.space import PAPER_SPACE, parse_space, small_space


class TuneSettings(SearchSettings, Settings):
    """Those of a run, and what to search."""

    kept: ClassVar = (*Settings.kept, "search", "space", "particles", "velocity", "rounds", "objective")
    short_for: ClassVar = "space"
    shorthands: ClassVar = {
        "layers": (str, "A range LOW:HIGH[:STEP], choices A,B,C, or one value.  [default: 1:2]"),
        "neurons": (str, "Likewise.  [default: 8:64:log]"),
        "epochs": (str, "Likewise.  [default: 1:3]"),
    }

    space: dict[str, Any] = option(
        {}, SEARCH, "Search a parameter, as lr=1e-4:0.1:log or batch_size=32,64. May be repeated."
    )
    paper_space: bool = option(False, SEARCH, "Have pso-race search the paper's ranges: 1:5, 1:200 and 1:50.")
    objective: str | None = option(
        None, SEARCH, "The validation figure to improve, as NAME:min or NAME:max.", shown="the task's"
    )
    prune: bool = option(
        False, SEARCH, "End a trial early when it is behind most earlier ones. pso-race always does."
    )

    @property
    def local(self) -> bool:
        """With a broker, the clients are elsewhere, unless their number or data is given as to `run`."""
        return not self.broker or (not self.min_clients and bool(self.clients or self.data))

    def completed(self, asked: Self) -> dict[str, Any]:
        """What a new search adds to these settings, which have the task's defaults. `asked` are the user's.

        The paper's three are searched unless they are fixed, or a model is known to have other parameters.
        `pso-race` takes smaller ranges, and a task's learning rate too if the user gave no range at all.
        """
        given = asked.model_fields_set
        swarm_options = sorted(given & options_of("pso"))
        search = "pso" if swarm_options and "search" not in given else self.search
        if search == "pso-race" and (
            foreign := [name for name in swarm_options if name not in options_of(search)]
        ):
            raise InputError(f"{foreign[0]} is an option of the search pso, and pso-race goes by a budget")
        small = search == "pso-race" and not self.paper_space
        usual = small_space(self.params if self.task else {}) if small else dict(PAPER_SPACE)
        if self.space:
            usual.pop("lr", None)
        if self.task:
            free = usual.keys() & self.params.keys()
        else:
            free = set() if self.space.keys() - PAPER_SPACE else set(usual)
        space = {
            name: spec for name, spec in usual.items() if name in free - asked.params.keys()
        } | self.space
        if not space:
            raise InputError(
                "there is nothing to search: give a parameter a range, as in --space lr=1e-4:0.1:log"
            )
        added: dict[str, Any] = {"search": search, "space": space}
        # The noise is sized before the first round, for the most rounds that the search may train.
        if self.epsilon and self.budget_seconds and not (self.budget or self.trials):
            added["budget"] = WORTH * self.rounds
        if self.epsilon and search == "pso" and "stall" not in given:
            added["stall"] = 0
        return added

    @field_validator("space")
    @classmethod
    def _spell_out(cls, space: dict[str, Any]) -> dict[str, Any]:
        return {name: dimension.spec() for name, dimension in parse_space(space).items()}
