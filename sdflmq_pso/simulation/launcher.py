"""The launcher: where a local federation's clients run, and what each of them is given."""

import math
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import xxhash

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.runtime import turns
from sdflmq_pso.runtime.client_driver import Connect, client_driver
from sdflmq_pso.runtime.member import Member
from sdflmq_pso.runtime.own_model import OwnModel
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.simulation.memory import MemoryNetwork
from sdflmq_pso.tasks import ClientData
from sdflmq_pso.tensors.adapter import ModelAdapter

MAX_TRACEBACK = 20_000
# By the id of each model or array that a client in this process loads weights into: the client and model.
_OWNERS: dict[int, tuple["LocalClient", ModelAdapter]] = {}


class ClientError(RunError):
    """A client's own function raised. The traceback follows the first line."""


@dataclass(frozen=True)
class Placing:
    """One local client, the `index`-th of `count`. In memory `broker` is empty."""

    index: int
    count: int
    data: ClientData
    broker: str
    federation: str
    slowdown: float = 1.0
    # The run's.
    seed: int = 0

    @property
    def settings(self) -> dict[str, Any]:
        """These are used instead of the environment's, which may describe a real federation."""
        name, slowdown = self.data.name, self.slowdown
        own = {"broker": self.broker, "federation": self.federation, "name": name, "slowdown": slowdown}
        # In memory the coordinator cannot be lost, and is silent only while a user's hook runs.
        return own if self.broker else own | {"patience": math.inf}


@dataclass(eq=False)
class Site:
    """What a client function is given: `index` from 0, the `count` of all clients, and its `name`."""

    index: int
    count: int
    name: str
    _client: "LocalClient" = field(repr=False)

    def join(self, *, model: Any, **options: Any) -> Member:
        """`sdflmq_pso.join`, with the broker, the federation and the name filled in."""
        return self._client.join(model, options)


ClientFunction = Callable[[Site], object]
OnEnd = Callable[[str, Error | None], None]


class Launcher(Protocol):
    def launch(
        self, placings: Sequence[Placing], on_end: OnEnd, network: MemoryNetwork | None = None
    ) -> AbstractContextManager[Callable[[], None]]:
        """Run all clients at once. `on_end` is called once for each, with its name, on some other thread.

        The clients join `network`, or without one the broker of their placings.
        The context gives a function that makes every client leave the federation and lets its function run
        to the end. Leaving the context ends them without that wait.
        """


class Ends:
    """Passes on the first word of each client's end. Its worker's end may follow that, or come instead."""

    def __init__(self, placings: Sequence[Placing], on_end: OnEnd) -> None:
        self._running = {placing.data.name: on_end for placing in placings}

    def note(self, name: str, error: Error | None) -> None:
        if on_end := self._running.pop(name, None):
            on_end(name, error)


class Starts:
    """Which of the workers have started. `on_all` is called when all have, unless that is called off."""

    def __init__(self, workers: int, on_all: Callable[[], None]) -> None:
        self.started: set[int] = set()
        self._workers, self._on_all = workers, on_all
        self._decided, self._changed = False, threading.Condition()

    def note(self, worker: int) -> None:
        with self._changed:
            if worker not in self.started:
                self.started.add(worker)
                if len(self.started) == self._workers and not self._decided:
                    self._decided = True
                    self._on_all()
                self._changed.notify()

    def call_off(self) -> None:
        with self._changed:
            self._decided = True
            self._changed.notify()

    def stalls(self, seconds: float) -> bool:
        """Wait until all have started. True if `seconds` pass in which none does."""
        with self._changed:
            while not self._decided:
                if not self._changed.wait(seconds):
                    return True
        return False


class LocalClient:
    """One client, wherever a launcher has put it. Without a `function` it trains the built-in task."""

    def __init__(
        self, placing: Placing, function: ClientFunction | None, connect: Connect = client_driver
    ) -> None:
        self.name, self._placing, self._function = placing.data.name, placing, function
        self._members: list[Member] = []
        self._connect, self._dismissed = connect, False
        self._places: set[int] = set()

    @property
    def waking(self) -> bool:
        return any(member.inbox.waking for member in self._members)

    def run(self) -> Error | None:
        """Returns when the client has ended, with what went wrong."""
        try:
            if self._function:
                self._call(self._function)
            else:
                serve(
                    ClientSettings(**self._placing.settings),
                    self._placing.data,
                    self._keep,
                    connect=self._connect,
                )
        except InputError as error:
            return InputError(f"{self.name}: {error}{_traceback(error) if self._function else ''}")
        except Error as error:
            return RunError(f"{self.name}: {error}")
        except BaseException as error:
            told = "".join(f"{type(error).__name__}: {error}".splitlines()[:1])
            return ClientError(f"{self.name} raised {told:.500}{_traceback(error)}")
        finally:
            self.dismiss()
            self._disown()
        return None

    def join(self, model: Any, options: dict[str, Any]) -> Member:
        about = {key: options.pop(key, None) for key in ("evaluate", "validate", "share", "local")}
        config = options.pop("config", None)
        settings = ClientSettings.gather(self._placing.settings | options, config, environment=False)
        return self._keep(Member(settings, _OwnedModel(self._own, model, **about), self._connect))

    def dismiss(self) -> None:
        """Make the client leave the federation, also if it has yet to join. Any thread may call this."""
        self._dismissed = True
        for member in self._members:
            member.abandon()

    def _own(self, model: ModelAdapter) -> None:
        self._disown()
        for place in model.places():
            owner, theirs = _OWNERS.get(place, (self, model))
            # An array that its owner has replaced may have left its id to another.
            if owner is not self and place in theirs.places():
                hint = "make it inside the client function, or pass copy.deepcopy(model)"
                raise InputError(f"{owner.name} has joined with the very same model: {hint}")
            _OWNERS[place] = self, model
            self._places.add(place)

    def _disown(self) -> None:
        while self._places:
            if (place := self._places.pop()) in _OWNERS and _OWNERS[place][0] is self:
                del _OWNERS[place]

    def _keep(self, member: Member) -> Member:
        self._members.append(member)
        if self._dismissed:
            member.abandon()
        return member

    def _call(self, function: ClientFunction) -> None:
        with turns.taking_turns(xxhash.xxh32_intdigest(f"{self._placing.seed}/{self.name}".encode())):
            try:
                function(Site(self._placing.index, self._placing.count, self.name, self))
            except SystemExit as exit:
                if exit.code:
                    raise
            if not self._dismissed and all(member.model is None for member in self._members):
                raise InputError("the client function returned without a loop over site.join(...).rounds()")
            for member in self._members:
                member.close()


class _OwnedModel(OwnModel):
    """It claims each model that it is given or builds, since another client of this process may have it."""

    def __init__(self, claim: Callable[[ModelAdapter], None], model: Any, **about: Any) -> None:
        self._claim = claim
        super().__init__(model, **about)

    def _adapt(self, model: Any) -> ModelAdapter:
        self._claim(adapter := super()._adapt(model))
        return adapter


def _traceback(error: BaseException) -> str:
    """The error's traceback, without this package's frames above the user's function."""
    frames, here = error.__traceback__, Path(__file__).parent
    while frames and Path(frames.tb_frame.f_code.co_filename).parent == here:
        frames = frames.tb_next
    if not frames:
        return ""
    return "\n\n" + "".join(traceback.format_exception(type(error), error, frames))[-MAX_TRACEBACK:].rstrip()
