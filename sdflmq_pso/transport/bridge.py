"""The part of Mosquitto's configuration that ties a site's broker to the hub."""

from collections.abc import Iterator, Mapping, Sequence

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import COORDINATOR, PREFIX, check_site
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.site import ANNOUNCEMENTS


def check_bridged(name: str) -> str:
    if " " in check_site(name):
        raise InputError(f"site {name!r} holds a space, which a Mosquitto bridge cannot carry: use - or _")
    return name


def bridge(site: str, hub: Sequence[Node], login: Mapping[str, object]) -> Iterator[str]:
    """`login` holds Mosquitto's options for passwords and TLS."""
    check_bridged(site)
    yield "\nconnection hub"
    yield "addresses " + " ".join(f"{node.host}:{node.port}" for node in hub)
    for key, value in {"remote_clientid": f"sdflmq-site-{site}", **login}.items():
        if not (text := str(value)).isprintable() or text != text.strip():
            raise InputError(f"Mosquitto's {key} cannot hold a control character, or a space at one end")
        yield f"{key} {text}"
    yield "# The protocol repeats what was lost, so a backlog from an outage would only be stale."
    yield "cleansession true\nrestart_timeout 1 2\nkeepalive_interval 60\nbridge_attempt_unsubscribe false"
    yield "# Clients learn their site from this retained message. It is 1 while the link is up, and else 0."
    yield f"notification_topic {ANNOUNCEMENTS}/{site}\nnotifications_local_only true"
    yield "# At QoS 0 nothing waits for the hub's acknowledgement."
    root = f"{PREFIX}/+"
    yield f"topic {root}/{COORDINATOR} in 0\ntopic {root}/down/{site}/# in 0\ntopic {root}/up/{site}/# out 0"
