"""`pending/`: what a resume needs beside the checkpoint."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson
import xxhash

from sdflmq_pso.store import files
from sdflmq_pso.store.records import Attachment
from sdflmq_pso.store.tensor_files import UNREADABLE, model_hash, pack, read_tensors
from sdflmq_pso.tensors.weights import Array

log = logging.getLogger(__name__)

FOLDER = "pending"


@dataclass(frozen=True)
class Pending(Attachment):
    """Replaces the file stored under the same `key`. Without `arrays`, it only removes that file."""

    ends_round = False

    key: str
    arrays: dict[str, Array] | None = None
    about: dict[str, Any] = field(default_factory=dict)

    def store(self, folder: Path) -> None:
        # A key may hold a client's name, which need not be a file name.
        path = folder / FOLDER / f"{xxhash.xxh3_128_hexdigest(self.key.encode())}.safetensors"
        if self.arrays is None:
            path.unlink(missing_ok=True)
            return
        path.parent.mkdir(0o700, exist_ok=True)
        about = orjson.dumps({"key": self.key, "hash": model_hash(self.arrays), "about": self.about})
        files.replace_file(path, pack(self.arrays, pending=about.decode()))
        files.sync_folder(path.parent)


def read_pending(folder: Path) -> list[Pending]:
    found = []
    for path in sorted((folder / FOLDER).glob("*.safetensors")):
        try:
            arrays, metadata = read_tensors(path)
            stored = orjson.loads(metadata["pending"])
            if stored["hash"] != model_hash(arrays):
                raise ValueError("its tensors are not the ones that were stored")
            found.append(Pending(stored["key"], arrays, stored["about"]))
        except UNREADABLE as error:
            log.warning("going on without %s, which is damaged: %.200s", path, error)
    return found
