"""Masks, made block by block from their seeds, so that none is ever whole in memory."""

from collections.abc import Callable, Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from sdflmq_pso.tensors.weights import Array

# The values of a block. Both ends must agree on it.
BLOCK = 2**14
_ZEROS = memoryview(bytes(8 * BLOCK))

# A seed, and whether its mask is added or else subtracted.
Mask = tuple[bytes, bool]


def stream(seed: bytes, block: int) -> Callable[[int], Array]:
    """Gives the next so many 64-bit words, at most `BLOCK`, of ChaCha20 with the block's number as nonce."""
    cipher = Cipher(algorithms.ChaCha20(seed, bytes(8) + block.to_bytes(8, "little")), None).encryptor()
    return lambda count: np.frombuffer(cipher.update(_ZEROS[: 8 * count]), "<u8")


def apply_masks(values: Array, block: int, masks: Iterable[Mask]) -> None:
    for seed, added in masks:
        (np.add if added else np.subtract)(values, stream(seed, block)(len(values)), out=values)
