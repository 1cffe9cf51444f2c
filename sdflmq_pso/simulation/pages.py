"""Large arrays in a file that each client maps for itself: memory is shared until a client writes to it."""

import mmap
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

Extent = tuple[int, int]

_ALIGNMENT, _LENGTH_BYTES = 64, 8
# Bits of an entry in Linux's page map. The only higher one says that the page is in memory.
_SWAPPED, _OF_FILE = np.uint64(1 << 62), np.uint64(1 << 61)
# Clients keep their pages for as long as all of them have mapped no more than this.
_SPARE_BYTES = 2**24


class PageWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # By address and size. The memory is kept alive, so that no other can get its address.
        self._written: dict[tuple[int, int], tuple[Extent, memoryview]] = {}

    def add(self, content: memoryview) -> Extent:
        key = _address(content), content.nbytes
        if key not in self._written:
            start = self._file.seek(-(-self._file.tell() // _ALIGNMENT) * _ALIGNMENT)
            self._written[key] = (start, start + self._file.write(content)), content
        return self._written[key][0]

    def finish(self, last: bytes) -> None:
        self._file.write(last + len(last).to_bytes(_LENGTH_BYTES))


class Pages:
    """One private view of such a file."""

    def __init__(self, path: Path) -> None:
        self._path, self._written = path, False

    def __getitem__(self, extent: Extent) -> memoryview:
        return memoryview(self._map)[extent[0] : extent[1]]

    def last(self) -> bytes:
        return self._map[-_LENGTH_BYTES - int.from_bytes(self._map[-_LENGTH_BYTES:]) : -_LENGTH_BYTES]

    def shed(self) -> None:
        """Unmap what the client has read, unless it has written too. It comes back when it is read again.

        Otherwise each client would keep page tables for the data, and the data would count as resident
        once for each.
        """
        with suppress(OSError):  # Only Linux tells.
            if "_map" in vars(self) and not self._written and _file_bytes() > _usual_bytes() + _SPARE_BYTES:
                with Path("/proc/self/pagemap").open("rb") as file:
                    file.seek(_address(self._map) // mmap.PAGESIZE * 8)
                    entries = np.frombuffer(file.read(-(-len(self._map) // mmap.PAGESIZE) * 8), np.uint64)
                mapped = entries[entries >= _SWAPPED]
                self._written = not (mapped & _OF_FILE).all()
                if len(mapped) and not self._written:
                    self._map.madvise(mmap.MADV_DONTNEED)

    @cached_property
    def _map(self) -> mmap.mmap:
        with self._path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _file_bytes() -> int:
    """How much of this process's resident memory is of files."""
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * mmap.PAGESIZE


_usual_bytes = cache(_file_bytes)


def _address(content: memoryview | mmap.mmap) -> int:
    return int(np.frombuffer(content, np.uint8).ctypes.data)
