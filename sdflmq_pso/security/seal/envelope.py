"""A sealed message: a cleartext part, and a box. docs/reference/sealing.md describes it."""

import re
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import pybase64

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Message, Presence, Probe, Role, Status, Stop, UpdateReady
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit

# The cleartext of every kind of message that is not listed below.
BLANK = b'{"kind":"sealed"}'
# The fields that `status` and a site's broker need. Any other field, a new one too, is encrypted.
_PUBLIC: dict[type, set[str]] = {
    kind: {"kind", *fields.split()}
    for kind, fields in {
        Status: "protocol state session run epoch beat heartbeat round members "
        "started uptime round_began site_bytes standby",
        Presence: "protocol state session nonce aggregates role phase parent working waiting features "
        "held live",
        Role: "to id phase model parent slot children codec chunk_bytes credit subscribe committed",
        UpdateReady: "session id about bytes",
        Probe: "session",
        Stop: "run",
    }.items()
}
_FIELD = b',"sealed":"'
_HEADER = struct.Struct(">B8sIQ")
_SIGNER = struct.Struct(">32s32s32sB")
NOBODY = bytes(32)
SIGNATURE_BYTES = 64
# The most that sealing adds to a chunk, before base64.
_OVERHEAD = 160
_VALUE = re.compile(rb'(?<=[:,\[])(?:-?\d[\d.eE+-]*|null|true|false|"NaN"|"-?Infinity")')
# No number is written longer than this.
_VALUE_BYTES, _STEP = 24, 64


class SealType(IntEnum):
    # From one party to another.
    DIRECT = 1
    # A `KeyMessage`, which only the sealing layers read.
    KEYS = 2
    # From the coordinator to all, and signed.
    GROUP = 3
    # With a `Signer`, for a receiver that may not know the sender yet.
    SIGNED = 4


class Header(NamedTuple):
    """`generation` rises with each revocation. `number` is the nonce, and is accepted once."""

    type: int
    channel: bytes = bytes(8)
    generation: int = 0
    number: int = 0

    def dump(self) -> bytes:
        return _HEADER.pack(*self)


class Signer(NamedTuple):
    """The sender's ephemeral `key`, that of the process it is speaking `to`, and its certified identity."""

    key: bytes
    to: bytes
    identity: bytes
    certificate: bytes

    def dump(self) -> bytes:
        return _SIGNER.pack(self.key, self.to, self.identity, len(self.certificate)) + self.certificate


@dataclass(frozen=True)
class Envelope:
    """Parsing checks no signature and no tag, so nothing in it can be trusted yet."""

    topic: str
    cleartext: bytes
    header: Header
    signer: Signer | None
    secret: bytes | memoryview
    signature: bytes = b""

    @property
    def context(self) -> bytes:
        """All that is not secret. It is the associated data, so a box opens on its own topic only."""
        topic, signer = self.topic.encode(), self.signer.dump() if self.signer else b""
        return (
            struct.pack(">II", len(topic), len(self.cleartext))
            + topic
            + self.cleartext
            + self.header.dump()
            + signer
        )

    def dump(self, *, text: bool = True) -> bytes:
        box = (self.header.dump(), self.signer.dump() if self.signer else b"", self.secret, self.signature)
        if not text:
            return b"".join((BLANK, b"\0", *box))
        return b"".join((self.cleartext[:-1], _FIELD, pybase64.b64encode(b"".join(box)), b'"}'))

    @classmethod
    def parse(cls, topic: str, payload: bytes) -> Self | None:
        """None if the message is not sealed."""
        if len(payload) > wire.MAX_MESSAGE_BYTES:
            raise InputError(f"it is over the limit of {wire.MAX_MESSAGE_BYTES:,} bytes")
        try:
            if not (found := _split_payload(payload)):
                return None
            cleartext, box = found
            header, start, signer = Header(*_HEADER.unpack_from(box)), _HEADER.size, None
            if SealType(header.type) is SealType.SIGNED:
                key, to, identity, size = _SIGNER.unpack_from(box, start)
                start += _SIGNER.size + size
                signer = Signer(key, to, identity, bytes(box[start - size : start]))
        except (ValueError, struct.error):
            raise InputError("its seal is malformed") from None
        end = len(box) - SIGNATURE_BYTES * (header.type in (SealType.GROUP, SealType.SIGNED))
        if end < start:
            raise InputError("its seal is cut short")
        return cls(topic, cleartext, header, signer, box[start:end], bytes(box[end:]))


def _split_payload(payload: bytes) -> tuple[bytes, memoryview] | None:
    if payload.startswith(BLANK + b"\0"):
        return BLANK, memoryview(payload)[len(BLANK) + 1 :]
    if not payload.endswith(b'"}'):
        return None
    at = payload.rfind(b",")
    if not payload.startswith(_FIELD, at) or payload.find(b"\0", 0, at) >= 0:
        return None
    box = pybase64.b64decode(memoryview(payload)[at + len(_FIELD) : -2], validate=True)
    return payload[:at] + b"}", memoryview(box)


def split_message(message: Message, room: int) -> tuple[bytes, bytes]:
    """The cleartext, and what is to be encrypted.

    That is the whole message, or nothing if it has only public fields. Padding takes the two to `room` bytes
    at most.
    """
    # A credit's numbers only count chunks, which anyone can do.
    if isinstance(message, Chunk | Credit):
        return BLANK, wire.dump(message)
    if not (public := _PUBLIC.get(type(message))):
        return BLANK, _padded(wire.dump(message), room)
    cleartext = message.model_dump_json(include=public).encode()
    fields = type(message).model_fields
    if all(getattr(message, name) == fields[name].default for name in fields.keys() - public):
        return cleartext, b""
    return cleartext, _padded(wire.dump(message), room - len(cleartext))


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
