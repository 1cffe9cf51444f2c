"""The topics of a federation, and the names that may appear in them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from sdflmq_pso.errors import InputError

COORDINATOR = "coordinator"
DEFAULT_FEDERATION = "default"
MAX_NAME = 64
# With this, and other names in ASCII, no topic is over the 256 bytes that hosted brokers allow.
MAX_SITE_NAME = 32
# The version of the topics, which ACLs and bridges depend on. The messages have a version of their own.
PREFIX = "sdflmq/v1"
_WAYS = ("down", "up", "local")


def check_name(name: str, what: str = "name") -> str:
    """A name is one level of a topic. Brokers close a connection that sends control characters."""
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
        raise InputError(f"{what} must be text of 1 to {MAX_NAME} characters, got {name!r:.80}")
    if found := re.search(r"[/+#]", name):
        raise InputError(f"{what} {name!r} holds {found[0]!r}, which has a meaning in MQTT topics")
    if not name.isprintable() or name != name.strip():
        raise InputError(f"{what} {name!r} holds a control character, or a space at one end")
    if name == COORDINATOR or name[0] in "_$":
        raise InputError(f"{what} {name!r} is reserved: so are 'coordinator' and all that begin with _ or $")
    return name


def check_site(site: str) -> str:
    if len(check_name(site, "site")) > MAX_SITE_NAME:
        raise InputError(f"site must have at most {MAX_SITE_NAME} characters, got {site!r}")
    return site


def levels_of(topic: str) -> list[str]:
    """Those of any federation's topic, from the federation's name on."""
    return topic.removeprefix(f"{PREFIX}/").split("/")


@dataclass(frozen=True)
class Topics:
    """The topics of the clients at `site`, or of those without one.

    A bridge chooses by topic, so a site's topics say which way they go: `down` to it, `up`, or `local`.
    """

    federation: str
    site: str | None = None

    def __post_init__(self) -> None:
        check_name(self.federation, "federation")
        if self.site is not None:
            check_site(self.site)

    def at(self, site: str | None) -> "Topics":
        return self if site == self.site else replace(self, site=site)

    def _topic(self, *levels: object) -> str:
        return "/".join((PREFIX, self.federation, *map(str, levels)))

    def _routed(self, way: str, *levels: object) -> str:
        return self._topic(way, self.site, *levels) if self.site else self._topic(*levels)

    @cached_property
    def coordinator(self) -> str:
        return self._topic(COORDINATOR)

    @property
    def progress(self) -> str:
        """The coordinator's status at each heartbeat. Onlookers subscribe to it, and clients do not."""
        return self._topic("role", COORDINATOR)

    @cached_property
    def model(self) -> str:
        return self._routed("down", "model") if self.site else self._topic("trainer", "model")

    def member(self, name: str) -> str:
        return self._routed("up", "member", name)

    def role(self, name: str) -> str:
        return self._routed("down", "role", name)

    def aggregator(self, slot: int | str, holder: str, sender: str) -> str:
        return self._routed("local", "aggregator", *(() if self.site else (slot,)), holder, sender)

    def timing(self, name: str) -> str:
        return self._routed("up", "timing", name)

    def inbox(self, recipient: str, sender: str) -> str:
        if self.site and recipient == COORDINATOR:
            return self._routed("up", "inbox", sender)
        if self.site and sender == COORDINATOR:
            return self._routed("down", "inbox", recipient)
        return self._routed("local", "inbox", recipient, sender)

    def control(self, operator: str) -> str:
        return self._topic("control", operator)

    def from_sites(self, kind: str = "+") -> str:
        """A filter for what all sites' clients send the coordinator, or for one `kind`, such as `member`."""
        return self._topic("up", "+", kind, "+")

    @property
    def roles_at_sites(self) -> str:
        return self._topic("down", "+", "role", "+")

    def of_client(self, name: str) -> list[str]:
        own = [self.role(name), self.aggregator("+", name, "+"), self.inbox(name, "+")]
        if self.site:
            own.append(self.inbox(name, COORDINATOR))
        return [*own, self.model, self.coordinator]

    def of_coordinator(self) -> list[str]:
        """Without `from_sites`, which the ACL of a federation without sites may not allow."""
        inbox = self.inbox(COORDINATOR, "+")
        return [self.coordinator, self.member("+"), self.timing("+"), inbox, self.control("+")]

    def origin(self, topic: str) -> tuple[str, str]:
        """A topic's kind, such as `inbox`, and the one party that an ACL lets publish on it."""
        kind, *levels = self._levels(topic)
        if kind in _WAYS and len(levels) > 1:
            return levels[1], COORDINATOR if kind == "down" else levels[-1]
        return kind, COORDINATOR if kind in (COORDINATOR, "role", "trainer") or not levels else levels[-1]

    def site_of(self, topic: str) -> str | None:
        way, *levels = self._levels(topic)
        return levels[0] if way in _WAYS and levels else None

    def _levels(self, topic: str) -> list[str]:
        return topic.removeprefix(f"{PREFIX}/{self.federation}/").split("/")
