"""The messages by which the sealing layers pass keys, and whom a topic leads to."""

from typing import Annotated, Self

from pydantic import Field, ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.protocol.fields import Count, Name, Wire
from sdflmq_pso.protocol.topics import COORDINATOR, levels_of

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class KeyMessage(Wire):
    @classmethod
    def parse(cls, payload: bytes) -> Self:
        try:
            return cls.model_validate_json(payload)
        except ValidationError as error:
            raise InputError(f"{explain(error)!r:.200}") from error


class KeyDelivery(KeyMessage):
    """From the coordinator to a client."""

    # The group key of the header's generation.
    key: Key
    # Messages to the group up to this number are older than the delivery, and count as replays.
    floor: Count
    # True if chunks are sent as JSON too.
    text: bool
    # The size that padding may not exceed.
    room: Count
    # Other clients' ephemeral keys.
    peers: dict[Name, Key]


class KeyRequest(KeyMessage):
    """Asks for a `KeyDelivery`. With `peer`, both clients get one, with the other's key."""

    peer: Name | None = None


def recipient(topic: str) -> str | None:
    """None for a topic that many parties hear."""
    _, way, *levels = levels_of(topic)
    if (way, *levels) == ("role", COORDINATOR):
        return None
    if way in ("local", "inbox", "aggregator"):
        return levels[-2]
    if way == "role" or (way == "down" and len(levels) > 2):
        return levels[-1]
    return None if way in ("down", "trainer", COORDINATOR) else COORDINATOR
