"""What may leave a client when its work has failed."""

import traceback

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.tasks.base import DataError

# The errors of these packages name files, columns, tensors and metrics, and never quote a value.
_DISCREET = ("sdflmq_pso.errors", "sdflmq_pso.runtime", "sdflmq_pso.tasks", "sdflmq_pso.tensors")


def without_data(error: Exception) -> Error:
    """What the coordinator may hear of an error. Any text but our own may hold the user's data."""
    if isinstance(error, DataError):
        return InputError(error.public)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    # It must have been raised in those packages, and have passed through no other of ours, as `predict` does.
    checked = [*modules[-1:], *(module for module in modules if module.startswith("sdflmq_pso."))]
    if isinstance(error, Error) and checked and all(module.startswith(_DISCREET) for module in checked):
        return error
    missing = f" for {error.name!r}" if isinstance(error, ImportError) and error.name else ""
    return RunError(f"it raised {type(error).__name__}{missing}")
