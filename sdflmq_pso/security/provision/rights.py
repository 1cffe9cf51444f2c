"""Who may read and write which topics. Each has one writer, whose name `Topics.origin` reads from it."""

from collections.abc import Iterator
from typing import NamedTuple

from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.security.provision.register import Identity, Register
from sdflmq_pso.security.roles import OPERATOR
from sdflmq_pso.transport.site import ANNOUNCEMENTS


class Rights(NamedTuple):
    reads: list[str]
    writes: list[str]


def of_users(register: Register, site: str | None) -> Iterator[tuple[Identity, Rights]]:
    """The users of a site's broker, or with None those of the hub."""
    topics = Topics(register.federation)
    for name, identity in register.at(site).items():
        if name == COORDINATOR:
            yield identity, _coordinator([topics, *map(topics.at, register.sites)])
        elif name == OPERATOR:
            yield identity, _operator(topics)
        elif site:
            # Under a coordinator that knows nothing of sites, it uses the plain topics.
            announcement = Rights([f"{ANNOUNCEMENTS}/{site}"], [])
            yield identity, _union(_client(topics.at(site), name), _client(topics, name), announcement)
        else:
            yield identity, _client(topics, name)
    for name, broker in () if site else register.sites.items():
        if broker.identity:
            yield broker.identity, _bridge(register, name)


def across_a_bridge(register: Register, name: str) -> Rights:
    """The plain topics of a client at a site.

    `trainer/model` is not among them: it would cross every site's link whenever any client has no site. A
    client that misses it gets the model through its inbox.
    """
    topics = Topics(register.federation)
    reads, writes = _client(topics, name)
    return Rights([topic for topic in reads if topic not in (topics.model, topics.coordinator)], writes)


def _client(topics: Topics, name: str) -> Rights:
    own = [
        topics.member(name),
        topics.timing(name),
        topics.aggregator("+", "+", name),
        topics.inbox("+", name),
    ]
    return Rights(topics.of_client(name), [*own, topics.inbox(COORDINATOR, name)] if topics.site else own)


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
    parts = [Rights([topics.coordinator, topics.model, topics.at(None).model], [])]
    for name in register.at(site):
        down = [topics.role(name), topics.inbox(name, COORDINATOR)]
        up = [topics.member(name), topics.timing(name), topics.inbox(COORDINATOR, name)]
        parts += [Rights(down, up), across_a_bridge(register, name)]
    return _union(*parts)


def _union(*parts: Rights) -> Rights:
    return Rights(*(list(dict.fromkeys(topic for part in parts for topic in part[way])) for way in (0, 1)))
