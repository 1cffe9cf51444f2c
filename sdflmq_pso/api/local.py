"""A run's clients on this machine or on an executor, and their network: memory, or a broker."""

import linecache
import logging
import math
import re
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase

from sdflmq_pso.api.preparing import address_of
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.brokers.local import local_broker
from sdflmq_pso.coordinator.phases.policy import RoundPolicy
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.placement import Strategy
from sdflmq_pso.placement.pso import Pso
from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.runtime.coordination import Coordination, Memory
from sdflmq_pso.simulation.clients import ProcessLauncher
from sdflmq_pso.simulation.clients_executor import ExecutorLauncher
from sdflmq_pso.simulation.launcher import ClientError, ClientFunction, Launcher, Placing
from sdflmq_pso.simulation.memory import MemoryNetwork
from sdflmq_pso.tasks import BUILT_IN, ClientData, get_task
from sdflmq_pso.transport.address import Address

log = logging.getLogger(__name__)

DEFAULT_CLIENTS = 10
MAX_CONNECTED_CLIENTS = 5_000
# It brings torch, which the workers of a built-in task then need not import.
_LEARNER = "sdflmq_pso.tasks.learners.torch_learner"
# A client's process and the coordinator both report its end. One may come this long after the other.
_TRAILING_SECONDS = 2.0


class LocalFederation:
    """Checks the settings when it is made, and starts no client until `started`."""

    def __init__(
        self, settings: Settings, client: ClientFunction | None = None, executor: Executor | None = None
    ) -> None:
        self._settings, self._own_model = settings, client is not None
        if settings.seal or settings.credentials:
            raise InputError(
                "clients on this machine have no credentials, so this run can neither use any nor seal: "
                "start a coordinator and each client with their own"
            )
        self.clients = _task_clients(settings) if client is None else _own_clients(settings, client)
        names = self._names = [check_name(own.name) for own in self.clients]
        _check_names(settings, names)
        self._slowdowns = _slowdowns(settings, names)
        uses_torch = settings.task in BUILT_IN and settings.params.get("kind") != "anomaly"
        self._launcher: Launcher = (
            ProcessLauncher(client, settings.workers, [_LEARNER] if uses_torch else [])
            if executor is None
            else ExecutorLauncher(executor, client, settings.start_timeout, settings.workers)
        )

    @contextmanager
    def started(self, coordination: Coordination, strategy: Strategy) -> Iterator[Address | Memory]:
        """Gives the network on which the clients are."""
        settings, count = self._settings, len(self.clients)
        with ExitStack() as stack:
            url, network = settings.broker or "", None
            if not _needs_broker(settings, strategy):
                network = MemoryNetwork(_patience(settings))
            elif count > MAX_CONNECTED_CLIENTS:
                raise InputError(
                    f"on a broker, clients must be at most {MAX_CONNECTED_CLIENTS:,}, got {count}"
                )
            elif not url:
                broker = stack.enter_context(local_broker(settings.engine))
                log.info("started %s at %s", broker.engine, url := broker.url)
            what = (
                f"{settings.task} on {settings.data or 'generated data'}" if settings.task else "your model"
            )
            log.info("%d clients train %s", count, what)
            placings = [
                Placing(
                    index,
                    count,
                    own,
                    url,
                    settings.federation,
                    self._slowdowns.get(own.name, 1),
                    settings.seed,
                )
                for index, own in enumerate(self.clients)
            ]
            ends = _Ends(coordination, self._names, settings.quorum, self._own_model)
            let_leave = stack.enter_context(self._launcher.launch(placings, ends.note, network))
            try:
                yield network.host if network else address_of(settings, url)
            except Error:
                ends.raise_cause(_TRAILING_SECONDS if self._own_model else 0)
                raise
            if self._own_model:
                # A function may still have work after its loop, such as saving a personal head.
                let_leave()
                ends.raise_cause(settings.round_timeout)
                if ends.running:
                    log.warning("gave up waiting for the function of %s to return", min(ends.running))


def _needs_broker(settings: Settings, strategy: Strategy) -> bool:
    """Whether the user has asked for a broker, or for something that only the times on one can show."""
    learns_from_times = type(strategy) is not Pso and type(strategy).learn is not Strategy.learn
    paced = settings.emulate_slow or settings.publish_rate or settings.byte_rate
    return bool(settings.broker or settings.engine != "auto" or paced or learns_from_times)


def _patience(settings: Settings) -> float:
    """How long a client's result may wait for earlier ones, and still meet its deadline."""
    if RoundPolicy(settings).hurries:
        return 0
    return 0.9 * min(settings.round_timeout, settings.train_timeout or math.inf)


class _Ends:
    """Nobody will start a local client again, so the run does not wait for one that has ended."""

    def __init__(
        self, coordination: Coordination, names: list[str], quorum: int | None, strict: bool
    ) -> None:
        self.running = set(names)
        self._coordination, self._strict = coordination, strict
        self._quorum = quorum or len(names) // 2 + 1
        self._had_round = coordination.folder.summary["rounds"]
        self._cause: Error | None = None
        self._changed = threading.Condition()

    def note(self, name: str, error: Error | None) -> None:
        with self._changed:
            self.running.discard(name)
            left = len(self.running)
            # Any other error is a client's report of the run's own failure.
            if self._strict and isinstance(error, ClientError | InputError):
                self._cause = self._cause or error
            self._changed.notify()
        begun = self._coordination.folder.summary["rounds"] > self._had_round
        if error and (self._strict or not begun or left < self._quorum):
            self._coordination.stop(type(error)(str(error).partition("\n")[0]))
        elif left == self._quorum - 1:
            too_few = RunError(f"{name} has ended, which leaves fewer than the quorum of {self._quorum}")
            timer = threading.Timer(_TRAILING_SECONDS, self._coordination.stop, [too_few])
            timer.daemon = True
            timer.start()

    def raise_cause(self, timeout: float) -> None:
        """Wait until all have ended, and raise the first failure of a client's own as soon as it comes."""
        with self._changed:
            self._changed.wait_for(lambda: self._cause or not self.running, timeout)
        if self._cause:
            raise type(self._cause)(_with_source(str(self._cause))) from None


def _with_source(traceback: str) -> str:
    """Add the source lines that a child's traceback lacks, as only this process knows a notebook's cells."""

    def add(frame: re.Match[str]) -> str:
        return f"{frame[0]}\n    {linecache.getline(frame[1], int(frame[2])).strip()}".rstrip()

    return re.sub(r'^  File "(.*)", line (\d+), in .*$(?!\n    )', add, traceback, flags=re.MULTILINE)


def _task_clients(settings: Settings) -> list[ClientData]:
    if not settings.task:
        raise InputError(
            "this run had no built-in task: resume it with the coordinator command, or with its client="
        )
    if settings.data and not settings.data.exists():
        raise InputError(f"there is no data at {settings.data}")
    return get_task(settings.task).seats(settings.data, settings.clients, settings.params)


def _own_clients(settings: Settings, client: object) -> list[ClientData]:
    if not callable(client):
        raise InputError(
            f"client must be a function of a site, got {client!r:.80}; a number goes in clients="
        )
    if settings.task or settings.data:
        raise InputError("a client function brings its own model and data: leave out task and data")
    return [ClientData(f"client-{index + 1}") for index in range(settings.clients or DEFAULT_CLIENTS)]


def _check_names(settings: Settings, names: list[str]) -> None:
    if settings.quorum and settings.quorum > len(names):
        raise InputError(f"a quorum of {settings.quorum} is more than the {len(names)} clients")
    if unknown := sorted({*settings.tree, *settings.tree.values()} - {*names, ""}):
        raise InputError(f"the tree names {unknown[0]!r}, but the clients are {', '.join(names):.200}")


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
