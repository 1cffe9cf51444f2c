"""The ways in which a link fails, and words for those that a broker leaves unexplained."""

import errno
import re
from collections.abc import Iterable
from typing import Any

from paho.mqtt.reasoncodes import ReasonCode

from sdflmq_pso.errors import Error, InputError, RunError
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


def from_connack(
    node: Node, code: ReasonCode, properties: Any, username: str | None, *, retains: bool = True
) -> Error | None:
    """`retains` says whether this party needs retained messages."""
    broker = f"the broker at {node}"
    if retains and (code == "Retain not supported" or not getattr(properties, "RetainAvailable", True)):
        return InputError(f"{broker} keeps no retained messages, which a federation needs")
    if code == "QoS not supported" or not getattr(properties, "MaximumQoS", 1):
        return InputError(f"{broker} does not offer QoS 1, which a federation needs")
    if code in ("Bad user name or password", "Not authorized", "Banned"):
        if username:
            hint = f"the password of user {username!r} is wrong, or the user is unknown or revoked"
        else:
            hint = "give --credentials, or SDFLMQ_USERNAME and SDFLMQ_PASSWORD, or --client-id"
        return InputError(f"{broker} refused the connection ({code}): {hint}")
    if code == "Client identifier not valid":
        return DoubtfulError(f"{broker} refused the client id: see --client-id")
    if code in ("Quota exceeded", "Connection rate exceeded", "Server busy"):
        return UnreachableError(f"it refuses the connection: {code}")
    return NotSpokenError(f"it refuses the connection: {code}") if code.is_failure else None


def hung_up(node: Node) -> str:
    scheme = "wss:// or mqtt://" if node.path else "mqtts:// or ws://"
    guess = "have no TLS or refuse this certificate" if node.tls else f"need {scheme}"
    return f"it closes the connection; it may {guess}, or lack last wills, retained messages or QoS 1"


def suspect(text: str, topics: Iterable[str]) -> str:
    """`text`, followed by anything in these topics that some brokers refuse although MQTT allows it."""
    for topic in topics:
        if (size := len(topic.encode())) > HOSTED_TOPIC_BYTES:
            return (
                f"{text}; the topic {topic} has {size} bytes, and hosted brokers allow {HOSTED_TOPIC_BYTES}: "
                "shorten the federation's and the clients' names"
            )
        if found := re.search(r"[^/]*([. ])[^/]*", topic):
            what = "a dot, which NATS and RabbitMQ" if found[1] == "." else "a space, which NATS"
            return f"{text}; the name {found[0]!r} holds {what} cannot carry in a topic: use - or _"
    return text
