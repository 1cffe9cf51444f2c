"""Federated learning over MQTT, with aggregators placed by a particle swarm."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.garbage import collector_paused

if TYPE_CHECKING:
    from sdflmq_pso.aggregation.optimisers import Optimiser, RoundInfo
    from sdflmq_pso.api.functions import coordinate, run, serve, start_coordinator, tune
    from sdflmq_pso.api.gateways import replay, run_gateway
    from sdflmq_pso.api.results import Run, load_run
    from sdflmq_pso.api.simulation import simulate
    from sdflmq_pso.metrics import Confusion, Mean, RootMean
    from sdflmq_pso.runtime.member import Member, Step
    from sdflmq_pso.runtime.own_model import join
    from sdflmq_pso.simulation.launcher import Site
    from sdflmq_pso.simulation.partition import partition
    from sdflmq_pso.store.records import Record
    from sdflmq_pso.store.trials import Trial
    from sdflmq_pso.tensors.models import load_into

__all__ = [
    "Confusion",
    "Error",
    "InputError",
    "Mean",
    "Member",
    "Optimiser",
    "Record",
    "RootMean",
    "RoundInfo",
    "Run",
    "RunError",
    "Site",
    "Step",
    "Trial",
    "coordinate",
    "join",
    "load_into",
    "load_run",
    "partition",
    "replay",
    "run",
    "run_gateway",
    "serve",
    "simulate",
    "start_coordinator",
    "tune",
]

# Each name is imported on first use, so that a small client and `--help` load only what they need.
_HOMES = {
    name: home
    for home, names in {
        "aggregation.optimisers": ("Optimiser", "RoundInfo"),
        "api.functions": ("coordinate", "run", "serve", "start_coordinator", "tune"),
        "api.gateways": ("replay", "run_gateway"),
        "api.results": ("Run", "load_run"),
        "api.simulation": ("simulate",),
        "metrics": ("Confusion", "Mean", "RootMean"),
        "runtime.member": ("Member", "Step"),
        "runtime.own_model": ("join",),
        "store.records": ("Record",),
        "store.trials": ("Trial",),
        "tensors.models": ("load_into",),
        "simulation.launcher": ("Site",),
        "simulation.partition": ("partition",),
    }.items()
    for name in names
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with collector_paused():
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
