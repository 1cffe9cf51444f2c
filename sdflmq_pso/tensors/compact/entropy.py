"""The frame of a payload: a checksum, a length, and a raw deflate stream, whose Huffman codes zlib makes.

Values of one kind share a lane, so that each code fits its values.
"""

import struct
import zlib
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import xxhash

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.weights import Array


class Lane(IntEnum):
    FIELDS = 0
    FACTORS = 1
    LEVELS = 2
    GAPS = 3
    EXACT = 4


_FRAME, _SIZES = struct.Struct("<QQ"), struct.Struct(f"<{len(Lane)}Q")
# Fewer bytes than this do not pay for a code of their own.
_OWN_CODE = 512
_LONGEST_GAP = 255
# Levels and strategies: as it is, with Huffman codes, and with runs too. In noise, a search for other repeats
# finds only those that cost more than they save.
_CODINGS, _SAMPLE = ((0, zlib.Z_DEFAULT_STRATEGY), (1, zlib.Z_HUFFMAN_ONLY), (1, zlib.Z_RLE)), 2**14


class Writer:
    def __init__(self) -> None:
        self._lanes: dict[Lane, list[bytes]] = {lane: [] for lane in Lane}

    def fields(self, form: str, *values: Any) -> None:
        self._lanes[Lane.FIELDS].append(struct.pack("<" + form, *values))

    def planes(self, lane: Lane, values: Array) -> None:
        """Unsigned integers: the lowest byte of each, then the next byte of each, and so on."""
        octets = values.astype(f"<u{values.itemsize}").view(np.uint8).reshape(-1, values.itemsize)
        self._lanes[lane] += [plane.tobytes() for plane in octets.T]

    def integers(self, lane: Lane, values: Array) -> None:
        """Of 16 bits at most. If most are 0, only the others are listed, each with the gap before it."""
        values = values.reshape(-1)
        if 3 * np.count_nonzero(values) < len(values):
            gaps, values = _without_zeros(values)
            self.planes(Lane.GAPS, gaps)
        # Signs alternate, so that small values of either sign have a high byte of 0.
        folded = ((values << 1) ^ (values >> 15)).view(np.uint16)
        width = 1 if folded.max(initial=0) < 256 else 2
        self.fields("QB", len(values), width)
        self.planes(lane, folded.astype(f"u{width}"))

    def payload(self) -> bytes:
        lanes = [list(parts) for parts in self._lanes.values()]
        lanes[0].insert(0, _SIZES.pack(*(sum(map(len, parts)) for parts in lanes)))
        blocks = [block for parts in lanes for block in _blocks(parts)]
        stream = b"".join(_deflate(block, last=n == len(blocks)) for n, block in enumerate(blocks, 1))
        return _FRAME.pack(xxhash.xxh3_64_intdigest(stream), len(stream)) + stream


def _without_zeros(values: Array) -> tuple[Array, Array]:
    """A gap that is too long for a byte is broken by listing a 0."""
    places = np.flatnonzero(values != 0)
    breaks, rest = np.divmod(np.diff(places, prepend=-1) - 1, _LONGEST_GAP + 1)
    at = np.arange(len(places)) + np.cumsum(breaks)
    count = len(places) + int(breaks.sum())
    gaps, listed = np.full(count, _LONGEST_GAP, np.uint8), np.zeros(count, np.int16)
    gaps[at], listed[at] = rest, values[places]
    return gaps, listed


def _blocks(parts: list[bytes]) -> list[bytes]:
    blocks: list[bytes] = []
    for part in parts:
        if blocks and min(len(blocks[-1]), len(part)) < _OWN_CODE:
            blocks[-1] += part
        else:
            blocks.append(part)
    return blocks


def _deflate(block: bytes, *, last: bool) -> bytes:
    """With the coding that suits the block's start best."""

    def coded(content: bytes, coding: tuple[int, int]) -> bytes:
        coder = zlib.compressobj(coding[0], wbits=-15, strategy=coding[1])
        return coder.compress(content) + coder.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)

    return coded(block, min(_CODINGS, key=lambda coding: len(coded(block[:_SAMPLE], coding))))


def framed_length(start: bytes | memoryview) -> int | None:
    """The length of the payload that begins so, if that much of it is there."""
    length = _FRAME.size + _FRAME.unpack_from(start)[1] if len(start) >= _FRAME.size else None
    return length if length and length <= len(start) else None


class Reader:
    """Raises `InputError` before it unpacks a payload that is damaged, or that holds over `limit` bytes."""

    def __init__(self, payload: bytes | memoryview, limit: int) -> None:
        stream = payload[_FRAME.size :]
        if payload[: _FRAME.size] != _FRAME.pack(xxhash.xxh3_64_intdigest(stream), len(stream)):
            raise InputError("its compact payload is damaged")
        inflater = zlib.decompressobj(wbits=-15)
        try:
            sizes = _SIZES.unpack(inflater.decompress(stream, _SIZES.size))
            if sum(sizes) > limit:
                raise InputError(f"its compact payload would unpack to over {limit:,} bytes")
            content = memoryview(inflater.decompress(inflater.unconsumed_tail, sum(sizes) + 1))
        except (zlib.error, struct.error):
            raise malformed() from None
        if len(content) != sum(sizes) or not inflater.eof or inflater.unused_data:
            raise malformed()
        self._lanes = [content[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]

    def fields(self, form: str) -> tuple[Any, ...]:
        return struct.unpack("<" + form, self._take(Lane.FIELDS, struct.calcsize("<" + form)))

    def planes(self, lane: Lane, count: int, width: int) -> Array:
        octets = np.frombuffer(self._take(lane, count * width), np.uint8).reshape(width, count)
        return np.ascontiguousarray(octets.T).reshape(-1).view(f"<u{width}")

    def integers(self, lane: Lane, size: int) -> Array:
        count, width = self.fields("QB")
        if count > size or width not in (1, 2):
            raise malformed()
        folded = self.planes(lane, count, width).astype(np.uint16)
        listed: Array = ((folded >> 1) ^ -(folded & 1)).view(np.int16)
        if count == size:
            return listed
        places = np.cumsum(self.planes(Lane.GAPS, count, 1), dtype=np.int64) + np.arange(count)
        if count and places[-1] >= size:
            raise malformed()
        values = np.zeros(size, np.int16)
        values[places] = listed
        return values

    def finish(self) -> None:
        if any(self._lanes):
            raise malformed()

    def _take(self, lane: Lane, size: int) -> memoryview:
        rest = self._lanes[lane]
        if size > len(rest):
            raise malformed()
        self._lanes[lane] = rest[size:]
        return rest[:size]


def malformed() -> InputError:
    return InputError("its compact payload does not describe this model")
