"""A run's broker and clients on this machine."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.runtime.coordination import Coordination
from sdflmq_pso.tasks import Seat, get_task
from sdflmq_pso.testbed.brokers import local_broker
from sdflmq_pso.testbed.clients import local_clients
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)


class LocalFederation:
    """Checks the settings when it is made, and starts nothing until `started`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.seats = _seats(settings)
        self._slowdowns = _slowdowns(settings, [seat.name for seat in self.seats])

    @contextmanager
    def started(self, coordination: Coordination) -> Iterator[Address]:
        settings, seats = self._settings, self.seats
        with ExitStack() as stack:
            url = settings.broker
            if not url:
                broker = stack.enter_context(local_broker(settings.engine))
                log.info("started %s at %s", broker.engine, url := broker.url)
            log.info(
                "%d clients train %s on %s", len(seats), settings.task, settings.data or "generated data"
            )
            on_end = self._watch(coordination)
            stack.enter_context(local_clients(url, settings.federation, seats, self._slowdowns, on_end))
            yield Address.parse(url)

    def _watch(self, coordination: Coordination) -> Callable[[str, Error | None], None]:
        left = {seat.name for seat in self.seats}
        quorum = self._settings.quorum or len(left) // 2 + 1

        def on_end(name: str, error: Error | None) -> None:
            # Nobody will start a local client again, so there is no point in waiting for one.
            left.discard(name)
            if error and (not coordination.folder.summary["rounds"] or len(left) < quorum):
                coordination.stop(error)

        return on_end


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
