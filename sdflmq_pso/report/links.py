"""The model bytes that crossed the clients' links and the sites'."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sdflmq_pso.report.charts import Chart, Series
from sdflmq_pso.report.pages import natural, size
from sdflmq_pso.store.records import Record

# By client or by site: the bytes `up` and `down` in one round.
Counts = Mapping[str, Mapping[str, int]]

_WAYS = ("up", "down")


@dataclass
class Load:
    """The bytes on one link, or on several together, in that many rounds."""

    up: int = 0
    down: int = 0
    rounds: int = 0

    def add(self, count: Mapping[str, int]) -> None:
        self.up += count.get("up", 0)
        self.down += count.get("down", 0)
        self.rounds += 1

    def __str__(self) -> str:
        return f"{size(self.up)} up, {size(self.down)} down"


def total(counts: Counts) -> Load:
    """Of all the links in one round."""
    up, down = (sum(count.get(way, 0) for count in counts.values()) for way in _WAYS)
    return Load(up, down, 1)


def by_link(rounds: Iterable[Counts]) -> dict[str, Load]:
    loads: dict[str, Load] = {}
    for counts in rounds:
        for name, count in counts.items():
            loads.setdefault(name, Load()).add(count)
    return loads


def client_charts(records: Sequence[Record]) -> list[Chart]:
    rounds = {record.round: record.bytes.values() for record in records if record.bytes}
    return [
        _chart(title, {way: {n: pool(c.get(way, 0) for c in rounds[n]) for n in rounds} for way in _WAYS})
        for title, pool in (("on all clients' links", sum), ("on the busiest link", max))
        if rounds
    ]


def site_charts(records: Sequence[Record]) -> list[Chart]:
    """A site keeps its place, and so its colour, in both charts."""
    sites = sorted({site for record in records for site in record.site_bytes}, key=natural)
    lines: dict[str, dict[str, dict[int, int]]] = {way: {site: {} for site in sites} for way in _WAYS}
    for record in records:
        for site, count in record.site_bytes.items():
            for way in _WAYS:
                lines[way][site][record.round] = count.get(way, 0)
    return [_chart(f"{way} each site's link", lines[way]) for way in _WAYS if sites]


def _chart(title: str, lines: Mapping[str, Mapping[int, int]]) -> Chart:
    most = max(count for line in lines.values() for count in line.values())
    unit, per = ("GB", 1e9) if most >= 1e9 else ("MB", 1e6) if most >= 1e6 else ("kB", 1e3)

    def note(label: str, round: int, _: float) -> str:
        return f"{label}, round {round}: {size(lines[label][round])}"

    series = [
        Series(
            label,
            [(round, count / per) for round, count in line.items()],
            colour,
            notes=partial(note, label),
        )
        for colour, (label, line) in enumerate(lines.items())
    ]
    return Chart(f"{unit} {title}", series, from_zero=True, log=False)
