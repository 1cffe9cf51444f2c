"""The errors that users see. Each message is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

# For each extra of pyproject.toml that a command can need, the modules that show whether it is installed.
EXTRAS = {
    "torch": "torch",
    "tables": "pandas pyarrow",
    "data": "pooch",
    "docker": "docker",
    "onnx": "onnx",
    "mlflow": "mlflow",
    "tensorboard": "tensorboard",
}


class Error(Exception):
    """The base of every error that this package raises on purpose."""

    def __str__(self) -> str:
        # A file name that is not UTF-8 holds lone surrogates, which no message or journal can.
        return super().__str__().encode(errors="backslashreplace").decode()


class InputError(Error, ValueError):
    """An argument, setting, file or model cannot be used as given. Commands exit with status 2."""


class RunError(Error, RuntimeError):
    """A run could not start or go on. Commands exit with status 1."""


@contextmanager
def calling(what: str) -> Iterator[None]:
    """Around a user's code: what it raises becomes a `RunError` of one line."""
    try:
        yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"{what} raised {type(error).__name__}: {error!s:.300}".splitlines()[0]) from error


def require_extras(purpose: str, *extras: str) -> None:
    """Call this before importing an optional library. The error has one pip line for what is missing."""
    absent = {name: extra for extra in extras for name in EXTRAS[extra].split() if not find_spec(name)}
    if absent:
        libraries, missing = " and ".join(absent), dict.fromkeys(absent.values())
        raise InputError(f"{purpose} needs {libraries}: pip install 'sdflmq-pso[{','.join(missing)}]'")


def explain(error: "ValidationError") -> str:
    """Put pydantic's first error on one line, with the field and the value."""
    first = error.errors(include_url=False)[0]
    field = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        return f"{field!r} is not a known setting"
    if first["type"] == "value_error":
        return first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        return f"{field} is missing"
    return f"{field}: {first['msg']}, got {first['input']!r:.80}".removeprefix(": ")
