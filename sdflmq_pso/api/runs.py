"""`coordinate` and `run`."""

import logging
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sdflmq_pso.api.settings import Settings, check, gather
from sdflmq_pso.coordinator.course import Course, Rules, Steps
from sdflmq_pso.coordinator.floor import Floor, Terms
from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.placement import Strategy, create_strategy
from sdflmq_pso.protocol.records import Record
from sdflmq_pso.protocol.topics import Topics, check_name
from sdflmq_pso.runtime.coordination import Coordination
from sdflmq_pso.store.folder import RUNS, RunFolder
from sdflmq_pso.store.reading import SUMMARY, read_rounds, read_summary
from sdflmq_pso.tasks import Seat, get_task
from sdflmq_pso.testbed.brokers import local_broker
from sdflmq_pso.testbed.clients import local_clients
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)

OnRound = Callable[[Record], None]

DEFAULT_TASK = "mlp"
# What a checkpoint depends on. Every other setting may change when a run is resumed.
_KEPT = ("task", "params", "placement", "optimiser", "seed")


@dataclass(frozen=True)
class Run:
    """A run folder's contents."""

    folder: Path
    summary: dict[str, Any]
    rounds: list[Record]

    @property
    def status(self) -> str:
        return str(self.summary["status"])

    @property
    def metrics(self) -> dict[str, Any]:
        return dict(self.summary["metrics"])


def load_run(folder: Path | str) -> Run:
    return Run(Path(folder), read_summary(Path(folder)), read_rounds(Path(folder)))


def settle(config: Path | str | None, arguments: dict[str, Any], *, local: bool) -> Settings:
    """The settings in force. A resumed run has its stored ones, except where the user sets others."""
    given = gather(config, arguments)
    asked = check(given)
    if not asked.resume:
        return _with_params(check({"task": DEFAULT_TASK if local else None} | given))
    folder = asked.out or _last_unfinished(asked.federation)
    stored = read_summary(folder)["settings"]
    params = stored["params"] | asked.params
    settings = _with_params(check(stored | given | {"params": params, "out": folder}))
    for key in _KEPT:
        if getattr(settings, key) != stored[key]:
            raise InputError(f"{key} cannot change when a run is resumed: in {folder} it is {stored[key]!r}")
    return settings


def _with_params(settings: Settings) -> Settings:
    if not settings.task:
        return settings
    return settings.model_copy(update={"params": get_task(settings.task).params(settings.params)})


def _last_unfinished(federation: str) -> Path:
    for path in sorted(RUNS.glob(f"*/{SUMMARY}"), key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(InputError):
            summary = read_summary(path.parent)
            if summary["settings"]["federation"] == federation and summary["status"] != "finished":
                return path.parent
    raise InputError(f"{RUNS}/ has no unfinished run of federation {federation!r}: name one with --out")


def coordinate_with(settings: Settings, on_round: OnRound) -> Run:
    if not settings.broker or not settings.min_clients:
        raise InputError(f"a coordinator needs {'--min-clients' if settings.broker else '--broker'}")
    coordination = _prepare(settings, settings.min_clients)
    log.info(
        "federation %r at %s waits for %d clients", settings.federation, settings.broker, settings.min_clients
    )
    return _conclude(coordination, Address.parse(settings.broker, settings.credentials), on_round)


def run_with(settings: Settings, on_round: OnRound) -> Run:
    seats = _seats(settings)
    slowdowns = _slowdowns(settings, [seat.name for seat in seats])
    coordination = _prepare(settings, len(seats))
    left = {seat.name for seat in seats}

    def on_end(name: str, error: Error | None) -> None:
        # Nobody will start a local client again, so there is no point in waiting for one.
        left.discard(name)
        started = coordination.folder.summary["rounds"] > 0
        if error and (not started or len(left) < (settings.quorum or len(seats) // 2 + 1)):
            coordination.stop(error)

    with ExitStack() as stack:
        url = settings.broker
        if not url:
            broker = stack.enter_context(local_broker(settings.engine))
            log.info("started %s at %s", broker.engine, url := broker.url)
        log.info("%d clients train %s on %s", len(seats), settings.task, settings.data or "generated data")
        stack.enter_context(local_clients(url, settings.federation, seats, slowdowns, on_end))
        return _conclude(coordination, Address.parse(url), on_round)


def _seats(settings: Settings) -> list[Seat]:
    if not settings.task:
        raise InputError("this run had no built-in task: resume it with the coordinator command")
    if settings.data and not settings.data.exists():
        raise InputError(f"there is no data at {settings.data}")
    seats = get_task(settings.task).seats(settings.data, settings.clients, settings.params)
    names = [check_name(seat.name) for seat in seats]
    if settings.quorum and settings.quorum > len(seats):
        raise InputError(f"a quorum of {settings.quorum} is more than the {len(seats)} clients")
    if unknown := sorted({*settings.tree, *settings.tree.values()} - {*names, ""}):
        raise InputError(f"the tree names {unknown[0]!r}, but the clients are {', '.join(names):.200}")
    return seats


def _slowdowns(settings: Settings, names: list[str]) -> dict[str, float]:
    slowdowns: dict[str, float] = {}
    for pattern, factor in settings.emulate_slow.items():
        chosen = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not chosen:
            raise InputError(f"emulate_slow names {pattern!r}, but the clients are {', '.join(names):.200}")
        slowdowns |= dict.fromkeys(chosen, factor)
    for factor in sorted(set(slowdowns.values()) - {1}):
        chosen = [name for name in names if slowdowns.get(name) == factor]
        log.info("emulation: %g times slower are %s", factor, ", ".join(chosen))
    return slowdowns


def _strategy(settings: Settings) -> Strategy:
    options: dict[str, Any] = {"tree": settings.tree} if settings.tree else {}
    return create_strategy(settings.placement, settings.shape, settings.rounds, settings.seed, **options)


def _prepare(settings: Settings, min_clients: int) -> Coordination:
    strategy = _strategy(settings)
    stored = settings.model_dump(mode="json", exclude={"out", "resume"})
    folder = RunFolder(settings.out, {"task": settings.task, "params": settings.params, "settings": stored})
    saved = None
    if settings.resume:
        saved = folder.reopen()
        log.info("resuming %s after round %d", folder.path, saved.record.round if saved else 0)
    else:
        folder.check_free()
    shared = {name: getattr(settings, name) for name in Rules.__dataclass_fields__}
    rules = replace(Rules(**shared), min_clients=min_clients)
    terms = Terms(
        Topics(settings.federation),
        folder.summary["run"],
        folder.summary["epoch"],
        secrets.token_hex(8),
        settings.round_timeout,
        settings.codec,
    )

    def plan(floor: Floor) -> Steps[None]:
        agree = get_task(settings.task).agree if settings.task else None
        return Course(floor, rules, strategy, agree, saved).run()

    return Coordination(terms, folder, plan)


def _conclude(coordination: Coordination, address: Address, on_round: OnRound) -> Run:
    folder = coordination.folder
    try:
        coordination.run(address, on_round)
    except KeyboardInterrupt:
        if folder.exists:
            log.info(
                "stopped after round %d; go on with --resume --out %s", folder.summary["rounds"], folder.path
            )
        raise
    return load_run(folder.path)
