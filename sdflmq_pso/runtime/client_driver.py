"""Puts a client's state machine on a broker."""

import logging
import secrets
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from sdflmq_pso.client.machine import Client
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import SEAL
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime.driver import Driver, Machine
from sdflmq_pso.security.key_files import has_keys, load_keys
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.site import site_of

if TYPE_CHECKING:
    from sdflmq_pso.security.keys import Keys

log = logging.getLogger(__name__)


def client_driver(
    address: Address,
    federation: str,
    name: str,
    perform: Callable[[Any], None],
    *,
    aggregates: bool,
    patience: float,
    slowdown: float,
    require: Collection[str],
) -> Driver:
    keys = _keys(address, name, required=SEAL in require)
    topics = Topics(federation, site_of(address))
    client = Client(
        name,
        topics,
        secrets.token_hex(8),
        aggregates=aggregates,
        patience=patience,
        require=require,
        features=[SEAL] if keys else [],
    )
    machine: Machine = client
    if keys:
        from sdflmq_pso.security.sealed_client import SealedClient

        machine = SealedClient(client, topics, keys, required=SEAL in require)
    return Driver(machine, address, perform, slowdown, echoes=[client.echo])


def _keys(address: Address, name: str, *, required: bool) -> "Keys | None":
    """Keys that cannot be used must not keep a client from a job that needs none."""
    try:
        return load_keys(address.credentials, name) if required or has_keys(address.credentials) else None
    except InputError as error:
        if required:
            raise
        log.warning("%s can join only unsealed jobs: %s", name, error)
        return None
