"""The launcher: where a local federation's clients run, and what each of them is given."""

import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.runtime import turns
from sdflmq_pso.runtime.member import Member
from sdflmq_pso.runtime.own_model import join
from sdflmq_pso.runtime.task_client import TaskHost, train
from sdflmq_pso.tasks import Seat
from sdflmq_pso.tensors.models import kind_of
from sdflmq_pso.transport.address import Address

MAX_TRACEBACK = 20_000


class ClientError(RunError):
    """A client's own function raised. The traceback follows the first line."""


@dataclass(frozen=True)
class Placing:
    """All that tells one local client from the others."""

    index: int
    count: int
    seat: Seat
    broker: str
    federation: str
    slowdown: float = 1.0


class Site:
    """What a client function is given: `index` from 0, the `count` of all clients, and its `name`."""

    # By the id of each model in this process, the site that has joined with it.
    _owners: ClassVar[dict[int, "Site"]] = {}

    def __init__(self, placing: Placing) -> None:
        self.index, self.count, self.name = placing.index, placing.count, placing.seat.name
        self._placing = placing
        self._members: list[Member] = []
        self._models: list[Any] = []
        self._dismissed = threading.Event()

    def __repr__(self) -> str:
        return f"Site(index={self.index}, count={self.count}, name={self.name!r})"

    def join(self, *, model: Any, **options: Any) -> Member:
        """`sdflmq_pso.join`, with the broker, the federation and the name filled in."""
        if kind_of(model):
            self._models.append(model)
            if (owner := self._owners.setdefault(id(model), self)) is not self:
                raise InputError(
                    f"{owner.name} has joined with the very same model: make it inside the client function"
                )
        placing = self._placing
        options.setdefault("slowdown", placing.slowdown)
        return self._keep(
            join(placing.broker, federation=placing.federation, name=self.name, model=model, **options)
        )

    def _keep(self, member: Member) -> Member:
        self._members.append(member)
        if self._dismissed.is_set():
            member.abandon()
        return member

    def _dismiss(self) -> None:
        self._dismissed.set()
        for member in self._members:
            member.abandon()

    def _release(self) -> None:
        self._dismiss()
        for model in self._models:
            if self._owners.get(id(model)) is self:
                del self._owners[id(model)]


ClientFunction = Callable[[Site], object]
OnEnd = Callable[[str, Error | None], None]


class Launcher(Protocol):
    def launch(
        self, placings: Sequence[Placing], on_end: OnEnd
    ) -> AbstractContextManager[Callable[[], None]]:
        """Run all clients at once. `on_end` is called once for each, with its name, on some other thread.

        The context gives a function that makes every client leave the federation and lets its function run
        to the end. Leaving the context ends them without that wait.
        """


class Hosting:
    """One client, wherever a launcher has put it. Without a `function` it trains the built-in task."""

    def __init__(self, placing: Placing, function: ClientFunction | None) -> None:
        self._placing, self._function, self._site = placing, function, Site(placing)

    def run(self) -> Error | None:
        """Returns when the client has ended, with what went wrong."""
        name = self._site.name
        try:
            if self._function:
                self._call(self._function)
            else:
                self._train_task()
        except Error as error:
            if not isinstance(error, InputError):
                return RunError(f"{name}: {error}")
            return InputError(f"{name}: {error}{_traceback(error) if self._function else ''}")
        except BaseException as error:
            told = "".join(f"{type(error).__name__}: {error}".splitlines()[:1])
            return ClientError(f"{name} raised {told:.500}{_traceback(error)}")
        finally:
            self._site._release()
        return None

    def dismiss(self) -> None:
        """Any thread may call this."""
        self._site._dismiss()

    def _call(self, function: ClientFunction) -> None:
        with turns.taking_turns():
            try:
                function(self._site)
            except SystemExit as exit:
                if exit.code:
                    raise
            if not any(member.model is not None for member in self._site._members):
                if self._site._dismissed.is_set():
                    return
                raise InputError("the client function returned without a loop over site.join(...).rounds()")
            for member in self._site._members:
                member.close()

    def _train_task(self) -> None:
        placing = self._placing
        host, address = TaskHost(placing.seat), Address.parse(placing.broker)
        with Member(
            address, placing.federation, placing.seat.name, host, slowdown=placing.slowdown
        ) as member:
            train(self._site._keep(member), host)


def _traceback(error: BaseException) -> str:
    """From the user's own first frame on."""
    frames, here = error.__traceback__, Path(__file__).parent
    while frames and Path(frames.tb_frame.f_code.co_filename).parent == here:
        frames = frames.tb_next
    if not frames:
        return ""
    return "\n\n" + "".join(traceback.format_exception(type(error), error, frames))[-MAX_TRACEBACK:].rstrip()
