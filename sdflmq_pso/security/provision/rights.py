"""Who may read and write which topics. Each topic has one writer, which `Topics.origin` names."""

from collections.abc import Iterator
from typing import NamedTuple

from sdflmq_pso.protocol.sensor_topics import DISCOVERY_STATUS, SensorTopics
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.security.provision.register import Identity, Register, SensorRights
from sdflmq_pso.security.roles import OPERATOR
from sdflmq_pso.transport.site import ANNOUNCEMENTS


class Rights(NamedTuple):
    reads: list[str]
    writes: list[str]


def of_users(register: Register, site: str | None) -> Iterator[tuple[str, Identity, Rights]]:
    """The users of a site's broker, or with None those of the hub, where a bridge is named sites/NAME."""
    topics = Topics(register.federation, site)
    for name, identity in register.at(site).items():
        if name == COORDINATOR:
            yield name, identity, _coordinator([topics, *map(topics.at, register.sites)])
        elif name == OPERATOR:
            yield name, identity, _operator(topics)
        else:
            own, more = of_client(topics, name), _gateway(name, identity.sensors)
            yield name, identity, Rights(own.reads + more.reads, own.writes + more.writes)
    for name, broker in () if site else register.sites.items():
        if broker.identity:
            yield f"sites/{name}", broker.identity, _bridge(register, name)


def of_client(topics: Topics, name: str) -> Rights:
    reads = topics.of_client(name)
    writes = [
        topics.member(name),
        topics.timing(name),
        topics.aggregator("+", "+", name),
        topics.inbox("+", name),
    ]
    if topics.site:
        return Rights([*reads, f"{ANNOUNCEMENTS}/{topics.site}"], [*writes, topics.inbox(COORDINATOR, name)])
    return Rights(reads, writes)


def _gateway(name: str, granted: SensorRights | None) -> Rights:
    if not granted:
        return Rights([], [])
    topics = SensorTopics(name, tuple(granted.topics), granted.answers)
    reads, writes = list(topics.filters), list(map(topics.answer, topics.filters))
    if granted.home_assistant:
        return Rights([*reads, DISCOVERY_STATUS], [*writes, topics.availability, topics.discovery("+", "+")])
    return Rights(reads, writes)


def _coordinator(places: list[Topics]) -> Rights:
    hub = places[0]
    writes = [topic for at in places for topic in (at.model, at.role("+"), at.inbox("+", COORDINATOR))]
    return Rights([*hub.of_coordinator(), hub.from_sites()], [hub.coordinator, *writes])


def _operator(topics: Topics) -> Rights:
    plain = [topics.coordinator, topics.member("+"), topics.role("+"), topics.timing("+")]
    at_sites = [topics.from_sites("member"), topics.from_sites("timing"), topics.roles_at_sites]
    return Rights([*plain, *at_sites], [topics.control("+")])


def _bridge(register: Register, site: str) -> Rights:
    """Each client is listed, since `up/SITE/#` would let a site speak under any client's name."""
    topics = Topics(register.federation, site)
    reads, writes = [topics.coordinator, topics.model], []
    for name in register.at(site):
        reads += [topics.role(name), topics.inbox(name, COORDINATOR)]
        writes += [topics.member(name), topics.timing(name), topics.inbox(COORDINATOR, name)]
    return Rights(reads, writes)
