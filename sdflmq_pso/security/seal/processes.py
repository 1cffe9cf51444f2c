"""The client processes to which a coordinator has a channel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakSet

from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.security.seal.channel import Channel
from sdflmq_pso.security.seal.envelope import Signer

MAX_PER_NAME = 4


@dataclass(eq=False)
class Process:
    name: str
    session: str
    topics: Topics
    signer: Signer
    channel: Channel
    # True once it has used its channel. Until then, its greeting may have been a recording.
    confirmed: bool = False
    # True for the one process of its name that was last given a job.
    admitted: bool = False
    # The processes whose keys it has been sent.
    peers: "WeakSet[Process]" = field(default_factory=WeakSet)


class Processes:
    """Holds a few processes for each certified name, however often a client restarts.

    A process that lost its connection is kept, because it comes back with the same channel.
    """

    def __init__(self) -> None:
        # The process that was heard last comes last.
        self._by_name: dict[str, list[Process]] = {}

    def __iter__(self) -> Iterator[Process]:
        return iter([process for named in self._by_name.values() for process in named])

    def named(self, name: str | None) -> list[Process]:
        return self._by_name.get(name or "", [])[::-1]

    def find(self, name: str, session: str) -> Process | None:
        return next((one for one in self.named(name) if one.confirmed and one.session == session), None)

    def admitted(self, name: str | None) -> Process | None:
        return next((one for one in self.named(name) if one.admitted), None)

    def admit(self, name: str, session: str) -> None:
        chosen = self.find(name, session)
        for process in self.named(name):
            process.admitted = process is chosen

    def add(self, process: Process) -> None:
        named = self._by_name.setdefault(process.name, [])
        if len(named) >= MAX_PER_NAME:
            named.remove(min(named, key=lambda one: (one.admitted, one.confirmed)))
        named.append(process)

    def confirm(self, process: Process) -> None:
        self.remove(process)
        self.add(process)
        process.confirmed = True

    def remove(self, process: Process) -> None:
        self._by_name[process.name].remove(process)
        if not self._by_name[process.name]:
            del self._by_name[process.name]
