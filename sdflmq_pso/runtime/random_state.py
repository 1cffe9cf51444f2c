"""One client's share in the global generators of `random`, NumPy and torch's CPU."""

import random
import secrets
import sys
import threading
from array import array
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

_thread = threading.local()


class RandomState:
    """Made on the client's own thread."""

    def __init__(self, seed: int | None) -> None:
        self._seed = secrets.randbits(32) if seed is None else seed
        self._python: tuple[int, array[int], float | None] | None = None
        self._numpy: Any = None
        self._torch: Any = None
        _thread.state = self
        if "torch" not in sys.modules and _SeedsTorch not in sys.meta_path:
            sys.meta_path.insert(0, _SeedsTorch)

    def save(self) -> None:
        version, words, gauss = random.getstate()
        # As Python's numbers, the words would take ten times the memory.
        self._python, self._numpy = (version, array("I", words), gauss), np.random.get_state(legacy=False)
        if generator := _torch_generator():
            self._torch = generator.get_state()

    def restore(self) -> None:
        if self._python:
            random.setstate((self._python[0], tuple(self._python[1]), self._python[2]))
            np.random.set_state(self._numpy)
        else:
            random.seed(self._seed)
            np.random.seed(self._seed)
        self.restore_torch()

    def restore_torch(self) -> None:
        if generator := _torch_generator():
            generator.manual_seed(self._seed) if self._torch is None else generator.set_state(self._torch)


def _torch_generator() -> Any:
    """None also while a client is in the middle of importing torch."""
    return vars(torch).get("default_generator") if (torch := sys.modules.get("torch")) else None


class _SeedsTorch:
    """An import hook, for the client that is the first to import torch. It would draw from chance."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: ModuleType | None = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch" and hasattr(_thread, "state") else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                _thread.state.restore_torch()

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
