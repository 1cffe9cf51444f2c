"""Makes the parts of a run from its settings, for a single run and for a service alike."""

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sdflmq_pso import report
from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS
from sdflmq_pso.aggregation.optimisers import Optimiser
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.coordinator.training.hooks import Hooks
from sdflmq_pso.errors import InputError
from sdflmq_pso.placement import Strategy, create_strategy
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)


def take_hooks(arguments: dict[str, Any]) -> Hooks:
    """Removes them from `arguments`, which then has only settings."""
    return Hooks(*(function_of(name, arguments.pop(name, None)) for name in ("configure", "evaluate")))


def check_configure(settings: Settings, hooks: Hooks) -> None:
    if settings.task and hooks.configure:
        raise InputError("configure= is for a model of your own; a built-in task has the param lr_decay")


def for_coordinator(settings: Settings, hooks: Hooks, clients: int, flag: str = "--min-clients") -> Settings:
    """The settings of a coordinator that waits for so many `clients`, which the option `flag` sets."""
    if settings.epsilon and settings.best and not hooks.evaluate:
        raise InputError(
            "under epsilon clients release no figures, so best and early_stop need the coordinator's own "
            "evaluate=: pass that, or add --unset best,early_stop"
        )
    if settings.masked and clients < FEWEST_CLIENTS:
        raise InputError(f"masks hide a client only among at least {FEWEST_CLIENTS}: raise {flag}")
    return settings.model_copy(update={"min_clients": clients, "optimiser": _optimiser(settings.optimiser)})


def function_of(name: str, given: Any) -> Any:
    if given is not None and not callable(given):
        raise InputError(f"{name} must be a function, got {given!r:.80}")
    return given


def _optimiser(given: str | Optimiser) -> str | Optimiser:
    if not (isinstance(given, str) and ":" in given):
        return given
    try:
        kind = resolve_name(given.strip())
        if isinstance(kind, type) and issubclass(kind, Optimiser):
            return kind()
    except Exception as error:
        raise InputError(f"cannot make the optimiser {given!r}: {type(error).__name__}: {error}") from error
    raise InputError(f"optimiser {given!r} is not a subclass of fl.Optimiser")


def address_of(settings: Settings, url: str) -> Address:
    own = settings.model_dump(include={"credentials", "client_id", "publish_rate", "byte_rate"})
    return Address.parse(url, **own)


def strategy_of(settings: Settings, rounds: int) -> Strategy:
    options: dict[str, Any] = {"tree": settings.tree} if settings.tree else {}
    return create_strategy(
        settings.placement, settings.shape, rounds, settings.seed, roots=settings.roots, **options
    )


def draw(folder: Path) -> None:
    try:
        report.write_report(folder)
    except Exception as error:  # The results are on disk, and a picture of them is not worth the run.
        log.warning("could not draw the report: %.300s", error)
