"""A TOML file of settings."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.checks import MAX_NESTING


def read_config(path: Path | str | None) -> dict[str, Any]:
    """The file's settings, unchecked, or none without a file. A key may have capitals and `-` for `_`."""
    if not isinstance(path, str | PathLike | None):
        raise InputError(f"config must be the path of a TOML file, got {path!r:.80}")
    try:
        table = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig")) if path else {}
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from error
    except RecursionError:
        raise InputError(f"the config {path} is nested more than {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise InputError(f"the config {path} is not TOML in UTF-8: {error}") from error
    settings = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise InputError(f"the config {path} has one setting twice, in two spellings")
    return settings
