"""A site's broker: a Mosquitto with a link to the hub."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from sdflmq_pso.brokers.local import (
    HOST,
    INSTALL_MOSQUITTO,
    LocalBroker,
    find_mosquitto,
    local_broker,
    node_at,
)
from sdflmq_pso.brokers.site_forwarder import Forwarder
from sdflmq_pso.errors import InputError
from sdflmq_pso.transport.address import Address, is_loopback
from sdflmq_pso.transport.bridge import bridge, check_bridged
from sdflmq_pso.transport.credentials import Credentials
from sdflmq_pso.transport.site import ANNOUNCEMENTS

# Only a bridge can announce the site before the first client asks. This one leads back to its own broker.
_ANNOUNCER = """connection announcer
address {node.host}:{node.port}
notification_topic {topic}
notifications_local_only true
topic sdflmq/unused out 0"""


@contextmanager
def site_broker(site: str, hub: Address, port: int = 0, host: str = HOST) -> Iterator[LocalBroker]:
    """The hub need not be up yet."""
    check_bridged(site)
    if not find_mosquitto():
        raise InputError(f"a site's broker needs Mosquitto, which is not installed: {INSTALL_MOSQUITTO}")
    if is_loopback(host) and any(is_loopback(node.host) and node.port == port for node in hub.nodes):
        raise InputError(f"the hub {hub} is this broker itself: give the site another --port")
    node = node_at(host, port)
    # A Mosquitto bridge has no throttle or WebSockets, and could not share an identity's one session.
    needs = (Credentials.load(hub).username, hub.tls, hub.client_id, hub.publish_rate, hub.byte_rate)
    if bridged := not (any(needs) or any(other.path for other in hub.nodes)):
        settings = "\n".join(bridge(site, hub.nodes, {}))
    else:
        settings = _ANNOUNCER.format(node=node, topic=f"{ANNOUNCEMENTS}/{site}")
        hub = replace(hub, client_id=hub.client_id or f"sdflmq-site-{site}")
    with (
        local_broker("mosquitto", node.port, host, settings) as broker,
        closing(Forwarder(site, Address((node,)), hub, bridged=bridged)),
    ):
        yield broker
