"""A group of settings. Each is a keyword, a config key and a variable, and usually a command option."""

import json
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.settings import checks

# The headings of `--help`, in its order. Any other comes after them.
TOPICS = (
    SERVICE := "Service",
    TRAINING := "Training",
    MODELS := "Models to start from and to keep",
    LOCAL := "Clients on this machine",
    REMOTE := "Clients elsewhere",
    FEDERATION := "Federation",
    ROUNDS := "Rounds",
    STRAGGLERS := "Slow clients",
    PRIVACY := "Privacy",
    PLACEMENT := "Placement",
    FOLDER := "Run folder",
)


def option(
    default: Any, topic: str, help: str, *, shown: str = "", flag: str = "", text: bool = False
) -> Any:
    """A setting that is a command option too.

    `shown` describes a default that depends on other things. `flag` names the option, if not the setting's
    name. With `text`, the option is passed on as typed.
    """
    about: dict[str, Any] = {"topic": topic, "shown": shown, "flag": flag, "text": text}
    return Field(default, description=help, json_schema_extra=about)


class Group(BaseModel):
    """A class that inherits several groups has all their settings, side by side."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # Keys of the table `short_for` that may be given like settings, with their option's type and help.
    short_for: ClassVar[str] = ""
    shorthands: ClassVar[dict[str, tuple[type, str]]] = {}

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """Make the group from a user's values. A bad one raises an `InputError` of one line."""
        for name, value in given.items():
            checks.bounded(name, value)
        try:
            return cls(**given)
        except ValidationError as error:
            raise InputError(explain(error)) from error

    @classmethod
    def environment(cls) -> dict[str, Any]:
        """The group's `SDFLMQ_*` variables that are not empty, unchecked. A table is written as JSON."""
        variables = {name.upper(): text for name, text in os.environ.items() if text}
        found = {}
        for name, field in cls.model_fields.items():
            if text := variables.get(variable := f"SDFLMQ_{name.upper()}"):
                try:
                    found[name] = json.loads(text) if get_origin(field.annotation) is dict else text
                except (ValueError, RecursionError) as error:
                    raise InputError(f"{variable} is not valid JSON: {error}") from error
        return found
