"""A broker's federations, and one of them, as plain text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from sdflmq_pso.runtime.watch_view import Listing, Picture

_PHASES = {
    "seed": "fetching the first weights",
    "train": "training",
    "sync": "sending out the model",
    "validation": "validating",
    "test": "evaluating",
}
_STATES = {
    "absent": "no coordinator",
    "gone": "its coordinator is gone",
    "silent": "its coordinator is silent or out of reach",
}
_NAMED = 5


def _safe(name: str) -> str:
    """Anyone may publish on an open broker, and a control character would command the terminal."""
    return name if name.isprintable() else ascii(name)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(_safe, names[:_NAMED])) + more


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def table(listings: Sequence[Listing]) -> str:
    rows = [
        (_safe(one.federation), one.state, str(one.round), str(one.clients), one.reason) for one in listings
    ]
    return "\n".join(_columns([("FEDERATION", "STATE", "ROUND", "CLIENTS", ""), *rows]))


def headline(picture: Picture) -> str:
    parts = [f"{picture.federation}: {_STATES.get(picture.state, picture.state)}"]
    if picture.round:
        parts.append(f"round {picture.round}")
    if picture.phase:
        parts.append(_PHASES[picture.phase])
    if picture.attempt > 1:
        parts.append(f"attempt {picture.attempt}")
    if not picture.ended:
        parts.append(f"clients: {max(len(picture.members), picture.clients)}")
    if picture.waiting_for:
        parts.append(f"waiting for {_some(picture.waiting_for)}")
    return ", ".join(parts) + (f" ({picture.reason})" if picture.reason else "")


def screen(picture: Picture, height: int) -> str:
    """The headline and the tree. A tree of more than `height` lines opens only where the round is held up."""
    if picture.ended:
        return headline(picture)
    children: dict[str | None, list[str]] = {}
    # A client whose parent has not been heard of yet stands at the top.
    for name in sorted({*picture.members, *picture.parent}, key=lambda name: (len(name), name)):
        parent = picture.parent.get(name)
        children.setdefault(parent if parent in picture.parent else None, []).append(name)
    opened: set[str] | None = None
    if sum(map(len, children.values())) >= height:
        opened = set()
        for late in picture.waiting_for[:3] or children.get(None, [])[:1]:
            above: str | None = late
            while above and above not in opened:
                opened.add(above)
                above = picture.parent.get(above)
    rows = list(_branches(picture, children, opened, None, ""))
    return "\n".join([headline(picture), *_columns(rows)])


def _branches(
    picture: Picture,
    children: dict[str | None, list[str]],
    opened: set[str] | None,
    parent: str | None,
    indent: str,
) -> Iterator[tuple[str, str, str]]:
    """With `opened`, all other children of a client share one line."""
    names = children.get(parent, [])
    shown = [name for name in names if opened is None or name in opened]
    folded = [name for name in names if opened is not None and name not in opened]
    for name in shown:
        last = name == shown[-1] and not folded
        fork, stem = ("", "") if parent is None else ("└─ ", "   ") if last else ("├─ ", "│  ")
        role = "aggregator" if name in children else "trainer"
        role = "" if name not in picture.parent else "root" if picture.parent[name] is None else role
        mark = "  <- waited for" if name in picture.waiting_for else ""
        yield indent + fork + _safe(name), role, picture.members.get(name, "gone") + mark
        yield from _branches(picture, children, opened, name, indent + stem)
    if folded:
        counts = Counter(picture.members.get(name, "gone") for name in folded)
        doing = ", ".join(f"{count} {activity}" for activity, count in counts.most_common())
        yield f"{indent}{'└─ ' if parent else ''}({len(folded)} more)", "", doing
