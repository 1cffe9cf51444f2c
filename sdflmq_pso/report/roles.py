"""Who did what in each round, and whom the round waited for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.placement import Tree
from sdflmq_pso.report.charts import trouble
from sdflmq_pso.report.pages import natural
from sdflmq_pso.store.records import Record


def _times(record: Record) -> dict[str, float]:
    """When each update had arrived or, where that was not recorded, when it was on its way."""
    return record.notices | record.arrivals


def slowest_path(record: Record) -> dict[str, float]:
    """From the latest root down through each latest child, with the seconds that each client added.

    An aggregator adds the time from its latest child's update to its own. For the root, the end is the
    round's delay. A client without a time counts as no later than its children.
    """
    if not record.parent:
        return {}
    tree, done = Tree.forest(record.parent), _times(record)
    for name in reversed(tree.order):
        if name not in done:
            done[name] = max((done[child] for child in tree.children[name]), default=0.0)
    name, end, path = max(tree.roots, key=done.__getitem__), record.delay, {}
    while children := tree.children[name]:
        child = max(children, key=done.__getitem__)
        path[name] = max(0.0, end - done[child])
        name, end = child, done[child]
    return path | {name: end}


def waited_for(record: Record, path: Mapping[str, float]) -> str | None:
    """The times of a retried round include its broken attempts, so they blame nobody who is in its tree."""
    if record.attempts > 1:
        return next(iter(record.failed), None)
    return max(path, key=path.__getitem__) if path and _times(record) else None


def present(record: Record) -> set[str]:
    """Also those who only loaded or evaluated the round's model, as most do under `--fraction`."""
    return {
        *record.parent,
        *record.contributors,
        *record.missed,
        *record.failed,
        *record.clients,
        *record.bytes,
    }


def counted(record: Record) -> list[str]:
    """Those whose update is in the round's model. An update without examples is not."""
    return [name for name in record.contributors if record.weights.get(name, 1)]


def missed(record: Record) -> list[str]:
    """Those who were too late. In a round whose masked sum could not be opened, nobody was."""
    return record.missed if record.contributors else []


def count_clients(summary: Mapping[str, Any], records: Sequence[Record]) -> int:
    """All who ever took part. A journal may name only those drawn to train, but a run starts with all."""
    named = {name for record in records for name in present(record)}
    settings = summary.get("settings", {})
    return max(len(named), settings.get("clients") or settings.get("min_clients") or 0) if records else 0


@dataclass(frozen=True)
class Client:
    """`rounds` are those in which it trained, and was in time."""

    name: str
    site: str | None
    rounds: int
    aggregated: int
    waited_for: int
    failed: int


def survey(records: Sequence[Record]) -> tuple[list[Client], dict[str, Any]]:
    """The clients by site, the notable ones first, and every tree in the form that the page reads."""
    paths = [slowest_path(record) for record in records]
    awaited = [waited_for(record, path) for record, path in zip(records, paths, strict=True)]
    rounds, slots, roots, failures = Counter[str](), Counter[str | None](), Counter[str](), Counter[str]()
    sites: dict[str, str | None] = {}
    for record in records:
        rounds.update(record.parent.keys())
        slots.update(set(record.parent.values()))
        roots.update(name for name, parent in record.parent.items() if parent is None)
        failures.update(record.failed.keys())
        sites |= {name: record.sites.get(name, sites.get(name)) for name in present(record)}

    def rank(name: str) -> tuple[Any, ...]:
        site = sites[name]
        return site is None, natural(site or ""), -roots[name], -failures[name], -slots[name], natural(name)

    names = sorted(sites, key=rank)
    index: dict[str | None, int] = {None: -1, **{name: place for place, name in enumerate(names)}}
    trees = [_tree(*round, index) for round in zip(records, paths, awaited, strict=True)]
    waits = Counter(awaited)
    clients = [Client(n, sites[n], rounds[n], slots[n], waits[n], failures[n]) for n in names]
    return clients, {"names": names, "rounds": trees}


def _tree(
    record: Record, path: Mapping[str, float], awaited: str | None, index: Mapping[str | None, int]
) -> dict[str, Any]:
    """A round lists only its own clients, so the page grows with the journal however many come and go."""
    times = _times(record)
    return {
        "round": record.round,
        "delay": record.delay,
        "clients": [index[name] for name in record.parent],
        "parent": [index[parent] for parent in record.parent.values()],
        "ms": [round(1000 * times[name]) if name in times else None for name in record.parent],
        "arrivals": bool(record.arrivals),
        "sites": {
            index[name]: record.sites[name]
            for name, parent in record.parent.items()
            if parent is None and name in record.sites
        },
        "failed": [index[name] for name in record.failed],
        "reused": [index[name] for name in record.late],
        "missed": [index[name] for name in missed(record)],
        "empty": not record.contributors,
        "trouble": trouble(record),
        "path": [(index[name], round(added, 4)) for name, added in path.items()],
        "waitedFor": index[awaited],
    }
