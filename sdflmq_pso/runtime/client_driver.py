"""Puts a client's state machine on a broker."""

import secrets
from collections.abc import Callable, Collection
from typing import Any

from sdflmq_pso.client.machine import Client
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime.driver import Driver
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.site import site_of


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
    topics = Topics(federation, site_of(address))
    machine = Client(
        name, topics, secrets.token_hex(8), aggregates=aggregates, patience=patience, require=require
    )
    return Driver(machine, address, perform, slowdown, echoes=[machine.echo])
