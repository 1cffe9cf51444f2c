"""Puts a client's state machine on a broker."""

import logging
import secrets
from collections.abc import Callable
from typing import Any

from sdflmq_pso.client.machine import Client
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import MASK, SEAL
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime.background_start import BackgroundStart
from sdflmq_pso.runtime.driver import Driver, Running, StateMachine
from sdflmq_pso.security.seal.key_files import has_keys, load_keys, must_seal
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.site import site_of

log = logging.getLogger(__name__)

# Puts a client on a network. The function that it is given gets the client's commands.
Connect = Callable[[ClientSettings, Callable[[Any], None]], Running]


def client_driver(settings: ClientSettings, perform: Callable[[Any], None]) -> Running:
    connection = settings.model_dump(include={"site", "client_id", "publish_rate", "byte_rate"})
    address = Address.parse(settings.broker, settings.credentials, **connection)

    def make() -> Driver:
        topics = Topics(settings.federation, site_of(address))
        echo = topics.inbox(settings.name, settings.name)
        return Driver(client_machine(settings, topics), address, perform, settings.slowdown, echoes=[echo])

    return BackgroundStart(address, make, perform) if settings.stays else make()


def client_machine(settings: ClientSettings, topics: Topics) -> StateMachine:
    name, folder, require, keys = settings.name, settings.credentials, set(settings.require), None
    if settings.max_epsilon:
        require.add(MASK)  # A client's share of the noise is enough only inside a masked sum.
    if SEAL in require or must_seal(folder, settings.seal):
        require.add(SEAL)
        keys = load_keys(folder, name)
    elif has_keys(folder):
        try:
            keys = load_keys(folder, name)
        except InputError as error:
            log.warning("%s can join only unsealed jobs: %s", name, error)
    client = Client(
        name,
        topics,
        secrets.token_hex(8),
        aggregates=settings.aggregates,
        patience=settings.patience,
        require=require,
        features=[SEAL] if keys else [],
        stays=settings.stays,
    )
    machine: StateMachine = client
    if keys:
        from sdflmq_pso.security.seal.client import SealedClient

        machine = SealedClient(client, topics, keys, required=SEAL in require)
    return machine
