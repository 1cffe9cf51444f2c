"""A broker's federations, and one of them, as plain text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from sdflmq_pso.report.links import total
from sdflmq_pso.report.pages import columns, natural, printable, some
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
# How many of those who are waited for a folded tree leads to.
_FOLLOWED = 3


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def _lasted(began: datetime | None, until: datetime | None) -> str:
    if not (began and until):
        return ""
    minutes, seconds = divmod(max(0, int((until - began).total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
    )


def table(listings: Sequence[Listing]) -> str:
    rows = [("FEDERATION", "STATE", "ROUND", "CLIENTS", "STARTED", "FOR", "")]
    for one in listings:
        times = _when(one.started), _lasted(one.started, one.updated)
        rows.append(
            (printable(one.federation), one.state, str(one.round), str(one.clients), *times, one.reason)
        )
    return "\n".join(columns(rows))


def headline(picture: Picture) -> str:
    parts = [f"{picture.federation}: {_STATES.get(picture.state, picture.state)}"]
    if picture.sealed:
        parts.append("sealed")
    if picture.round:
        parts.append(f"round {picture.round}")
    if picture.phase:
        parts.append(_PHASES[picture.phase])
    if picture.attempt > 1:
        parts.append(f"attempt {picture.attempt}")
    if not picture.ended:
        parts.append(f"clients: {max(len(picture.members), picture.clients)}")
    if picture.waiting_for:
        parts.append(f"waiting for {some(picture.waiting_for)}")
    return ", ".join(parts) + (f" ({picture.reason})" if picture.reason else "")


def _times(picture: Picture) -> list[str]:
    parts = [f"started {_when(picture.started)}"]
    lasted = _lasted(picture.started, picture.updated)
    if lasted and picture.ended:
        parts.append(f"ended {_when(picture.updated)}, after {lasted}")
    elif lasted and picture.state == "silent":
        parts.append(f"last heard {_when(picture.updated)}")
    elif lasted:
        parts.append(f"up for {lasted}")
    if in_round := _lasted(picture.round_began, picture.updated):
        parts.append(f"{in_round} since the last model")
    return [", ".join(parts)] if picture.started else []


def screen(picture: Picture, height: int) -> str:
    """The headline, the times, and the trees by site."""
    head = [headline(picture), *_times(picture)]
    if picture.ended:
        return "\n".join([*head, *(_site_heading(picture, site) for site in _sites(picture))])
    return "\n".join([*head, *_Outline(picture, height - len(head)).lines()])


def _sites(picture: Picture) -> list[str]:
    return sorted({*picture.sites.values(), *picture.site_bytes}, key=natural)


def _site_heading(picture: Picture, site: str | None, doing: str = "") -> str:
    counts = {name: count for name, count in picture.site_bytes.items() if name == site}
    parts = filter(None, [doing, f"last round {total(counts)}" if counts else ""])
    return f"{f'site {printable(site)}' if site else 'no site'}: {'; '.join(parts)}"


class _Outline:
    """Trees of more than `height` lines open only where the round is held up."""

    def __init__(self, picture: Picture, height: int) -> None:
        self._picture = picture
        self._names = sorted(picture.parent, key=natural)
        self._names += sorted(picture.members.keys() - picture.parent.keys(), key=natural)
        self._children: dict[str | None, list[str]] = {None: []}
        # A client whose parent has not been heard of yet stands at the top.
        for name in self._names:
            parent = picture.parent.get(name)
            self._children.setdefault(parent if parent in picture.parent else None, []).append(name)
        self._opened = set(self._names)
        if len(self._names) + len({picture.sites.get(name) for name in self._names}) > height:
            self._opened = set()
            for late in picture.waiting_for[:_FOLLOWED] or self._children[None][:1]:
                above: str | None = late
                while above and above not in self._opened:
                    self._opened.add(above)
                    above = picture.parent.get(above)

    def lines(self) -> list[str]:
        picture, tops = self._picture, self._children[None]
        sites: list[str | None] = [*_sites(picture)]
        if not sites:
            return columns(list(self._branches(tops, None, "")))
        if any(name not in picture.sites for name in self._names):
            sites.append(None)
        trees = {site: [name for name in tops if picture.sites.get(name) == site] for site in sites}
        opened = {
            site: list(self._branches(names, None, "  "))
            for site, names in trees.items()
            if self._opened.intersection(names)
        }
        aligned = iter(columns([row for rows in opened.values() for row in rows]))
        lines = []
        # What is open comes first, since a screen cuts off the end.
        for site in sorted(sites, key=lambda site: site not in opened):
            doing = self._doing(name for name in self._names if picture.sites.get(name) == site)
            lines.append(_site_heading(picture, site, doing or "no client is heard"))
            lines += [next(aligned) for _ in opened.get(site, ())]
        return lines

    def _doing(self, names: Iterable[str]) -> str:
        counts = Counter(self._picture.members.get(name, "gone") for name in names)
        return ", ".join(f"{count} {activity}" for activity, count in counts.most_common())

    def _branches(self, names: list[str], parent: str | None, indent: str) -> Iterator[tuple[str, str, str]]:
        """Those of `names` that are not opened share one line."""
        picture = self._picture
        shown = [name for name in names if name in self._opened]
        folded = [name for name in names if name not in self._opened]
        for name in shown:
            last = name == shown[-1] and not folded
            fork, stem = ("", "") if parent is None else ("└─ ", "   ") if last else ("├─ ", "│  ")
            role = "aggregator" if name in self._children else "trainer"
            role = "" if name not in picture.parent else "root" if picture.parent[name] is None else role
            mark = "  <- waited for" if name in picture.waiting_for else ""
            yield indent + fork + printable(name), role, picture.members.get(name, "gone") + mark
            yield from self._branches(self._children.get(name, []), name, indent + stem)
        if folded:
            yield f"{indent}{'└─ ' if parent else ''}({len(folded)} more)", "", self._doing(folded)
