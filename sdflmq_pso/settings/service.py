"""The settings that only a service has."""

import re
from datetime import time
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.checks import Positive
from sdflmq_pso.settings.durations import Duration
from sdflmq_pso.settings.group import PRIVACY, SERVICE, Group, option

_TIME = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")


def _times_of_day(given: Any) -> list[time] | None:
    """From text with commas, or from a list. A config file may also hold TOML's own times."""
    if given is None:
        return None
    texts = given if isinstance(given, list | tuple) else str(given).split(",")
    found = [_TIME.fullmatch(str(text).strip()) for text in texts]
    if not (found and all(found)):
        raise InputError(f"at must be a time of day, such as 02:00 or 02:00,14:00, got {given!r:.80}")
    return sorted({time(int(own[1]), int(own[2]), int(own[3] or 0)) for own in found if own})


class ServiceSettings(Group):
    every: Duration | None = option(
        None, SERVICE, "Train this often, such as 6h or 7d.", shown="only when asked", text=True
    )
    at: Annotated[Any, AfterValidator(_times_of_day)] = option(
        None, SERVICE, "Train each day at this local time, such as 02:00, or 02:00,14:00.", text=True
    )
    wait: Duration = option(
        600.0,
        SERVICE,
        "How long a run waits for the usual clients, once it has --min-clients.",
        shown="10m",
        text=True,
    )
    keep_runs: Positive = option(
        30,
        SERVICE,
        "How many of the latest run folders to keep. The live version and the one before it always stay.",
    )
    epsilon_runs: Positive = option(
        10, PRIVACY, "How many runs --epsilon has to last for. It is one budget for the service's life."
    )

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.every == 0:
            raise InputError("every must be longer than 0, such as 6h")
        if self.every and self.at:
            raise InputError("give every or at, not both")
        return self
