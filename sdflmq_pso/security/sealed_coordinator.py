"""Seals what a coordinator's state machine publishes, and lets it hear only what is authentic. No I/O."""

import logging
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from sdflmq_pso.coordinator.machine import Coordinator, Effect, Event
from sdflmq_pso.coordinator.state import SessionConfig
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Publish, Received, Tick
from sdflmq_pso.protocol.lifecycle import CoordinatorStage
from sdflmq_pso.protocol.messages import (
    SEAL,
    Challenge,
    Chunk,
    JobAssignment,
    Message,
    Offer,
    Presence,
    Probe,
    Refusal,
    Role,
    Status,
)
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name
from sdflmq_pso.security.channel import Channel, Cipher, SessionKey
from sdflmq_pso.security.envelope import BLANK, NOBODY, Card, Envelope, Form, Header, divide, room_within
from sdflmq_pso.security.keys import Keys, check_signature
from sdflmq_pso.security.notes import Grant, Request, Warnings, recipient
from sdflmq_pso.security.register import OPERATOR

log = logging.getLogger(__name__)

CANNOT_SEAL = (
    "this job needs seal, which takes a release that has it, the cryptography package, "
    "and the seal files from provision in its credentials folder"
)


def sealed_session(session: SessionConfig) -> SessionConfig:
    """The session that the machine runs beneath the seal. Its chunks are binary, and leave room for it.

    Numbers as text would show through: a chunk of zeros is shorter than one of noise.
    """
    text = session.codec == "json"
    room = room_within(session.chunk_bytes, text=text)
    return replace(session, codec="binary" if text else session.codec, chunk_bytes=room)


class _Group(NamedTuple):
    generation: int
    key: bytes
    cipher: Cipher

    @classmethod
    def draw(cls, generation: int) -> "_Group":
        key = secrets.token_bytes(32)
        return cls(generation, key, Cipher(key))


@dataclass
class _Client:
    """One process of a client. `met` are the channels of those that it has been introduced to."""

    name: str
    incarnation: str
    topics: Topics
    card: Card
    channel: Channel
    met: set[bytes] = field(default_factory=set)


class SealedCoordinator:
    """`session` is the one that `sealed_session` was given. `revoked` is asked for its keys at each tick."""

    def __init__(
        self,
        machine: Coordinator,
        session: SessionConfig,
        keys: Keys,
        revoked: Callable[[], frozenset[bytes]] = frozenset,
    ) -> None:
        self._machine, self._topics, self._keys, self._revoked = machine, session.topics, keys, revoked
        self._text, self._room = session.codec == "json", room_within(session.chunk_bytes, text=True)
        self._own, self._group = SessionKey(COORDINATOR), _Group.draw(1)
        # Another thread may seal a heartbeat, so a number is drawn in one step.
        self._numbers = count(1)
        self._echoed = 0
        # The session key in the latest status of another coordinator.
        self._rival = NOBODY
        # By channel, by name and incarnation, and by name the process that the machine has admitted.
        self._clients: dict[bytes, _Client] = {}
        self._processes: dict[tuple[str, str], _Client] = {}
        self._admitted: dict[str, str] = {}
        self._warnings = Warnings()
        self._outbox: list[Effect] = []
        will = machine.will
        assert isinstance(will.message, Status)
        envelope = Envelope(
            will.topic, divide(will.message, 0)[0], Header(Form.SIGNED), keys.card(self._own.public), b""
        )
        self.will = replace(will, message=keys.sign(envelope).dump())

    @property
    def subscriptions(self) -> Sequence[str]:
        return self._machine.subscriptions

    @property
    def optional_subscriptions(self) -> Sequence[str]:
        return self._machine.optional_subscriptions

    @property
    def tick_seconds(self) -> float:
        return self._machine.tick_seconds

    def beat_meanwhile(self) -> Publish | None:
        beat = self._machine.beat_meanwhile()
        return self._to_all(beat) if beat else None

    def handle(self, event: Event, now: float) -> list[Effect]:
        events = [event]
        if isinstance(event, Tick):
            events = [*self._revoke(self._revoked()), event]
        elif isinstance(event, Received) and event.payload:
            try:
                events = [Received(event.topic, message)] if (message := self._open(event)) else []
            except InputError as error:
                events = []
                self._warnings.dropped(event.topic, error)
        for heard in events:
            for effect in self._machine.handle(heard, now):
                if isinstance(effect, Publish):
                    self._publish(effect)
                else:
                    self._outbox.append(effect)
        effects, self._outbox = self._outbox, []
        return effects

    def _publish(self, effect: Publish) -> None:
        name, message = recipient(effect.topic), effect.message
        assert not isinstance(message, bytes)
        if name is None:
            self._outbox.append(self._to_all(effect))
            return
        if name == COORDINATOR:
            assert isinstance(message, Probe), "only a probe may leave unsealed"
            self._outbox.append(effect)
            return
        if isinstance(message, JobAssignment):
            self._admitted[name] = message.to
        # Only these two may be for a process that has no job.
        if isinstance(message, Refusal | Challenge):
            client = self._processes.get((name, message.to))
        else:
            client = self._holder(name)
        if not client:
            return
        # The two need each other's keys at once, and asking would cost the round a repeat.
        if isinstance(message, Role | Offer):
            peer = self._holder(message.parent if isinstance(message, Role) else message.relay)
            if peer and peer.channel.id not in client.met:
                self._introduce(client, peer)
        self._outbox.append(replace(effect, message=self._to_one(client, effect.topic, message)))

    def _holder(self, name: str | None) -> _Client | None:
        return self._processes.get((name, self._admitted.get(name, ""))) if name else None

    def _to_one(self, client: _Client, topic: str, message: Message) -> bytes:
        parts = divide(message, self._room)
        envelope = client.channel.close(Form.PAIR, topic, *parts, self._group.generation)
        return envelope.dump(text=self._text or not isinstance(message, Chunk))

    def _to_all(self, effect: Publish) -> Publish:
        message, group, own = effect.message, self._group, self._own.public
        assert not isinstance(message, bytes)
        card = self._keys.card(own, self._rival) if isinstance(message, Status) else None
        header = Header(Form.SIGNED if card else Form.GROUP, own[:8], group.generation, next(self._numbers))
        cover, secret = divide(message, self._room)
        envelope = self._keys.sign(group.cipher.close(Envelope(effect.topic, cover, header, card, secret)))
        return replace(effect, message=envelope.dump(text=self._text or not isinstance(message, Chunk)))

    def _grant(self, client: _Client, peer: _Client | None = None) -> None:
        topic, group = client.topics.inbox(client.name, COORDINATOR), self._group
        peers = {peer.name: peer.card.key.hex()} if peer else {}
        grant = Grant(
            key=group.key.hex(), floor=next(self._numbers), text=self._text, room=self._room, peers=peers
        )
        note = client.channel.close(
            Form.NOTE, topic, BLANK, grant.model_dump_json().encode(), group.generation
        )
        # At QoS 1, the chunks that need it could overtake it.
        self._outbox.append(Publish(topic, note.dump(), qos=0))

    def _introduce(self, client: _Client, peer: _Client) -> None:
        client.met.add(peer.channel.id)
        self._grant(peer, client)
        self._grant(client, peer)

    def _open(self, event: Received) -> bytes | None:
        kind, sender = self._topics.origin(event.topic)
        envelope = Envelope.parse(event.topic, event.payload)
        if self._machine.stage is CoordinatorStage.CLAIMING:
            # The federation may have a live coordinator that does not seal, and its clients are its own.
            cover = envelope.cover if envelope else event.payload
            return cover if sender == COORDINATOR else None
        if not envelope:
            self._unsealed(event, kind, sender)
            return None
        if kind == COORDINATOR:
            return self._status(envelope)
        if kind == "control":
            # A request is for one process, so it cannot be kept to stop the run again after a resume.
            meant = self._keys.check(envelope, OPERATOR, sender).to == self._own.public
            return envelope.cover if meant else None
        if envelope.card:
            return self._signed(envelope, envelope.card, check_name(sender))
        client = self._clients.get(envelope.header.channel)
        if not (client and client.name == sender and (message := client.channel.open(envelope))):
            return None
        self._processes[sender, client.incarnation] = client
        if envelope.header.form == Form.PAIR:
            return message
        if peer := self._holder(Request.parse(message).peer):
            self._introduce(client, peer)
        else:
            self._grant(client)
        return None

    def _unsealed(self, event: Received, kind: str, sender: str) -> None:
        message = wire.parse(event.payload)
        if isinstance(message, Presence) and kind == "member":
            # One that can seal sends these until it has been answered.
            if message.state == "here" and SEAL not in message.features:
                self._refuse(event.topic, check_name(sender), message.incarnation, CANNOT_SEAL)
        elif not isinstance(message, Probe):
            raise InputError("it is not sealed")

    def _refuse(self, topic: str, name: str, incarnation: str, reason: str) -> None:
        """Unsealed, so a client that has been admitted takes no notice of it."""
        inbox = self._topics.at(self._topics.site_of(topic)).inbox(name, COORDINATOR)
        self._warnings.give(f"refused {name}: {reason}")
        self._outbox.append(Publish(inbox, Refusal(to=incarnation, reason=reason)))

    def _status(self, envelope: Envelope) -> bytes | None:
        card, number = self._keys.check(envelope, COORDINATOR, COORDINATOR), envelope.header.number
        if card.key == self._own.public:
            fresh, self._echoed = number > self._echoed, max(number, self._echoed)
            return envelope.cover if fresh else None
        # A live rival shows that it has heard this process. A recording cannot.
        self._rival = card.key
        return envelope.cover if card.to == self._own.public else None

    def _signed(self, envelope: Envelope, card: Card, name: str) -> bytes | None:
        """A client's greeting, or its last will, which is older than its channel."""
        message = wire.parse(envelope.cover)
        check_signature(envelope, card.identity)
        try:
            self._keys.check_card(card, "client", name)
        except InputError as error:
            if isinstance(message, Probe):
                self._refuse(envelope.topic, name, message.incarnation, str(error))
            return None
        if isinstance(message, Probe) and card.to == self._own.public:
            topics = self._topics.at(self._topics.site_of(envelope.topic))
            client = _Client(name, message.incarnation, topics, card, self._own.channel(name, card.key))
            self._grant(self._clients.setdefault(client.channel.id, client))
        return envelope.cover if isinstance(message, Presence) and message.state == "gone" else None

    def _revoke(self, revoked: frozenset[bytes]) -> list[Event]:
        """Change the group's key, and tell the machine that the revoked have left."""
        if revoked <= self._keys.revoked:
            return []
        self._keys = replace(self._keys, revoked=self._keys.revoked | revoked)
        out = {id: client for id, client in self._clients.items() if client.card.identity in revoked}
        log.info(
            "read new revocations, which shut out %d of the clients", len({c.name for c in out.values()})
        )
        if not out:
            return []
        events: list[Event] = []
        for id, client in out.items():
            del self._clients[id]
            if self._processes.pop((client.name, client.incarnation), None):
                topic, reason = client.topics.inbox(client.name, COORDINATOR), "its key was revoked"
                refusal = Refusal(to=client.incarnation, reason=reason)
                self._outbox.append(Publish(topic, self._to_one(client, topic, refusal)))
                left = Presence(state="left", incarnation=client.incarnation, reason=reason)
                events.append(Received(client.topics.member(client.name), wire.dump(left)))
        self._group = _Group.draw(self._group.generation + 1)
        for client in self._clients.values():
            client.met.clear()
        for name in self._admitted:
            if holder := self._holder(name):
                self._grant(holder)
        return events
