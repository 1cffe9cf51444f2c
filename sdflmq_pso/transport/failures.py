"""The ways in which a link fails, and words for those that a broker leaves unexplained."""

import errno
import re
from collections.abc import Iterable

from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.transport.address import Node

# The limit of AWS IoT Core and Azure Event Grid.
HOSTED_TOPIC_BYTES = 256


class UnreachableError(RunError):
    """Another try may succeed."""


class NotSpokenError(UnreachableError):
    """The broker took the socket but not the CONNECT. It may speak another version of MQTT."""


class DroppedError(UnreachableError):
    """The broker took the CONNECT, and ended the link before it was up."""


class DoubtfulError(InputError):
    """At the start, a setting is wrong. After a link has worked, a proxy or a sick broker is likelier."""


def from_system(error: OSError) -> UnreachableError | DoubtfulError:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return DoubtfulError("this process has too many open files: raise the limit with `ulimit -n`")
    return UnreachableError(error.strerror or str(error))


def from_tls(node: Node, reason: str) -> DoubtfulError:
    words = reason.rpartition("ALERT_")[2].replace("_", " ").lower()
    if "certificate" in words or words == "unknown ca":
        return DoubtfulError(f"the broker at {node} does not accept this client: {words}")
    hint = (
        "set SDFLMQ_ALPN to the name that it expects"
        if "application" in words
        else "it may have no TLS there"
    )
    return DoubtfulError(f"TLS with the broker at {node} failed: {words}; {hint}")


def hung_up(node: Node) -> str:
    if node.tls:
        return "it closes the connection; it may have no TLS, or refuse this certificate"
    return (
        f"it closes the connection; it may need {'wss:// or mqtt://' if node.path else 'mqtts:// or ws://'}"
    )


def suspicion(topics: Iterable[str]) -> str:
    """What some brokers refuse in one of these topics, although MQTT allows it; or else nothing."""
    for topic in topics:
        if (size := len(topic.encode())) > HOSTED_TOPIC_BYTES:
            return (
                f"the topic {topic} has {size} bytes, and hosted brokers allow {HOSTED_TOPIC_BYTES}: "
                "shorten the federation's and the clients' names"
            )
        if found := re.search(r"[^/]*([. ])[^/]*", topic):
            what = "a dot, which NATS and RabbitMQ" if found[1] == "." else "a space, which NATS"
            return f"the name {found[0]!r} holds {what} cannot carry in a topic: use - or _"
    return ""
