"""Takes a client function to another process of the same user. It never goes through the broker.

The classes and functions of the script that it refers to go with it. They are put into the other process's
`__main__`, since that is where `pickle` and `torch.save` look for them.
"""

import io
import marshal
import mmap
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.runtime import turns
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
        return partial, (_call, self._pickled)


class Stored:
    """A function in a file. Each call gets its own copy, but large arrays share memory until written to."""

    def __init__(self, path: Path) -> None:
        self.path = path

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
        path.with_suffix(".extents").write_bytes(pickle.dumps(extents))
        return cls(path)

    def load(self) -> tuple[ClientFunction, dict[str, object]]:
        with self.path.open("rb") as file:
            pages = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        extents = pickle.loads(self.path.with_suffix(".extents").read_bytes())
        pickled, *large = (pages[start:stop] for start, stop in extents)
        function, defined = pickle.loads(pickled, buffers=large)
        return function, defined

    def __call__(self, site: Site) -> object:
        function, defined = self.load()
        turns.at_each_turn(partial(vars(sys.modules["__main__"]).update, defined))
        return function(site)


def _call(pickled: bytes, site: Site) -> object:
    function, defined = pickle.loads(pickled)
    # An executor's `__main__` may be the script itself, whose functions must not be replaced by copies.
    vars(sys.modules["__main__"]).update({name: c for name, c in defined.items() if isinstance(c, type)})
    return function(site)


def _dump(function: ClientFunction, in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    import cloudpickle

    defined: dict[str, object] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
                defined[value.__qualname__] = value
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
            # Pickling the function fills `defined`, which comes after it.
            Pickler(file, protocol=5, buffer_callback=in_band).dump((function, defined))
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
