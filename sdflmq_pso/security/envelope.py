"""A sealed message from outside: a cover that anyone may read, and a box. docs/sealing.md has the format."""

import binascii
import re
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Chunk, Message, Notice, Presence, Probe, Role, Status, Stop

# The cover of every kind of message that is not listed below.
BLANK = b'{"kind":"sealed"}'
# What `status` and a site's broker go by. A field that is not listed is never shown, also a new one.
_PUBLIC: dict[type, set[str]] = {
    kind: {"kind", *fields.split()}
    for kind, fields in {
        Status: "state incarnation run epoch beat heartbeat round members features "
        "started uptime round_began site_bytes",
        Presence: "state incarnation aggregates role phase parent working waiting features",
        Role: "to id phase model parent slot children codec chunk_bytes streaming credit alone",
        Notice: "incarnation id about bytes",
        Probe: "incarnation",
        Stop: "run",
    }.items()
}
_FIELD = b',"sealed":"'
_HEADER = struct.Struct(">B8sIQ")
_CARD = struct.Struct(">32s32s32sB")
NOBODY = bytes(32)
SIGNATURE_BYTES = 64
# The most that sealing adds to a chunk, before base64.
_OVERHEAD = 160
_VALUE = re.compile(rb'(?<=[:,\[])(?:-?\d[\d.eE+-]*|null|true|false|"NaN"|"-?Infinity")')
# No number is written longer than this.
_VALUE_BYTES, _STEP = 24, 64


class Form(IntEnum):
    # From one party to another: a message, or a note between their sealing layers.
    PAIR = 1
    NOTE = 2
    # From the coordinator to all, and signed.
    GROUP = 3
    # With the sender's card, for one that may not know the sender yet.
    SIGNED = 4


class Header(NamedTuple):
    """`generation` rises with each revocation. `number` is the nonce, and is accepted once."""

    form: int
    channel: bytes = bytes(8)
    generation: int = 0
    number: int = 0

    def dump(self) -> bytes:
        return _HEADER.pack(*self)


class Card(NamedTuple):
    """The sender's key for this session, the one of the party that is meant, and its certified identity."""

    key: bytes
    to: bytes
    identity: bytes
    certificate: bytes

    def dump(self) -> bytes:
        return _CARD.pack(self.key, self.to, self.identity, len(self.certificate)) + self.certificate


@dataclass(frozen=True)
class Envelope:
    """Nothing in it is checked yet."""

    topic: str
    cover: bytes
    header: Header
    card: Card | None
    secret: bytes | memoryview
    signature: bytes = b""

    @property
    def context(self) -> bytes:
        """All that is not secret. It is the associated data, so a box opens on its own topic only."""
        topic, card = self.topic.encode(), self.card.dump() if self.card else b""
        return (
            struct.pack(">II", len(topic), len(self.cover)) + topic + self.cover + self.header.dump() + card
        )

    def dump(self, *, text: bool = True) -> bytes:
        box = (self.header.dump(), self.card.dump() if self.card else b"", self.secret, self.signature)
        if not text:
            return b"".join((BLANK, b"\0", *box))
        return b"".join((self.cover[:-1], _FIELD, binascii.b2a_base64(b"".join(box), newline=False), b'"}'))

    @classmethod
    def parse(cls, topic: str, payload: bytes) -> Self | None:
        """None if the message is not sealed."""
        if len(payload) > wire.MAX_MESSAGE_BYTES:
            raise InputError(f"it is over the limit of {wire.MAX_MESSAGE_BYTES:,} bytes")
        try:
            if not (found := _split(payload)):
                return None
            cover, box = found
            header, start, card = Header(*_HEADER.unpack_from(box)), _HEADER.size, None
            if Form(header.form) is Form.SIGNED:
                key, to, identity, size = _CARD.unpack_from(box, start)
                start += _CARD.size + size
                card = Card(key, to, identity, bytes(box[start - size : start]))
        except (ValueError, struct.error):
            raise InputError("its seal is malformed") from None
        end = len(box) - SIGNATURE_BYTES * (header.form in (Form.GROUP, Form.SIGNED))
        if end < start:
            raise InputError("its seal is cut short")
        return cls(topic, cover, header, card, box[start:end], bytes(box[end:]))


def _split(payload: bytes) -> tuple[bytes, memoryview] | None:
    if payload.startswith(BLANK + b"\0"):
        return BLANK, memoryview(payload)[len(BLANK) + 1 :]
    if not payload.endswith(b'"}'):
        return None
    at = payload.rfind(b",")
    if not payload.startswith(_FIELD, at) or payload.find(b"\0", 0, at) >= 0:
        return None
    box = binascii.a2b_base64(memoryview(payload)[at + len(_FIELD) : -2], strict_mode=True)
    return payload[:at] + b"}", memoryview(box)


def divide(message: Message, room: int) -> tuple[bytes, bytes]:
    """The cover, and what is to be encrypted: the whole message, or nothing if the cover says it all.

    Padding takes the two to `room` bytes at most.
    """
    if isinstance(message, Chunk):
        return BLANK, wire.dump(message)
    if not (public := _PUBLIC.get(type(message))):
        return BLANK, _padded(wire.dump(message), room)
    cover = message.model_dump_json(by_alias=True, include=public).encode()
    fields = type(message).model_fields
    if all(getattr(message, name) == fields[name].default for name in fields.keys() - public):
        return cover, b""
    return cover, _padded(wire.dump(message), room - len(cover))


def _padded(document: bytes, room: int) -> bytes:
    """Every number counts as the longest, so that the size tells nothing of them, as far as `room` allows."""
    if len(document) >= room:
        return document
    rest, numbers = _VALUE.subn(b"", document)
    size = len(rest) + numbers * _VALUE_BYTES
    return document.ljust(min(size + -size % _STEP, room))


def room_within(limit: int, *, text: bool) -> int:
    """The largest chunk that is at most `limit` bytes when it is sealed."""
    return (limit * 3 // 4 if text else limit) - _OVERHEAD
