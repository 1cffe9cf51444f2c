"""Where settings come from. An argument beats the environment, which beats the config file."""

import os
from pathlib import Path
from typing import Any, TypeVar

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.settings import checks
from sdflmq_pso.settings.config_file import read_config
from sdflmq_pso.tasks import get_task

Kind = TypeVar("Kind", bound=Settings)
Given = dict[str, Any]

# These lead to a federation whose clients are elsewhere.
_REMOTE = ("broker", "federation", "min_clients", "credentials", "client_id", "publish_rate", "byte_rate")


def gather(kind: type[Settings], config: Path | str | None, arguments: Given, *, local: bool) -> Given:
    """All that the user has set. An argument of None is not set, and tables are merged key by key.

    A machine's variables may be meant for a real federation, which a `local` run must not join by chance.
    The same holds for a config that only `SDFLMQ_CONFIG` names.
    """
    file, environment = read_config(config), kind.environment()
    from_variable = config and Path(config) == Path(os.getenv("SDFLMQ_CONFIG", ""))
    for name in _REMOTE if local else ():
        environment.pop(name, None)
        if from_variable:
            file.pop(name, None)
    given: Given = {}
    for layer in (file, environment, arguments):
        if isinstance(fixed := layer.get("params"), dict) and isinstance(given.get("space"), dict):
            given["space"] = {name: spec for name, spec in given["space"].items() if name not in fixed}
        short = {key: layer[key] for key in kind.shorthands if layer.get(key) is not None}
        items = [(key, value) for key, value in layer.items() if key not in kind.shorthands]
        for key, value in [*items, (kind.short_for, short or None)]:
            if isinstance(value, dict) and isinstance(given.get(key), dict):
                given[key] = given[key] | value
            elif value is not None:
                given[key] = value
    return given


def check(kind: type[Kind], given: Given) -> Kind:
    """The settings that are given, less those that `unset` names."""
    unset = kind.checked({"unset": given.get("unset", [])}).unset
    if unknown := sorted({*given, *unset} - kind.model_fields.keys()):
        if unknown[0] in TuneSettings.model_fields:
            raise InputError(f"{unknown[0]!r} is a setting of tune only")
        raise InputError(f"{unknown[0]!r:.80} is not a known setting; a task's own go under [params]")
    return kind.checked({name: value for name, value in given.items() if name not in unset})


def completed(settings: Kind) -> Kind:
    """With all params of its task, and checked for what a run folder and the wire can hold."""
    if settings.task:
        settings = settings.model_copy(update={"params": get_task(settings.task).params(settings.params)})
    for name, value in settings:
        checks.storable(name, value)
    return settings
