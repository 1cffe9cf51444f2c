"""The topics of a federation, and the names that may appear in them."""

import re
from dataclasses import dataclass

from sdflmq_pso.errors import InputError

COORDINATOR = "coordinator"
DEFAULT_FEDERATION = "default"
MAX_NAME = 64
PREFIX = "sdflmq/v1"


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


@dataclass(frozen=True)
class Topics:
    federation: str

    def __post_init__(self) -> None:
        check_name(self.federation, "federation")

    def _topic(self, *levels: object) -> str:
        return "/".join((PREFIX, self.federation, *map(str, levels)))

    @property
    def coordinator(self) -> str:
        return self._topic(COORDINATOR)

    @property
    def model(self) -> str:
        return self._topic("trainer", "model")

    def member(self, name: str) -> str:
        return self._topic("member", name)

    def role(self, name: str) -> str:
        return self._topic("role", name)

    def aggregator(self, slot: int | str, holder: str, sender: str) -> str:
        return self._topic("aggregator", slot, holder, sender)

    def timing(self, name: str) -> str:
        return self._topic("timing", name)

    def inbox(self, recipient: str, sender: str) -> str:
        return self._topic("inbox", recipient, sender)

    def control(self, operator: str) -> str:
        return self._topic("control", operator)

    def of_client(self, name: str) -> list[str]:
        own = [self.role(name), self.aggregator("+", name, "+"), self.inbox(name, "+")]
        return [*own, self.model, self.coordinator]

    def of_coordinator(self) -> list[str]:
        inbox = self.inbox(COORDINATOR, "+")
        return [self.coordinator, self.member("+"), self.timing("+"), inbox, self.control("+")]

    def origin(self, topic: str) -> tuple[str, str]:
        """A topic's kind, such as `inbox`, and the one party that an ACL lets publish on it."""
        kind, *levels = topic.removeprefix(f"{PREFIX}/{self.federation}/").split("/")
        return kind, COORDINATOR if kind in (COORDINATOR, "role", "trainer") or not levels else levels[-1]
