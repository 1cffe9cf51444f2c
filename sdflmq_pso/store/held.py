"""Holds each round's model until its callbacks have run, since the run does not wait for them."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from sdflmq_pso.store.tensor_files import pack, read_tensors
from sdflmq_pso.tensors.weights import Array, Weights

# Behind a slow callback, further models wait on disk.
MAX_HELD_BYTES = 64 * 2**20

_shown: ContextVar[tuple[Path, Weights | Path] | None] = ContextVar("shown", default=None)


class HeldModels:
    """Holds nothing unless `wanted`."""

    def __init__(self) -> None:
        self.wanted = False
        self._models: dict[int, Weights | Path] = {}
        self._lock = threading.Lock()
        self._spill: tempfile.TemporaryDirectory[str] | None = None

    def hold(self, round: int, model: Weights) -> None:
        if not self.wanted:
            return
        with self._lock:
            waiting = [own for own in self._models.values() if isinstance(own, Weights)]
            # The latest is in memory anyway, so holding one model costs nothing.
            if sum(pool.nbytes for own in waiting[1:] for pool in own.pools.values()) < MAX_HELD_BYTES:
                self._models[round] = model
                return
            self._spill = self._spill or tempfile.TemporaryDirectory(prefix="sdflmq-")
            path = self._models[round] = Path(self._spill.name, str(round))
            path.write_bytes(pack(model.arrays()))

    @contextmanager
    def showing(self, folder: Path, round: int) -> Iterator[None]:
        """Within this, on this thread, `shown_model(folder)` gives that round's model. Then it is freed."""
        model = self._models.get(round)
        token = _shown.set((folder.resolve(), model) if model else None)
        try:
            yield
        finally:
            _shown.reset(token)
            with self._lock:
                self._models.pop(round, None)
            if isinstance(model, Path):
                model.unlink()

    def close(self) -> None:
        with self._lock:
            self._models.clear()
            if self._spill:
                self._spill.cleanup()


def shown_model(folder: Path) -> dict[str, Array] | None:
    shown, model = _shown.get() or (None, None)
    if not model or shown != folder.resolve():
        return None
    if isinstance(model, Path):
        return read_tensors(model)[0]
    return {name: array.copy() for name, array in model.arrays().items()}
