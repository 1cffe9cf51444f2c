"""Where settings come from. An argument beats the environment, which beats the config file."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.errors import InputError
from sdflmq_pso.settings import checks
from sdflmq_pso.tasks import get_task

Kind = TypeVar("Kind", bound=Settings)


def gather(kind: type[Settings], config: Path | str | None, arguments: dict[str, Any]) -> dict[str, Any]:
    """All that the user has set. An argument of None is not set, and tables are merged key by key."""
    if not isinstance(config, str | PathLike | None):
        raise InputError(f"config must be the path of a TOML file, got {config!r:.80}")
    given: dict[str, Any] = {}
    for layer in (_read(Path(config)) if config else {}, kind.environment(), arguments):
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
    return kind.checked(given)


def with_params(settings: Kind) -> Kind:
    """With all params of its task, and checked for what a run folder and the wire can hold."""
    if settings.task:
        settings = settings.model_copy(update={"params": get_task(settings.task).params(settings.params)})
    for name, value in settings:
        checks.storable(name, value)
    return settings


def _read(config: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(config.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {config}: {error.strerror}") from error
    except RecursionError:
        raise InputError(
            f"the config {config} is nested more than {checks.MAX_NESTING} levels deep"
        ) from None
    except ValueError as error:
        raise InputError(f"the config {config} is not TOML in UTF-8: {error}") from error
    settings = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise InputError(f"the config {config} has one setting twice, in two spellings")
    return settings
