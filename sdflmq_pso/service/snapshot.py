"""A service at one moment, for those who only look. Times are seconds since 1970."""

from dataclasses import dataclass, field
from typing import Literal

from sdflmq_pso.store.catalog import Failure, Version

# How many of the latest versions, and of the latest failures, a snapshot has.
SHOWN = 500


@dataclass(frozen=True)
class ClientView:
    """A client that is there, or that is `usual`: it took part in one of the latest runs.

    `live` is the version that it has said it holds, if it has said so since the service started.
    """

    name: str
    present: bool
    usual: bool
    site: str | None = None
    live: int | None = None


@dataclass(frozen=True)
class RunView:
    """The run under way. It has committed `round` of its `rounds`, and `metrics` are that round's figures."""

    run: int
    started: float
    stage: Literal["waiting", "training", "comparing"]
    round: int
    rounds: int
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """`healthy` says that the service holds its federation and is connected to the broker.

    `versions` and `failures` come oldest first, and the live version is always among them. `interval` is the
    longest time between two scheduled runs, or None if the service trains only when asked.
    """

    now: float
    federation: str
    task: str | None
    healthy: bool
    min_clients: int
    live: int | None = None
    live_since: float | None = None
    versions: tuple[Version, ...] = ()
    failures: tuple[Failure, ...] = ()
    versions_total: int = 0
    failures_total: int = 0
    clients: tuple[ClientView, ...] = ()
    run: RunView | None = None
    next_run: float | None = None
    interval: float | None = None
    epsilon: float | None = None
    epsilon_budget: float | None = None
    budget_spent: bool = False
