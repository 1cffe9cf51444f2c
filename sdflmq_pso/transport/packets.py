"""PUBLISH packets to bytes and back (MQTT 5.0, 3.3). paho takes longer over one than a chunk takes to sum."""

import math
from typing import NamedTuple

_PUBLISH = 0x30
# The low bits of its first byte are the flags: DUP, two of QoS, and RETAIN.
_KIND_AND_QOS_2 = 0xF4
# Room for the longest topic, and as much again for properties.
_HEADER_BYTES = 2**17


class Incoming(NamedTuple):
    """`number` is what the broker wants acknowledged, and None at QoS 0."""

    topic: str
    payload: bytes
    retained: bool
    number: int | None
    duplicate: bool = False
    # If so, `payload` is empty.
    too_long: bool = False


def publish_packet(topic: str, payload: bytes, retain: bool, *, v5: bool) -> bytes:
    """At QoS 0, and without properties."""
    name, properties = topic.encode(), b"\0" * v5
    head, length = bytearray([_PUBLISH | retain]), 2 + len(name) + len(properties) + len(payload)
    while length > 0x7F:
        head.append(0x80 | length & 0x7F)
        length >>= 7
    head.append(length)
    return b"".join((head, len(name).to_bytes(2, "big"), name, properties, payload))


def puback_packet(number: int) -> bytes:
    return b"\x40\x02" + number.to_bytes(2, "big")


class Splitter:
    """Cuts a stream into packets. It raises `ValueError` at one that is malformed.

    A payload of over `max_payload` bytes is thrown away, and its rest is never kept in memory.
    """

    def __init__(self, *, v5: bool, max_payload: float = math.inf) -> None:
        self._v5, self._max_payload = v5, max_payload
        self._to_skip = 0
        self._rest: list[memoryview] = []
        # The bytes that the packet in `_rest` still lacks, or 1 while its length is not known.
        self._lacking = 0

    def feed(self, data: bytes) -> list[Incoming | bytes]:
        """The packets that are now whole. All but a PUBLISH at QoS 0 or 1 come as they are."""
        packets: list[Incoming | bytes] = []
        start = 0
        while True:
            skipped = min(self._to_skip, len(data) - start)
            start, self._to_skip = start + skipped, self._to_skip - skipped
            if start == len(data):
                return packets
            if not self._rest:
                return packets + self._split(data, start)
            # Only the packet that was begun is joined, since the others can be read where they are.
            piece = memoryview(data)[start : start + self._lacking]
            self._rest.append(piece)
            start, self._lacking = start + len(piece), self._lacking - len(piece)
            if not self._lacking:
                packets += self._split(b"".join(self._rest), 0)

    def _split(self, data: bytes, start: int) -> list[Incoming | bytes]:
        packets: list[Incoming | bytes] = []
        self._lacking = 1
        while size := _read_length(data, start + 1, len(data)):
            body, end = size
            publish = data[start] & _KIND_AND_QOS_2 == _PUBLISH
            needed = int(min(end, body + _HEADER_BYTES + self._max_payload + 1)) if publish else end
            if needed > len(data):
                self._lacking = needed - len(data)
                break
            packets.append(
                self._read_publish(data, data[start], body, needed) if publish else data[start:end]
            )
            start, self._to_skip = end, max(0, end - len(data))
        self._rest = [memoryview(data)[start:]] if start < len(data) else []
        return packets

    def _read_publish(self, data: bytes, flags: int, start: int, end: int) -> Incoming:
        after_topic = start + 2 + int.from_bytes(data[start : start + 2], "big")
        payload = after_topic + (2 if flags & 2 else 0)
        number = int.from_bytes(data[after_topic:payload], "big") if flags & 2 else None
        if self._v5:
            _, payload = _read_length(data, payload, end) or (0, end + 1)
        if payload > end:
            raise ValueError("a PUBLISH is shorter than its header")
        topic, too_long = data[start + 2 : after_topic].decode(), end - payload > self._max_payload
        kept = b"" if too_long else data[payload:end]
        return Incoming(topic, kept, bool(flags & 1), number, bool(flags & 8), too_long)


def _read_length(data: bytes, start: int, end: int) -> tuple[int, int] | None:
    """Where the field that has its length at `start` begins and ends. None if the length runs past `end`."""
    length = 0
    for place in range(4):
        if start + place >= end:
            return None
        byte = data[start + place]
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return start + place + 1, start + place + 1 + length
    raise ValueError("a length has more than four bytes")
