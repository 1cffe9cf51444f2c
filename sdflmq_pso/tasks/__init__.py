"""Built-in models and data sets, found by name so that no code ever travels."""

from importlib import import_module

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import Learner, Seat, Shard, Task

__all__ = ["Learner", "Seat", "Shard", "Task", "get_task"]

_BUILT_IN = {"csv": "table", "maintenance": "maintenance", "mlp": "mlp", "traffic": "traffic"}


def get_task(name: str) -> Task:
    """A built-in task, or one whose class a package lists in the entry point group `sdflmq_pso.tasks`."""
    task: Task
    if name in _BUILT_IN:
        task = import_module(f"{__name__}.{_BUILT_IN[name]}").TASK
        return task
    # Scanning the installed packages takes time and memory that a small device's built-in task can spare.
    from importlib.metadata import entry_points

    plugins = entry_points(group=__name__)
    if name not in plugins.names:
        raise InputError(
            f"unknown task {name!r}: choose from {', '.join(sorted({*_BUILT_IN, *plugins.names}))}"
        )
    try:
        task = plugins[name].load()()
    except Exception as error:
        raise InputError(f"task {name!r} could not be loaded from {plugins[name].value}: {error}") from error
    return task
