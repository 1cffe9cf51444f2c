"""The fleets, and what a round on each is compared with."""

from dataclasses import dataclass, field

MEGABYTE = 250_000  # in float32 parameters


@dataclass(frozen=True)
class Group:
    """Clients behind one link. At a `site` they have their own broker, where Flower's share the link."""

    clients: int = 1
    mbit: float | None = None
    rtt: float = 0.03
    site: bool = False


@dataclass(frozen=True)
class Fleet:
    """The first group's link is the slowest, and so bounds a round."""

    name: str
    groups: tuple[Group, ...]
    parameters: int = MEGABYTE

    @property
    def clients(self):
        return sum(group.clients for group in self.groups)

    @property
    def model_bytes(self):
        return 4 * self.parameters

    @property
    def bound(self):
        """The seconds that one model down and one up take on the slowest link."""
        return 2 * self.model_bytes / (self.groups[0].mbit * 125_000)

    @property
    def bound_by_cpu(self):
        return all(not group.mbit and not group.rtt for group in self.groups) or self.clients > 100


@dataclass(frozen=True)
class Scenario:
    """Rounds `since` to `rounds` count. `against` is `Flower`, `bound`, `round trip` or None."""

    title: str
    fleet: Fleet
    since: int
    rounds: int
    against: str | None = "Flower"
    target: float | None = None
    settings: dict = field(default_factory=dict)
    # Placement has little to do with its figure, and so one seed is enough.
    once: bool = False


def sites(count, clients):
    return (Group(clients, 10, site=True),) * count


EQUAL = Fleet("equal", (Group(mbit=8),) * 10)
UNEQUAL = Fleet("unequal", tuple(Group(mbit=40 if index in (2, 5, 7) else 4) for index in range(10)))
LOOPBACK = Fleet("loopback", (Group(10, rtt=0),), 1_800_000)
SLOW = Fleet("slow", (Group(mbit=0.256), *(Group(mbit=40),) * 3))
DISTANT = Fleet("distant", (Group(10, rtt=0.3),), 600)
SITES = Fleet("sites", sites(3, 6))
LARGE_SITES = Fleet("large-sites", sites(3, 24))
UNEQUAL_SITES = Fleet("unequal-sites", (*sites(1, 12), *sites(1, 4), *sites(1, 1), *(Group(mbit=10),) * 2))
MANY_SITES = Fleet("many-sites", sites(20, 40), 1000)

SCENARIOS = {
    "slow": Scenario("one client at 256 kbit/s, three at 40 Mbit/s", SLOW, 2, 4, "bound", 1.3, once=True),
    "equal": Scenario("ten at 8 Mbit/s, one root", EQUAL, 17, 22, target=1.8),
    "equal-auto": Scenario(
        "ten at 8 Mbit/s, `--roots auto`", EQUAL, 17, 22, target=1.1, settings={"roots": "auto"}
    ),
    "unequal": Scenario("seven at 4 Mbit/s and three at 40, one root", UNEQUAL, 11, 16, target=1.1),
    "sites": Scenario("three sites of six behind 10 Mbit/s", SITES, 5, 12, target=0.25),
    "large-sites": Scenario("three sites of 24 behind 10 Mbit/s", LARGE_SITES, 5, 10, "bound", once=True),
    "unequal-sites": Scenario(
        "sites of 12, 4 and 1, and two clients in none", UNEQUAL_SITES, 5, 12, once=True
    ),
    "round-trips": Scenario("ten at 300 ms, 600 parameters", DISTANT, 7, 12, "round trip", 5, once=True),
    "loopback": Scenario("ten on loopback, 7 MB", LOOPBACK, 11, 24, target=0.55),
    "loopback-auto": Scenario(
        "the same with the default codec", LOOPBACK, 11, 24, target=1, settings={"codec": "auto"}
    ),
    "loopback-json": Scenario("the same in `json`", LOOPBACK, 5, 10, target=3, settings={"codec": "json"}),
    "many-sites": Scenario("20 sites of 40, 1,000 parameters", MANY_SITES, 3, 8, None, once=True),
}
