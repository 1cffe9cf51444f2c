"""The launcher: where a local federation's clients run, and what each of them is given."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.runtime import turns
from sdflmq_pso.runtime.member import Member
from sdflmq_pso.runtime.own_model import OwnModel
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.tasks import ClientData
from sdflmq_pso.tensors.models import kind_of

MAX_TRACEBACK = 20_000
# By the id of each model in this process, the client that has joined with it.
_OWNERS: dict[int, "LocalClient"] = {}


class ClientError(RunError):
    """A client's own function raised. The traceback follows the first line."""


@dataclass(frozen=True)
class Placing:
    """The name, data and broker of one local client, the `index`-th of `count`."""

    index: int
    count: int
    data: ClientData
    broker: str
    federation: str
    slowdown: float = 1.0

    @property
    def settings(self) -> dict[str, Any]:
        """These are used instead of the environment's, which may describe a real federation."""
        name, slowdown = self.data.name, self.slowdown
        return {"broker": self.broker, "federation": self.federation, "name": name, "slowdown": slowdown}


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
        self, placings: Sequence[Placing], on_end: OnEnd
    ) -> AbstractContextManager[Callable[[], None]]:
        """Run all clients at once. `on_end` is called once for each, with its name, on some other thread.

        The context gives a function that makes every client leave the federation and lets its function run
        to the end. Leaving the context ends them without that wait.
        """


class LocalClient:
    """One client, wherever a launcher has put it. Without a `function` it trains the built-in task."""

    def __init__(self, placing: Placing, function: ClientFunction | None) -> None:
        self.name, self._placing, self._function = placing.data.name, placing, function
        self._members: list[Member] = []
        self._dismissed = False

    def run(self) -> Error | None:
        """Returns when the client has ended, with what went wrong."""
        try:
            if self._function:
                self._call(self._function)
            else:
                serve(ClientSettings(**self._placing.settings), self._placing.data, self._keep)
        except InputError as error:
            return InputError(f"{self.name}: {error}{_traceback(error) if self._function else ''}")
        except Error as error:
            return RunError(f"{self.name}: {error}")
        except BaseException as error:
            told = "".join(f"{type(error).__name__}: {error}".splitlines()[:1])
            return ClientError(f"{self.name} raised {told:.500}{_traceback(error)}")
        finally:
            self.dismiss()
            for model, owner in _OWNERS.copy().items():
                if owner is self:
                    del _OWNERS[model]
        return None

    def join(self, model: Any, options: dict[str, Any]) -> Member:
        about = {key: options.pop(key, None) for key in ("evaluate", "validate", "share", "local")}
        config = options.pop("config", None)
        settings = ClientSettings.gather(self._placing.settings | options, config, environment=False)
        member = self._keep(Member(settings, OwnModel(model, **about)))
        # The member keeps the model alive, so no other model can get its id.
        if kind_of(model) and (owner := _OWNERS.setdefault(id(model), self)) is not self:
            hint = "make it inside the client function"
            raise InputError(f"{owner.name} has joined with the very same model: {hint}")
        return member

    def dismiss(self) -> None:
        """Make the client leave the federation, also if it has yet to join. Any thread may call this."""
        self._dismissed = True
        for member in self._members:
            member.abandon()

    def _keep(self, member: Member) -> Member:
        self._members.append(member)
        if self._dismissed:
            member.abandon()
        return member

    def _call(self, function: ClientFunction) -> None:
        with turns.taking_turns():
            try:
                function(Site(self._placing.index, self._placing.count, self.name, self))
            except SystemExit as exit:
                if exit.code:
                    raise
            if not self._dismissed and all(member.model is None for member in self._members):
                raise InputError("the client function returned without a loop over site.join(...).rounds()")
            for member in self._members:
                member.close()


def _traceback(error: BaseException) -> str:
    """The error's traceback, without this package's frames above the user's function."""
    frames, here = error.__traceback__, Path(__file__).parent
    while frames and Path(frames.tb_frame.f_code.co_filename).parent == here:
        frames = frames.tb_next
    if not frames:
        return ""
    return "\n\n" + "".join(traceback.format_exception(type(error), error, frames))[-MAX_TRACEBACK:].rstrip()
