"""Who did what in each round, and whom the round waited for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdflmq_pso.placement import Tree
from sdflmq_pso.report.charts import trouble
from sdflmq_pso.store.records import Record


def slowest_path(record: Record) -> dict[str, float]:
    """From the root down through each latest child, with the seconds that each client added to the delay.

    An aggregator adds the time from its latest child's notice to its own. For the root, the end is the
    arrival of its result. A client whose notice was lost counts as no later than its children.
    """
    tree, done = Tree(record.parent), dict(record.notices)
    for name in reversed(tree.order):
        if name not in done:
            done[name] = max((done[child] for child in tree.children[name]), default=0.0)
    name, end, path = tree.root, record.delay, {}
    while children := tree.children[name]:
        child = max(children, key=done.__getitem__)
        path[name] = max(0.0, end - done[child])
        name, end = child, done[child]
    return path | {name: end}


def waited_for(record: Record, path: Mapping[str, float]) -> str | None:
    """The times of a retried round include its broken attempts, so they blame nobody who is in its tree."""
    if record.attempts > 1:
        return next(iter(record.failed), None)
    return max(path, key=path.__getitem__) if record.notices else None


@dataclass(frozen=True)
class Client:
    name: str
    rounds: int
    aggregated: int
    waited_for: int
    failed: int


def survey(records: Sequence[Record]) -> tuple[list[Client], dict[str, Any]]:
    """The clients, the notable ones first, and every tree in the form that the page reads."""
    paths = [slowest_path(record) for record in records]
    awaited = [waited_for(record, path) for record, path in zip(records, paths, strict=True)]
    rounds, slots, roots, failures = Counter[str](), Counter[str | None](), Counter[str](), Counter[str]()
    for record, path in zip(records, paths, strict=True):
        rounds.update(record.parent.keys())
        slots.update(set(record.parent.values()))
        roots[next(iter(path))] += 1
        failures.update(record.failed.keys())
    # By length first, so that client-2 comes before client-10.
    names = sorted(
        {*rounds, *failures}, key=lambda name: (-roots[name], -failures[name], -slots[name], len(name), name)
    )
    index: dict[str | None, int] = {None: -1, **{name: place for place, name in enumerate(names)}}
    trees = [
        {
            "round": record.round,
            "delay": record.delay,
            "parent": [index[record.parent[name]] if name in record.parent else None for name in names],
            "noticeMs": [round(1000 * record.notices[n]) if n in record.notices else None for n in names],
            "failed": [index[name] for name in record.failed],
            "trouble": trouble(record),
            "path": [(index[name], round(added, 4)) for name, added in path.items()],
            "waitedFor": index[late],
        }
        for record, path, late in zip(records, paths, awaited, strict=True)
    ]
    waits = Counter(awaited)
    clients = [Client(name, rounds[name], slots[name], waits[name], failures[name]) for name in names]
    return clients, {"names": names, "rounds": trees}
