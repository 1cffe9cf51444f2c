"""Arrays as short JSON strings that come back bit for bit."""

import base64
import zlib

import numpy as np

from sdflmq_pso.swarm.swarm import Floats


def coarse(array: Floats) -> Floats:
    """`array` at the precision that `pack` keeps. Beliefs are held so, or a restored run would diverge."""
    return array.astype(np.float32).astype(float)


def pack(array: Floats) -> str:
    return base64.b64encode(zlib.compress(array.astype("<f4").tobytes(), 1)).decode()


def unpack(text: str, *shape: int) -> Floats:
    try:
        raw = zlib.decompress(base64.b64decode(text))
    except zlib.error as error:
        raise ValueError(f"an array is damaged ({error})") from error
    return np.frombuffer(raw, "<f4").astype(float).reshape(shape)
