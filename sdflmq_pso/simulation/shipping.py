"""Takes a client function to another process of the same user. It never goes through the broker.

The classes and functions of the script that it refers to go with it. They are put into the other process's
`__main__`, since that is where `pickle` and `torch.save` look for them.
"""

import io
import marshal
import pickle
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Self

import cloudpickle

from sdflmq_pso.errors import InputError
from sdflmq_pso.runtime import turns
from sdflmq_pso.simulation.launcher import ClientFunction, Placing, Site
from sdflmq_pso.simulation.pages import Extent, Pages, PageWriter

# An array of this size is most likely data, of which each client reads only its part.
_LARGE = 2**16
# From this many clients, a list or dict with an entry for each is a table. Copying all of it for each client
# would take time and memory by the square of their number, so a client gets a copy of its own entry alone.
TABLE_CLIENTS = 256

Table = list[Any] | dict[Any, Any]


class _Pickled(NamedTuple):
    stream: bytes
    large: list[Extent]


class _Contents(NamedTuple):
    """`entries` has, for each client, a continuation of the pickle of `function`."""

    function: _Pickled
    tables: _Pickled
    entries: list[_Pickled]


@dataclass(frozen=True)
class Copy:
    function: ClientFunction
    # The script's classes and functions by name.
    defined: dict[str, object]
    pages: Pages


class Stored:
    """A function in a file. Each call gets its own copy, but large arrays share memory until written to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def write(cls, function: ClientFunction, path: Path, placings: Sequence[Placing] = ()) -> Self:
        module = getattr(getattr(function, "func", function), "__module__", "") or ""
        with path.open("wb") as file:
            pages = PageWriter(file)
            try:
                with _by_value_unless_importable(module):
                    contents = _dump(function, pages, [placing.data.name for placing in placings])
            except OSError as error:
                raise InputError(f"cannot store the client function's data in {path}: {error}") from error
            except Exception as error:
                raise InputError(
                    f"the client function cannot be sent to another process ({error}): "
                    "make what it cannot take along inside the function"
                ) from error
            pages.finish(pickle.dumps(contents))
        return cls(path)

    def load(self, index: int) -> Copy:
        """The `index`-th client's copy."""
        contents, pages = self._contents, Pages(self.path)
        parts = [contents.function, *contents.entries[index : index + 1]]
        tables = [table.copy() for table in self._tables]
        reader = _Unpickler(parts, pages, tables)
        function, defined = reader.load(), reader.load()
        for table, (key, entry) in zip(tables, reader.load() if tables else (), strict=True):
            table[key] = entry
        return Copy(function, defined, pages)

    def __call__(self, site: Site) -> object:
        copy = self.load(site.index)
        names = self._for_main(copy.defined)
        turns.around_each_turn(lambda: vars(sys.modules["__main__"]).update(names), copy.pages.shed)
        return copy.function(site)

    def _for_main(self, defined: dict[str, object]) -> dict[str, object]:
        return defined

    @cached_property
    def _contents(self) -> _Contents:
        contents: _Contents = pickle.loads(Pages(self.path).last())
        return contents

    @cached_property
    def _tables(self) -> list[Table]:
        tables: list[Table] = _Unpickler([self._contents.tables], Pages(self.path), []).load()
        return tables


class Shipped:
    """A function that any executor can pickle. A pool of threads calls the function itself."""

    def __init__(self, function: ClientFunction, placings: Sequence[Placing]) -> None:
        self._function, self._placings = function, placings

    def __call__(self, site: Site) -> object:
        return self._function(site)

    @cached_property
    def _file(self) -> bytes:
        with tempfile.TemporaryDirectory(prefix="sdflmq-client-") as folder:
            return Stored.write(self._function, Path(folder, "function"), self._placings).path.read_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Arrived, (self._file,)


class _Arrived(Stored):
    """A stored function at an executor. A scheduler may pass it on, so it makes its file only when called."""

    def __init__(self, file: bytes) -> None:
        self._file = file

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        folder = tempfile.mkdtemp(prefix="sdflmq-client-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        Path(folder, "function").write_bytes(self._file)
        return Path(folder, "function")

    def _for_main(self, defined: dict[str, object]) -> dict[str, object]:
        # An executor's `__main__` may be the script itself, whose functions must not be replaced by copies.
        return {name: value for name, value in defined.items() if isinstance(value, type)}


def _dump(function: ClientFunction, pages: PageWriter, names: Sequence[str]) -> _Contents:
    defined: dict[str, object] = {}
    pickler = _Pickler(pages, defined, names if len(names) >= TABLE_CLIENTS else ())
    pickler.dump(function)
    tables, pickler.names = [table for _, table in pickler.tables.values()], ()
    whole = _Pickler(pages, defined, ())
    whole.dump(tables)
    pickler.dump(dict(defined))
    contents, memo = _Contents(pickler.take(), whole.take(), []), pickler.memo.copy()
    keys = [list(table) if isinstance(table, dict) else range(len(table)) for table in tables]
    for index in range(len(names) if tables else 0):
        # With the memo, an entry refers to the very objects that the function has: an optimiser to a model.
        pickler.memo = memo
        pickler.dump([(own[index], table[own[index]]) for own, table in zip(keys, tables, strict=True)])
        contents.entries.append(pickler.take())
    return contents


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It leaves out the tables that it finds for the clients `names`, and fills `defined`."""

    def __init__(self, pages: PageWriter, defined: dict[str, object], names: Sequence[str]) -> None:
        self.names = names
        # By its id, each table with its number.
        self.tables: dict[int, tuple[int, Table]] = {}
        self._defined, self._stream = defined, io.BytesIO()
        large: list[Extent] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if not (small := buffer.raw().nbytes < _LARGE):
                large.append(pages.add(buffer.raw()))
            return small

        self._large = large
        super().__init__(self._stream, protocol=5, buffer_callback=in_band)

    def take(self) -> _Pickled:
        """What has been dumped since the last call."""
        pickled = _Pickled(self._stream.getvalue(), self._large.copy())
        self._stream.seek(0)
        self._stream.truncate()
        self._large.clear()
        return pickled

    def persistent_id(self, value: Any) -> int | None:
        if type(value) not in (list, dict):
            return None
        names = self.names
        if 0 < len(names) == len(value) and (
            type(value) is list or list(value) in (names, list(range(len(names))))
        ):
            self.tables.setdefault(id(value), (len(self.tables), value))
        return self.tables[id(value)][0] if id(value) in self.tables else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            self._defined[value.__qualname__] = value
        # cloudpickle drops the name of a function's file, without which a traceback says little.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        # torch pickles a tensor slowly, in band, and with all of the storage that it is a slice of.
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and not (value.requires_grad or vars(value)):
            with suppress(TypeError, RuntimeError):
                return torch.from_numpy if value.nbytes >= _LARGE else torch.tensor, (value.numpy(),)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            # Without its id each client gets the class anew, and its methods see that client's globals.
            make, (*arguments, _id, extra), *state = reduced
            return make, (*arguments, None, extra), *state
        return reduced


class _Unpickler(pickle.Unpickler):
    def __init__(self, parts: Sequence[_Pickled], pages: Pages, tables: Sequence[Table]) -> None:
        large = (pages[extent] for part in parts for extent in part.large)
        super().__init__(io.BytesIO(b"".join(part.stream for part in parts)), buffers=large)
        self._tables = tables

    def persistent_load(self, number: int) -> Table:
        return self._tables[number]


@contextmanager
def _by_value_unless_importable(name: str) -> Iterator[None]:
    """A module that was loaded straight from its file cannot be imported by another process."""
    module, package = sys.modules.get(name), name.partition(".")[0]
    if not module or name == "__main__" or any(finder.find_spec(package, None) for finder in sys.meta_path):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)
