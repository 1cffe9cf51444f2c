"""Text as a number, so that the values of a text feature never leave a client.

The hash is MurmurHash3 (x86, 32 bits, seed 0), the one hash of text that an ONNX runtime can compute.
"""

import re
import struct

WORD = 1 << 32


def hashed(text: str) -> int:
    """The case of A to Z is ignored. ONNX cannot lower other letters on every device."""
    data = text.encode(errors="replace").lower()
    whole, state = len(data) // 4, 0
    for at, (block,) in enumerate(struct.iter_unpack("<I", data + bytes(-len(data) % 4))):
        state ^= _rotated(block * 0xCC9E2D51 % WORD, 15) * 0x1B873593 % WORD
        if at < whole:
            state = (_rotated(state, 13) * 5 + 0xE6546B64) % WORD
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor % WORD
    return state


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) % WORD


def alias(name: str) -> str:
    """`hash:` and the hash. An alias, or a name that says nothing such as `error3`, stays as it is."""
    return name.lower() if re.fullmatch(r"(?i)hash:\d+|(error|model)\d", name) else f"hash:{hashed(name)}"


def hash_of(alias: str) -> int:
    return int(alias[5:]) if alias.startswith("hash:") else hashed(alias)
