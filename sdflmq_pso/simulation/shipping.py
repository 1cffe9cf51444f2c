"""Takes a client function to another process of the same user. It never goes through the broker."""

import io
import marshal
import mmap
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any, Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.simulation.launcher import ClientFunction, Site

# An array of this size is most likely data, of which each client reads only its part.
_LARGE = 2**16
_ALIGNMENT = 64


class Shipped:
    """A function that any executor can pickle. Each copy is unpickled only when it is called."""

    def __init__(self, function: ClientFunction) -> None:
        self._function = function

    def __call__(self, site: Site) -> object:
        return self._function(site)

    @cached_property
    def _pickled(self) -> bytes:
        return _dump(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pickled, (self._pickled,)


class _Pickled:
    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __call__(self, site: Site) -> object:
        return pickle.loads(self._pickled)(site)


class Stored:
    """A function in a file. Each call gets its own copy, but large arrays share memory until written to."""

    def __init__(self, path: Path, extents: list[tuple[int, int]]) -> None:
        self.path, self._extents = path, extents

    @classmethod
    def write(cls, function: ClientFunction, path: Path) -> Self:
        large: list[memoryview] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LARGE:
                return True
            large.append(buffer.raw())
            return False

        pickled, extents = _dump(function, in_band), []
        with path.open("wb") as file:
            for content in (memoryview(pickled), *large):
                start = file.seek(-(-file.tell() // _ALIGNMENT) * _ALIGNMENT)
                extents.append((start, start + file.write(content)))
        return cls(path, extents)

    def __call__(self, site: Site) -> object:
        with self.path.open("rb") as file:
            pages = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        pickled, *large = (pages[start:stop] for start, stop in self._extents)
        return pickle.loads(pickled, buffers=large)(site)


def _dump(function: ClientFunction, in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # cloudpickle drops the name of a function's file, without which a traceback says little.
            if isinstance(value, CodeType):
                return marshal.loads, (marshal.dumps(value),)
            # torch pickles a tensor's bytes in band, where every client would get a copy of them.
            torch = sys.modules.get("torch")
            if torch and type(value) is torch.Tensor and not value.requires_grad:
                with suppress(TypeError, RuntimeError):
                    if value.nbytes >= _LARGE:
                        return torch.from_numpy, (value.numpy(),)
            return super().reducer_override(value)

    file = io.BytesIO()
    try:
        with _by_value_unless_importable(
            getattr(getattr(function, "func", function), "__module__", "") or ""
        ):
            Pickler(file, protocol=5, buffer_callback=in_band).dump(function)
    except Exception as error:
        raise InputError(
            f"the client function cannot be sent to another process ({error}): "
            "make what it cannot take along inside the function"
        ) from error
    return file.getvalue()


@contextmanager
def _by_value_unless_importable(name: str) -> Iterator[None]:
    """A module that was loaded straight from its file cannot be imported by another process."""
    import cloudpickle

    module, package = sys.modules.get(name), name.partition(".")[0]
    if not module or name == "__main__" or any(finder.find_spec(package, None) for finder in sys.meta_path):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)
