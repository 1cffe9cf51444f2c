"""Federated learning over MQTT, with aggregators placed by a particle swarm."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdflmq_pso.errors import Error, InputError, RunError

if TYPE_CHECKING:
    from sdflmq_pso.metrics import Confusion, Mean, RootMean
    from sdflmq_pso.runtime.member import Member, Step
    from sdflmq_pso.runtime.own_model import join

__all__ = ["Confusion", "Error", "InputError", "Mean", "Member", "RootMean", "RunError", "Step", "join"]

# Each name is imported on first use, so that a small client and `--help` load only what they need.
_HOMES = {
    "Confusion": "metrics",
    "Mean": "metrics",
    "RootMean": "metrics",
    "Member": "runtime.member",
    "Step": "runtime.member",
    "join": "runtime.own_model",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
