"""Built-in models and data sets, found by name so that no code ever travels."""

from importlib import import_module
from typing import cast

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import BudgetedLearner, ClientData, Learner, Shard, Task, TaskModel, Trained

__all__ = [
    "BudgetedLearner",
    "ClientData",
    "Learner",
    "Seat",
    "Shard",
    "Task",
    "TaskModel",
    "Trained",
    "get_task",
]

Seat = ClientData  # the name under which `Task.seats` returns them

BUILT_IN = ("csv", "maintenance", "mlp", "traffic")


def get_task(name: str) -> Task:
    """A built-in task, or one whose class a package lists in the entry point group `sdflmq_pso.tasks`."""
    if name in BUILT_IN:
        return cast(Task, import_module(f"{__name__}.{name}.task").TASK)
    # Scanning the installed packages takes time and memory that a small device's built-in task can spare.
    from importlib.metadata import entry_points

    plugins = entry_points(group=__name__)
    if name not in plugins.names:
        raise InputError(
            f"unknown task {name!r}: choose from {', '.join(sorted({*BUILT_IN, *plugins.names}))}"
        )
    try:
        return cast(Task, plugins[name].load()())
    except Exception as error:
        raise InputError(f"task {name!r} could not be loaded from {plugins[name].value}: {error}") from error
