"""Finding data files, dealing them out to clients, and parsing each only once in a process."""

import os
import re
import threading
import unicodedata
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData, Shard

T = TypeVar("T")

_PARSING = threading.RLock()
_PARSED: dict[Path, tuple[Hashable, dict[Hashable, Any]]] = {}  # by path, with the stamp of its files
_PATHS, _WAYS = 256, 8  # that are kept: paths, and ways to parse each


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into one line."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def cached(parse: Callable[..., T], path: Path, *options: Hashable) -> T:
    """`parse(path, *options)`, shared by the clients and trials of a process until the files change."""
    with reading(path):
        files = listing(path) if path.is_dir() else [path]
        stamp = tuple((stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, files))
    with _PARSING:
        earlier, ways = _PARSED.pop(path, (stamp, {}))
        if earlier != stamp or not ways:
            # A client under a service stays for years, so what has changed or gone must not pile up.
            ways = {}
            for gone in [other for other in _PARSED if not other.exists()]:
                del _PARSED[gone]
        _PARSED[path] = stamp, ways
        if (parse, options) not in ways:
            ways[parse, options] = parse(path, *options)
        parsed: T = ways[parse, options]
        _keep_last(ways, _WAYS)
        _keep_last(_PARSED, _PATHS)
    return parsed


def _keep_last(entries: dict[Any, Any], most: int) -> None:
    for old in list(entries)[:-most]:
        del entries[old]


def natural(text: str) -> list[Any]:
    """A sort key that puts site-2 before site-10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text.casefold())]


def listing(folder: Path) -> list[Path]:
    """The files of a folder, less the hidden ones and a spreadsheet's lock files."""
    with reading(folder):
        files = [path for path in folder.iterdir() if path.is_file() and path.name[0] not in ".~"]
    return sorted(files, key=lambda path: (natural(path.name), path.name))


def stem(table: Path) -> str:
    return printable(re.sub(r"(?i)\.([ct]sv|txt|dat|xls[xm]|(nd)?jsonl?|parquet|pq)(\.gz)?$", "", table.name))


def printable(name: str | Path) -> str:
    """A file's name may be any bytes, but a message must be UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def client_names(labels: Iterable[str]) -> list[str]:
    """Distinct names that are safe in a topic, as near to the users' own labels as they can be."""
    names: list[str] = []
    for label in labels:
        plain = unicodedata.normalize("NFKD", label).encode("ascii", "ignore").decode()
        base = re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).strip("_.-")[:48] or "client"
        name, copies = base, 1
        while name in names or name.lower() == "coordinator":
            copies += 1
            name = f"{base}-{copies}"
        names.append(name)
    return names


def first(things: Sequence[T], clients: int | None, what: str) -> Sequence[T]:
    if clients is not None and clients > len(things):
        raise InputError(f"{clients} clients need as many {what}, but there are only {len(things)}")
    return things[:clients]


def dealt(things: Sequence[T], shard: Shard | None, what: str) -> Sequence[T]:
    """Every `count`-th thing, from the shard's own on."""
    if shard is None:
        return things
    if shard.index >= len(things):
        raise InputError(f"shard {shard.index}/{shard.count} is empty: there are only {len(things)} {what}")
    return things[shard.index :: shard.count]


def stretch(count: int, shard: Shard | None) -> slice:
    """The shard's unbroken run of `count` rows."""
    shard = shard or Shard()
    return slice(count * shard.index // shard.count, count * (shard.index + 1) // shard.count)


def shard_clients(data: Path | None, clients: int) -> list[ClientData]:
    return [ClientData(f"client-{index + 1}", data, Shard(index, clients)) for index in range(clients)]


def group_clients(data: Path, labels: Sequence[str], clients: int | None, what: str) -> list[ClientData]:
    """A client for each group of rows within the data."""
    names = first(client_names(labels), clients, f"{what} in {data}")
    return [ClientData(name, data, Shard(index, len(labels))) for index, name in enumerate(names)]


def file_clients(files: Sequence[Path], clients: int | None) -> list[ClientData]:
    """A client for each table of a folder. One table, or generated data, is cut into shards."""
    if len(files) < 2:
        return shard_clients(files[0] if files else None, clients or 5)
    chosen = first(files, clients, f"files in {files[0].parent}")
    names = client_names(map(stem, chosen))
    return [ClientData(name, file) for name, file in zip(names, chosen, strict=True)]


def own_files(files: Sequence[Path], shard: Shard | None) -> tuple[Sequence[Path], Shard | None]:
    """A shard picks among several files, or else is left over to pick rows of the only one."""
    return (files, shard) if len(files) == 1 else (dealt(files, shard, f"files in {files[0].parent}"), None)
