"""Strategies by name: the built-in ones, and those that other packages add by an entry point."""

import inspect
import pkgutil
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.baselines import Fixed, Random, RoundRobin
from sdflmq_pso.placement.flag_swap import FlagSwap
from sdflmq_pso.placement.pso import Pso, PsoTotal
from sdflmq_pso.placement.strategy import Roots, Strategy
from sdflmq_pso.placement.tree import Shape

ENTRY_POINTS = "sdflmq_pso.placement"
_BUILT_IN: dict[str, type[Strategy]] = {
    "pso": Pso,
    "pso-total": PsoTotal,
    "flag-swap": FlagSwap,
    "random": Random,
    "round-robin": RoundRobin,
    "fixed": Fixed,
}


def strategy_names() -> list[str]:
    """Every name that `create_strategy` takes."""
    return [*_BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names - _BUILT_IN.keys())]


def create_strategy(
    name: str | type[Strategy],
    shape: Shape | None = None,
    rounds: int = 50,
    seed: int = 0,
    *,
    roots: Roots = 1,
    **options: Any,
) -> Strategy:
    """A new strategy, by its name, its class or "module:Class", for a run of about `rounds` rounds.

    `roots` is the most clients without a site that may send straight to the coordinator.
    """
    kind = _find(name) if isinstance(name, str) else name
    if not (isinstance(kind, type) and issubclass(kind, Strategy)) or inspect.isabstract(kind):
        raise InputError(f"placement {name!r} is not a subclass of Strategy with a propose method")
    if not isinstance(shape, Shape | None):
        raise InputError(f"shape must be a Shape or None, got {shape!r}")
    if not isinstance(rounds, int | np.integer) or rounds < 1:
        raise InputError(f"rounds must be a whole number of at least 1, got {rounds!r}")
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed must be a whole number from 0 to 2**63 - 1, got {seed!r}")
    if roots != "auto" and (not isinstance(roots, int | np.integer) or roots < 1):
        raise InputError(f"roots must be 'auto' or a whole number of at least 1, got {roots!r}")
    # `Strategy.__new__` and `object.__init__` would seem to take anything.
    takes = () if kind.__init__ is object.__init__ else inspect.signature(kind.__init__).parameters.values()
    signature = inspect.Signature(list(takes)[1:])
    try:
        signature.bind(**options)
    except TypeError as error:
        choices = ", ".join(signature.parameters) or "none"
        raise InputError(f"placement {name!r}: {error}; its options are: {choices}") from None
    strategy = kind(**options)
    strategy._set_up(shape, int(rounds), int(seed), roots if roots == "auto" else int(roots))
    return strategy


def _find(name: str) -> Any:
    spelling = name.strip().lower().replace("_", "-")
    if spelling in _BUILT_IN:
        return _BUILT_IN[spelling]
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        try:
            return entry.load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"placement {name!r} cannot be loaded from {entry.value}: {error}") from error
    if ":" in name:
        try:
            return pkgutil.resolve_name(name.strip())
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"placement {name!r} cannot be loaded: {error}") from error
    raise InputError(
        f"unknown placement {name!r}; choose from {', '.join(strategy_names())}, or module:Class"
    )
