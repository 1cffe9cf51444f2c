"""A site's broker: a Mosquitto with a bridge to the hub."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sdflmq_pso.brokers.local import HOST, INSTALL_MOSQUITTO, LocalBroker, find_mosquitto, local_broker
from sdflmq_pso.brokers.site_forwarder import Forwarder
from sdflmq_pso.errors import InputError
from sdflmq_pso.security.mosquitto import run_as_owner
from sdflmq_pso.transport.address import Address, is_loopback
from sdflmq_pso.transport.bridge import bridge
from sdflmq_pso.transport.connection import Connection
from sdflmq_pso.transport.credentials import CA, CERTIFICATE, KEY, Credentials
from sdflmq_pso.transport.site import ANNOUNCEMENTS

log = logging.getLogger(__name__)


@contextmanager
def site_broker(site: str, hub: Address, port: int = 0, host: str = HOST) -> Iterator[LocalBroker]:
    """The hub need not be up yet."""
    # Started by root, Mosquitto gives up root's rights, and could then not read root's keys.
    owner = run_as_owner() if hub.tls else ()
    settings = "\n".join([*owner, *bridge(site, hub.nodes, _login(hub))])
    if not find_mosquitto():
        raise InputError(f"a site's broker needs Mosquitto, which is not installed: {INSTALL_MOSQUITTO}")
    if is_loopback(host) and any(is_loopback(node.host) and node.port == port for node in hub.nodes):
        raise InputError(f"the hub {hub} is this broker itself: give the site another --port")
    with local_broker("mosquitto", port, host, settings) as broker:
        local = Address.parse(broker.url)
        with closing(Forwarder(local, hub)), closing(_link_watch(local, site, hub)):
            yield broker


def _login(hub: Address) -> dict[str, object]:
    credentials = Credentials.load(hub)
    files = {name: path.absolute() for name, path in credentials.files.items()}
    login: dict[str, object] = {
        "remote_username": credentials.username,
        "remote_password": credentials.password,
    }
    if hub.tls:
        system = ssl.get_default_verify_paths()
        login |= {
            "bridge_cafile": files.get(CA, system.cafile),
            "bridge_capath": None if CA in files else system.capath,
            "bridge_certfile": files.get(CERTIFICATE),
            "bridge_keyfile": files.get(KEY, files.get(CERTIFICATE)),
        }
        # Without either, Mosquitto would dial the hub without TLS.
        if not (login["bridge_cafile"] or login["bridge_capath"]):
            raise InputError("this system has no CA certificates for Mosquitto: set SDFLMQ_CA_FILE")
    return {key: value for key, value in login.items() if value}


def _link_watch(local: Address, site: str, hub: Address) -> Connection:
    """Logs each change of the bridge's state."""
    last = None

    def tell(_: str, state: bytes) -> None:
        nonlocal last
        if state != last:
            log.info("the link to the hub at %s is %s", hub, "up" if state == b"1" else "not up; trying")
        last = state

    connection = Connection(
        local, [f"{ANNOUNCEMENTS}/{site}"], on_message=tell, on_state=lambda _: None, on_error=lambda _: None
    )
    connection.open()
    return connection
