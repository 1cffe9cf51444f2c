"""Where settings come from. An argument beats the environment, which beats the config file."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError, explain

Kind = TypeVar("Kind", bound=Settings)


def gather(kind: type[Settings], config: Path | str | None, arguments: dict[str, Any]) -> dict[str, Any]:
    """All that the user has set. An argument of None is not set, and tables are merged key by key."""
    try:
        environment = EnvSettingsSource(kind)()
    except SettingsError as error:
        raise InputError(f"an SDFLMQ_ variable is not valid JSON: {error}") from error
    given: dict[str, Any] = {}
    for layer in (_read(Path(config).expanduser()) if config else {}, environment, arguments):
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


def check(kind: type[Kind], given: dict[str, Any]) -> Kind:
    if unknown := sorted(given.keys() - kind.model_fields.keys()):
        if unknown[0] in TuneSettings.model_fields:
            raise InputError(f"{unknown[0]!r} is a setting of tune alone")
        raise InputError(f"{unknown[0]!r} is not a known setting; a task's own go under [params]")
    try:
        return kind(**given)
    except ValidationError as error:
        raise InputError(explain(error)) from error


def _read(config: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {config}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"the config {config} is not TOML in UTF-8: {error}") from error
    settings = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise InputError(f"the config {config} has one setting twice, in two spellings")
    return settings
