"""The checks of single settings. Each imports what it needs when it runs, so that `--help` is quick."""

import math
import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, get_args
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo

from sdflmq_pso.errors import InputError

MAX_NESTING = 64
# Thirty years: as good as for ever, and a time that every platform can wait for.
MAX_SECONDS = 1e9


def checked_by(function: str, *arguments: Any) -> AfterValidator:
    """`function` is "module:name" within this package."""
    return AfterValidator(lambda value: resolve_name(f"sdflmq_pso.{function}")(value, *arguments))


def one_of(literal: str) -> AfterValidator:
    def check(value: str, info: ValidationInfo) -> str:
        choices = get_args(resolve_name(f"sdflmq_pso.{literal}"))
        if value not in choices:
            raise InputError(f"{info.field_name} must be {_listed(choices)}, got {value!r:.80}")
        return value

    return AfterValidator(check)


def at_most(constant: str) -> AfterValidator:
    def check(value: int, info: ValidationInfo) -> int:
        if value > (limit := resolve_name(f"sdflmq_pso.{constant}")):
            raise InputError(f"{info.field_name} must be at most {limit:,}, got {value!s:.80}")
        return value

    return AfterValidator(check)


def roots(value: Any) -> int | str:
    from sdflmq_pso.protocol.fields import MAX_MEMBERS

    text = str(value).strip().lower()
    if text == "auto":
        return text
    if text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_MEMBERS:
        return int(text)
    raise InputError(f"roots must be auto or a number from 1 to {MAX_MEMBERS:,}, got {value!r:.80}")


def best(text: str) -> str:
    metric, _, direction = (part.strip() for part in text.rpartition(":"))
    if not (metric and direction.lower() in ("min", "max")):
        raise InputError(f"best must be METRIC:min or METRIC:max, such as accuracy:max, got {text!r:.80}")
    return f"{metric}:{direction.lower()}"


def optimiser(value: Any) -> Any:
    from sdflmq_pso.aggregation.optimisers import OPTIMISERS, Optimiser

    if isinstance(value, Optimiser) or (isinstance(value, str) and ":" in value):
        return value
    if isinstance(value, str) and value.strip().lower() in OPTIMISERS:
        return value.strip().lower()
    choices = _listed([*OPTIMISERS, "module:Class", "an instance of a subclass of fl.Optimiser"])
    raise InputError(f"optimiser must be {choices}, got {value!r:.80}")


def aggregate(value: Any) -> Any:
    if callable(value) or value == "mean":
        return value
    from sdflmq_pso.aggregation.robust.rules import RULES, rule_of

    if isinstance(value, str) and ":" in value:
        rule_of(value.strip())
        return value.strip()
    if (name := str(value).strip().lower().replace("_", "-")) in ("mean", *RULES):
        return name
    choices = _listed(["mean", *RULES, "module:function", "in Python a function"])
    raise InputError(f"aggregate must be {choices}, got {value!r:.80}")


def patterns(value: Any) -> list[str] | None:
    if value is None:
        return None
    given = value.split(",") if isinstance(value, str) else value
    if not (isinstance(given, list | tuple) and all(isinstance(pattern, str) for pattern in given)):
        raise InputError(f"aggregators must be names or patterns, such as 'gateway-*', got {value!r:.80}")
    if not (found := [pattern.strip() for pattern in given if pattern.strip()]):
        raise InputError("aggregators names nobody; for a run without any, use --roots auto")
    return found


def setting_names(value: Any) -> Any:
    """From a list, or from text with commas. A name may be written as its option is."""
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        return value
    return [name.lstrip("-").replace("-", "_").lower() for name in " ".join(texts).replace(",", " ").split()]


def bounded(name: str, value: Any) -> None:
    """Refuse what could not even be quoted in an error. This must not recurse, as the value may be deep."""
    level = [value]
    for _ in range(MAX_NESTING):
        if any(isinstance(own, int) and own.bit_length() > 1024 for own in level):
            raise InputError(f"{name:.80} has a number that does not fit in 64 bits")
        tables = {id(own): own for own in level if isinstance(own, dict | list | tuple)}.values()
        level = [item for own in tables for item in (own.values() if isinstance(own, dict) else own)]
        if not level:
            return
    raise InputError(f"{name:.80} is nested more than {MAX_NESTING} levels deep")


def storable(name: str, value: Any) -> None:
    """Refuse a value that JSON would not hold unchanged, on the wire or in the run folder."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            storable(f"a key of {name}", key)
            storable(f"{name}.{key}", item)
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise InputError(f"{name:.80} does not fit in 64 bits")
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{name:.80} must be a finite number, got {value}")
    elif isinstance(value, str) and not _is_unicode(value):
        raise InputError(f"{name:.80} is not UTF-8 text: {value!r:.80}")


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _listed(choices: Any) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}"


def _from_uri(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("file:///") and os.name == "posix":
        return os.fsdecode(unquote_to_bytes(urlsplit(value).path))
    return value


def _expanded(path: Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise InputError(f"{info.field_name} is not a path: {str(path)!r:.80}")
    return Path(os.path.expanduser(path))  # noqa: PTH111  It leaves a name like ~draft alone.


def _stored_path(path: Path) -> str:
    """With `/`, which every system reads. A name that is not UTF-8 fits into JSON only as a URI."""
    return path.as_posix() if _is_unicode(str(path)) else path.absolute().as_uri()


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Positive = Annotated[int, Field(ge=1, le=10**9)]
Members = Annotated[int, Field(ge=1), at_most("protocol.fields:MAX_MEMBERS")]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), AfterValidator(lambda s: min(s, MAX_SECONDS))]
UserPath = Annotated[
    Path,
    BeforeValidator(_from_uri),
    AfterValidator(_expanded),
    PlainSerializer(_stored_path, when_used="json"),
]
