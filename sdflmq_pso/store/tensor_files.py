"""Safetensors files. The format has no checksum, so each file gets a hash of its tensors as metadata."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, safe_open

from sdflmq_pso.tensors.weights import Array

# What reading a file that is missing, torn or of another kind can raise.
UNREADABLE = (OSError, SafetensorError, KeyError, ValueError, TypeError, AttributeError)


def model_hash(arrays: Mapping[str, Array]) -> str:
    digest = xxhash.xxh3_128()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name!a} {array.dtype.name} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()


def pack(arrays: Mapping[str, Array], **about: str) -> bytes:
    return safetensors.numpy.save(dict(arrays), about)


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    with safe_open(path, framework="np") as file:
        if any(file.get_slice(name).get_dtype() == "BF16" for name in file.keys()):  # noqa: SIM118
            import ml_dtypes  # noqa: F401  It lets NumPy read bfloat16, and takes half a second.
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        about = file.metadata() or {}
    # Other programs' files have no round, and may mean something else by a hash.
    if {"round", "hash"} <= about.keys() and about["hash"] != model_hash(arrays):
        raise ValueError("its tensors are not the ones that were stored")
    return arrays, about
