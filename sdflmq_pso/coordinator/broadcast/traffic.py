"""The bytes of models and updates that cross each link in one round."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

Counts = dict[str, dict[str, int]]


class Traffic:
    def __init__(self) -> None:
        self._clients: defaultdict[str, dict[str, int]] = defaultdict(lambda: {"up": 0, "down": 0})
        self._from_sites: defaultdict[str, int] = defaultdict(int)

    def count(self, name: str, way: Literal["up", "down"], size: int) -> None:
        self._clients[name][way] += size

    def count_site(self, site: str, size: int) -> None:
        self._from_sites[site] += size

    def clients(self) -> Counts:
        return {name: dict(counts) for name, counts in sorted(self._clients.items())}

    def sites(self, down: Mapping[str, int]) -> Counts:
        sites = sorted({*down, *self._from_sites})
        return {site: {"up": self._from_sites.get(site, 0), "down": down.get(site, 0)} for site in sites}
