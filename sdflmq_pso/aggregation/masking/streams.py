"""Masks, made block by block from their seeds, so that none is ever whole in memory."""

from collections.abc import Callable, Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms

from sdflmq_pso.tensors.weights import Array

# The values of a block. Both ends must agree on it.
BLOCK = 2**15
_ZEROS = memoryview(bytes(8 * BLOCK))

# A seed, and whether its mask is added or else subtracted.
Mask = tuple[bytes, bool]


def stream(seed: bytes, block: int) -> Callable[[int], Array]:
    """Gives the next so many 64-bit words, at most `BLOCK`, of ChaCha20 with the block's number as nonce."""
    cipher = _cipher(seed, block)
    return lambda count: np.frombuffer(cipher.update(_ZEROS[: 8 * count]), "<u8")


def apply_masks(values: Array, block: int, masks: Iterable[Mask]) -> None:
    """A mask is the same stream, read as words of the size of `values`."""
    zeros, word = _ZEROS[: values.nbytes], values.dtype.newbyteorder("<")
    for seed, added in masks:
        mask = np.frombuffer(_cipher(seed, block).update(zeros), word)
        (np.add if added else np.subtract)(values, mask, out=values)


def _cipher(seed: bytes, block: int) -> CipherContext:
    return Cipher(algorithms.ChaCha20(seed, bytes(8) + block.to_bytes(8, "little")), None).encryptor()
