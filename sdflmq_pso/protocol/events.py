"""The events and effects that the coordinator's and the client's state machines have in common."""

import logging
from dataclasses import dataclass

from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Ending, Message

log = logging.getLogger(__name__)

# A party counts as lost after this many heartbeats without a word.
SILENT_BEATS = 5
# Training may hold the interpreter, and with it the thread that sends heartbeats.
BUSY_BEATS = 15
MAX_WARNINGS = 100


@dataclass(frozen=True)
class Connected:
    """The broker has confirmed the subscriptions, at first or after a break."""


@dataclass(frozen=True)
class Disconnected:
    pass


@dataclass(frozen=True)
class Tick:
    """The machine's `deadline` has come."""


@dataclass(frozen=True)
class Wake:
    """Something outside the protocol has changed that the coordinator's plan may be waiting for."""


@dataclass(frozen=True)
class Received:
    topic: str
    payload: bytes
    # What has come through memory has no payload.
    message: Message | None = None


@dataclass(frozen=True)
class Quit:
    """The user wants this party to stop, or it has met `error`.

    With `finish`, a client first delivers the update that it has handed in.
    """

    error: Error | None = None
    finish: bool = False


@dataclass(frozen=True)
class Publish:
    topic: str
    # Bytes once it is sealed.
    message: Message | bytes
    retain: bool = False
    # QoS 0 is for what must not wait for the broker's acknowledgements, or be overtaken by chunks.
    qos: int = 1
    # Whether every byte counts, so that the message need not stay readable.
    short: bool = False


@dataclass(frozen=True)
class Subscribe:
    """Begin to hear a topic, or with `wanted` false, stop."""

    topic: str
    wanted: bool = True


@dataclass(frozen=True)
class End:
    """A machine's last effect."""

    status: Ending
    error: Error | None = None


class Warnings:
    """Logs each warning once, and only the first `MAX_WARNINGS`, since a stranger can cause them."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def give(self, text: str, detail: object = None) -> None:
        """A warning that differs from an earlier one only in its `detail` is a repeat."""
        if text not in self._given and len(self._given) < MAX_WARNINGS:
            self._given.add(text)
            log.warning("%s", f"{text}: {detail}" if detail else text)


class Reader:
    """Parses what arrives. A malformed message is dropped, with one warning for its topic."""

    def __init__(self) -> None:
        self._warnings = Warnings()

    def read(self, event: Received) -> Message | None:
        if event.message:
            return event.message
        try:
            # An empty payload is how anyone clears a retained message.
            return wire.parse(event.payload) if event.payload else None
        except InputError as error:
            self._warnings.give(f"ignored a malformed message on {event.topic!r:.200}", error)
            return None
