"""The topics that a gateway reads and writes on its sensors' broker."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import xxhash

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import PREFIX

DEFAULT_ANSWERS = "answers"
MAX_TOPIC = 500
DISCOVERY = "homeassistant"
# Home Assistant publishes `online` here when it starts.
DISCOVERY_STATUS = f"{DISCOVERY}/status"
# The first level of every topic of a federation.
RESERVED = PREFIX.partition("/")[0]


def _check_text(topic: str, what: str) -> None:
    if not (0 < len(topic) <= MAX_TOPIC and topic.isprintable() and topic == topic.strip()):
        raise InputError(
            f"{what} must have 1 to {MAX_TOPIC} characters, with no control character and no space at an "
            f"end, got {topic!r:.80}"
        )
    if topic.partition("/")[0] == RESERVED:
        raise InputError(f"{what} {topic!r:.80} is under {RESERVED}/, which belongs to federations")


def check_filter(topic: str) -> str:
    _check_text(topic, "topic")
    if not re.fullmatch(r"((\+|[^+#/]*)/)*(\+|#|[^+#/]*)", topic):
        raise InputError(
            f"topic {topic!r:.80} is no MQTT filter: + stands for one whole level, and # for all that follow"
        )
    if topic.startswith("$share/"):
        raise InputError(f"topic {topic!r:.80} is a shared subscription, but a gateway needs every reading")
    return topic


def check_topic(topic: str, what: str = "topic") -> str:
    _check_text(topic, what)
    if found := re.search(r"[+#]|^\$|^/+$", topic):
        raise InputError(f"{what} {topic!r:.80} is published on, so it cannot have {found[0]!r} there")
    return topic


def check_prefix(prefix: str) -> str:
    return check_topic(prefix, "answers").rstrip("/")


def check_apart(filters: Iterable[str], answers: str) -> None:
    if hidden := [topic for topic in filters if topic.startswith(f"{answers}/")]:
        raise InputError(
            f"topic {hidden[0]!r:.80} is under {answers}/, where the gateway's own answers go: "
            "give --answers another prefix"
        )


def overlap(one: str, other: str) -> bool:
    """Whether some topic matches both filters."""
    ours, theirs = one.split("/"), other.split("/")
    for own, their in zip(ours, theirs, strict=False):
        if "#" in (own, their):
            return True
        if own != their and "+" not in (own, their):
            return False
    shared = min(len(ours), len(theirs))
    return (ours[shared:] or theirs[shared:]) in ([], ["#"])


def _pattern(filters: Iterable[str]) -> re.Pattern[str]:
    def one(topic: str) -> str:
        levels = ["[^/]*" if level == "+" else re.escape(level) for level in topic.split("/")]
        return "/".join(levels).replace(r"/\#", "(?:/.*)?").replace(r"\#", ".*")

    return re.compile("|".join(map(one, filters)), re.DOTALL)


@dataclass(frozen=True)
class SensorTopics:
    """The gateway `name` reads `filters`, and answers under the prefix `answers`."""

    name: str
    filters: tuple[str, ...]
    answers: str = DEFAULT_ANSWERS

    @cached_property
    def _wanted(self) -> re.Pattern[str]:
        return _pattern(self.filters)

    def wants(self, topic: str) -> bool:
        """Whether a message on this topic may be a reading."""
        ours = topic.startswith((f"{self.answers}/", f"{RESERVED}/"))
        return not ours and self._wanted.fullmatch(topic) is not None

    def answer(self, topic: str) -> str:
        return f"{self.answers}/{topic}"

    @property
    def node(self) -> str:
        """The gateway's name for Home Assistant, which allows few characters in one."""
        return f"{RESERVED}_{identifier(self.name)}"

    @property
    def availability(self) -> str:
        return self.answer(f"{self.name}/availability")

    def discovery(self, component: str, entity: str) -> str:
        return f"{DISCOVERY}/{component}/{self.node}/{entity}/config"


def identifier(text: str) -> str:
    """Letters, digits and underscores. The hash keeps `a/b` and `a_b` apart."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', text)[:60]}_{xxhash.xxh64_hexdigest(text.encode())[:8]}"
