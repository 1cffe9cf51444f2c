"""Labelled images: MNIST-format files, read a shard at a time, or generated ones."""

import gzip
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import Shard
from sdflmq_pso.tasks.learners.examples import Array, generator
from sdflmq_pso.tasks.sources import listing, reading

SIDE, CLASSES = 28, 10  # of generated images
_BLOCK = 1 << 18  # bytes of a file that are in memory at one time
_PARTS = {"train": "train", "test": "t10k|test"}


def find(folder: Path, part: str, kind: str) -> Path:
    """The file of `part` (train or test) that holds `kind` (images or labels), under any usual spelling."""
    for path in listing(folder):
        if re.search(rf"({_PARTS[part]})[-_.]{kind}[-_.]idx\d[-_.]ubyte(\.gz)?$", path.name.lower()):
            return path
    usual = f"{_PARTS[part].split('|')[0]}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
    raise InputError(f"{folder} has no {usual} or {usual}.gz: mlp reads the four MNIST-format files")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BufferedIOBase, int, int]]:
    """The stream after its header, the number of items and the bytes of each."""
    with reading(path), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:3] != b"\0\0\x08" or not 1 <= magic[3] <= 4:
            raise InputError(f"{path} is not an MNIST-format file of bytes")
        count, *sides = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]).ljust(4 * magic[3], b"\0"))
        if not (count and 0 < math.prod(sides) <= _BLOCK):
            raise InputError(f"{path} must hold items of 1 to {_BLOCK} bytes, but says {[count, *sides]}")
        yield stream, count, math.prod(sides)


def size(path: Path) -> tuple[int, int]:
    with _opened(path) as (_, count, width):
        return count, width


def blocks(path: Path) -> Iterator[tuple[int, Array]]:
    with _opened(path) as (stream, count, width):
        for start in range(0, count, _BLOCK // width):
            wanted = min(_BLOCK // width, count - start) * width
            block = stream.read(wanted)
            if len(block) < wanted:
                raise InputError(f"{path} is cut short: it should hold {count} items")
            yield start, np.frombuffer(block, np.uint8).reshape(-1, width)


def read_all(path: Path) -> Array:
    return np.concatenate([block for _, block in blocks(path)])


def read_rows(path: Path, rows: Array) -> Array:
    """The items at the sorted `rows`, with no others kept in memory."""
    items = np.empty((len(rows), size(path)[1]), np.uint8)
    for start, block in blocks(path):
        low, high = np.searchsorted(rows, [start, start + len(block)])
        items[low:high] = block[rows[low:high] - start]
    return items


def read_labels(folder: Path, part: str) -> Array:
    path = find(folder, part, "labels")
    labels, images = read_all(path), size(find(folder, part, "images"))[0]
    if labels.shape != (images, 1):
        raise InputError(f"{path} has {labels.size} labels for {images} images")
    return labels[:, 0]


def shard_rows(labels: Array, shard: Shard, alpha: float | None) -> Array:
    """This shard's rows. Every client works out the same deal, so the shards are disjoint and complete.

    With `alpha`, each class is divided in shares drawn from Dirichlet(alpha) (Hsu et al. 2019).
    """
    if alpha is None:
        return np.sort(np.argsort(labels, kind="stable")[shard.index :: shard.count])
    parts = []
    for label in np.flatnonzero(np.bincount(labels)):
        rows = np.flatnonzero(labels == label)
        shares = generator("shares", int(label)).dirichlet(np.full(shard.count, alpha))
        parts.append(np.split(rows, (shares.cumsum()[:-1] * len(rows)).round().astype(int))[shard.index])
    return np.sort(np.concatenate(parts))


def generate(labels: Array, rng: np.random.Generator) -> Array:
    """Each class is a coarse pattern, blended with another class's and with noise, so some images mislead."""
    coarse = generator("patterns").random((CLASSES, 7, 7), dtype=np.float32) - 0.5
    images = np.empty((len(labels), SIDE * SIDE), np.uint8)
    for start in range(0, len(labels), 64):
        own = labels[start : start + 64]
        blend = 0.9 * rng.random((len(own), 1, 1), dtype=np.float32)
        cells = coarse[own] + blend * coarse[rng.integers(CLASSES, size=len(own))]
        cells += 0.45 * rng.standard_normal(cells.shape, dtype=np.float32)
        pixels = (64 + 100 * cells).clip(0, 255).repeat(SIDE // 7, axis=1).repeat(SIDE // 7, axis=2)
        images[start : start + 64] = pixels.reshape(len(own), -1)
    return images
