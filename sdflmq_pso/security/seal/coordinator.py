"""Seals what a coordinator's state machine publishes, and lets it hear only what is authentic. No I/O."""

import logging
import secrets
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.machine import Coordinator, Effect, Event
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Publish, Received, Tick, Warnings
from sdflmq_pso.protocol.lifecycle import CoordinatorStage
from sdflmq_pso.protocol.messages import (
    SEAL,
    Challenge,
    JobAssignment,
    Message,
    OtherVersion,
    Presence,
    Probe,
    Refusal,
    Role,
    Status,
)
from sdflmq_pso.protocol.topics import COORDINATOR, check_name
from sdflmq_pso.protocol.transfer_messages import Chunk, Offer
from sdflmq_pso.security.roles import OPERATOR
from sdflmq_pso.security.seal.channel import Cipher, EphemeralKey
from sdflmq_pso.security.seal.envelope import (
    BLANK,
    NOBODY,
    Envelope,
    Header,
    SealType,
    Signer,
    room_within,
    split_message,
)
from sdflmq_pso.security.seal.key_messages import KeyDelivery, KeyRequest, recipient
from sdflmq_pso.security.seal.keys import Keys, check_signature
from sdflmq_pso.security.seal.processes import Process, Processes
from sdflmq_pso.tensors.codecs import is_text

log = logging.getLogger(__name__)

CANNOT_SEAL = "this job needs seal, which takes the seal files from provision in its credentials folder"


def sealed_config(config: CoordinatorConfig) -> CoordinatorConfig:
    """The config of the machine beneath the seal. Its chunks are binary, and leave room for it.

    Numbers as text would show through: a chunk of zeros is shorter than one of noise.
    """
    text = is_text(config.settings.codec)
    room = room_within(config.chunk_bytes, text=text)
    settings = config.settings.model_copy(update={"codec": "binary"} if text else {})
    return replace(config, settings=settings, chunk_bytes=room)


class _Group(NamedTuple):
    generation: int
    key: bytes
    cipher: Cipher

    @classmethod
    def draw(cls, generation: int) -> "_Group":
        key = secrets.token_bytes(32)
        return cls(generation, key, Cipher(key))


class SealedCoordinator:
    """`config` is the one that `sealed_config` was given. `revoked` is asked for its keys at each tick."""

    def __init__(
        self,
        machine: Coordinator,
        config: CoordinatorConfig,
        keys: Keys,
        revoked: Callable[[], frozenset[bytes]] = frozenset,
    ) -> None:
        self._machine, self._topics, self._keys, self._revoked = machine, config.topics, keys, revoked
        self.subscriptions = machine.subscriptions
        self.optional_subscriptions = machine.optional_subscriptions
        self._text, self._room = is_text(config.settings.codec), room_within(config.chunk_bytes, text=True)
        self._own, self._group = EphemeralKey(COORDINATOR), _Group.draw(1)
        # Another thread may seal a heartbeat, so a number is drawn in one step.
        self._numbers = count(1)
        # The ephemeral key in the latest status of another coordinator.
        self._rival = NOBODY
        self._processes = Processes()
        self._warnings = Warnings()
        self._outbox: list[Effect] = []
        will = machine.will
        assert isinstance(will.message, Status)
        cleartext, _ = split_message(will.message, 0)
        self.will = replace(will, message=keys.sign_cleartext(will.topic, cleartext, self._own.public))

    @property
    def deadline(self) -> float:
        return self._machine.deadline

    def heartbeats(self) -> list[Publish]:
        return [sealed for beat in self._machine.heartbeats() if (sealed := self._seal(beat))]

    def handle(self, event: Event, now: float) -> list[Effect]:
        events = [event]
        if isinstance(event, Tick):
            events = [*self._revoke(self._revoked()), event]
        elif isinstance(event, Received) and event.payload:
            try:
                events = [opened] if (opened := self._open(event)) else []
            except InputError as error:
                events = []
                self._warnings.give(f"dropped a message on {event.topic!r:.200}: {error}")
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
        if name and isinstance(message, JobAssignment):
            self._processes.admit(name, message.to)
        # A client is sent its parent's or relay's key unasked, since asking would delay the round.
        if name and isinstance(message, Role | Offer) and (client := self._processes.admitted(name)):
            peer = self._processes.admitted(message.parent if isinstance(message, Role) else message.relay)
            if peer and peer not in client.peers:
                self._introduce(client, peer)
        if sealed := self._seal(effect):
            self._outbox.append(sealed)

    def _seal(self, effect: Publish) -> Publish | None:
        name, message = recipient(effect.topic), effect.message
        assert not isinstance(message, bytes)
        if name is None:
            return self._to_all(effect)
        if name == COORDINATOR:
            assert isinstance(message, Probe), "only a probe may leave unsealed"
            return effect
        # Only these two may be for a process that has no job.
        if isinstance(message, Refusal | Challenge):
            client = self._processes.find(name, message.to)
        else:
            client = self._processes.admitted(name)
        return replace(effect, message=self._to_one(client, effect.topic, message)) if client else None

    def _to_one(self, client: Process, topic: str, message: Message) -> bytes:
        parts = split_message(message, self._room)
        envelope = client.channel.close(SealType.DIRECT, topic, *parts, self._group.generation)
        return envelope.dump(text=self._text or not isinstance(message, Chunk))

    def _to_all(self, effect: Publish) -> Publish:
        message, group, own = effect.message, self._group, self._own.public
        assert not isinstance(message, bytes)
        signer = self._keys.signer(own, self._rival) if isinstance(message, Status) else None
        header = Header(
            SealType.SIGNED if signer else SealType.GROUP, own[:8], group.generation, next(self._numbers)
        )
        cleartext, secret = split_message(message, self._room)
        envelope = self._keys.sign(
            group.cipher.close(Envelope(effect.topic, cleartext, header, signer, secret))
        )
        return replace(effect, message=envelope.dump(text=self._text or not isinstance(message, Chunk)))

    def _deliver_keys(self, client: Process, peer: Process | None = None) -> None:
        topic, group = client.topics.inbox(client.name, COORDINATOR), self._group
        peers = {peer.name: peer.signer.key.hex()} if peer else {}
        delivery = KeyDelivery(
            key=group.key.hex(), floor=next(self._numbers), text=self._text, room=self._room, peers=peers
        )
        envelope = client.channel.close(
            SealType.KEYS, topic, BLANK, delivery.model_dump_json().encode(), group.generation
        )
        # At QoS 1, the chunks that need it could overtake it.
        self._outbox.append(Publish(topic, envelope.dump(), qos=0))

    def _introduce(self, client: Process, peer: Process) -> None:
        client.peers.add(peer)
        self._deliver_keys(peer, client)
        self._deliver_keys(client, peer)

    def _open(self, event: Received) -> Received | None:
        kind, sender = self._topics.origin(event.topic)
        envelope = Envelope.parse(event.topic, event.payload)
        if kind == COORDINATOR and self._machine.stage is not CoordinatorStage.CLAIMING:
            return self._status(event, envelope)
        message = self._message(event, envelope, kind, sender)
        return Received(event.topic, message) if message else None

    def _message(self, event: Received, envelope: Envelope | None, kind: str, sender: str) -> bytes | None:
        if self._machine.stage is CoordinatorStage.CLAIMING:
            # The federation may have a live coordinator that does not seal, and its clients are its own.
            cleartext = envelope.cleartext if envelope else event.payload
            return cleartext if sender == COORDINATOR else None
        if not envelope:
            return self._unsealed(event, kind, sender)
        if kind == "control":
            # A request is for one process, so it cannot be kept to stop the run again after a resume.
            meant = self._keys.check(envelope, OPERATOR, sender).to == self._own.public
            return envelope.cleartext if meant else None
        if envelope.signer:
            return self._signed(envelope, envelope.signer, check_name(sender))
        named = self._processes.named(sender)
        client = next((one for one in named if one.channel.id == envelope.header.channel), None)
        if not (client and (message := client.channel.open(envelope))):
            return None
        self._processes.confirm(client)
        if envelope.header.type == SealType.DIRECT:
            if kind == "member" and _has_left(envelope):
                self._processes.remove(client)
            return message
        if peer := self._processes.admitted(KeyRequest.parse(message).peer):
            self._introduce(client, peer)
        else:
            self._deliver_keys(client)
        return None

    def _unsealed(self, event: Received, kind: str, sender: str) -> bytes | None:
        message = wire.parse(event.payload)
        if isinstance(message, Probe):
            return event.payload
        if isinstance(message, Presence) and kind == "member":
            # One that can seal sends these until it has been answered.
            if message.state == "here" and SEAL not in message.features:
                self._refuse(event.topic, check_name(sender), message.session, CANNOT_SEAL)
        elif isinstance(message, OtherVersion) and kind == "member":
            self._refuse(event.topic, check_name(sender), message.session, message.objection)
        else:
            raise InputError("it is not sealed")
        return None

    def _refuse(self, topic: str, name: str, session: str, reason: str) -> None:
        """The refusal is not sealed, so only a client that has no keys from us will believe it."""
        inbox = self._topics.at(self._topics.site_of(topic)).inbox(name, COORDINATOR)
        self._warnings.give(f"refused {name}: {reason}")
        self._outbox.append(Publish(inbox, Refusal(to=session, reason=reason)))

    def _status(self, event: Received, envelope: Envelope | None) -> Received | None:
        if envelope:
            signer = self._keys.check(envelope, COORDINATOR, COORDINATOR)
            if signer.key == self._own.public and envelope.header.number:
                return None
            self._rival = self._rival if signer.key == self._own.public else signer.key
            # A live rival shows that it has heard this process. A recording cannot.
            if signer.to == self._own.public:
                return Received(event.topic, envelope.cleartext)
        # Whatever it is, it has replaced the retained status. A stranger's probe has that published again.
        return Received(self._topics.inbox(COORDINATOR, COORDINATOR), wire.dump(Probe(session="-")))

    def _signed(self, envelope: Envelope, signer: Signer, name: str) -> bytes | None:
        """A client's greeting, or its last will, which is older than its channel."""
        message = wire.parse(envelope.cleartext)
        check_signature(envelope, signer.identity)
        try:
            self._keys.check_signer(signer, "client", name)
        except InputError as error:
            if isinstance(message, Probe):
                self._refuse(envelope.topic, name, message.session, str(error))
            return None
        if isinstance(message, Probe) and signer.to == self._own.public:
            self._answer_greeting(envelope.topic, name, message.session, signer)
        return envelope.cleartext if isinstance(message, Presence) and message.state == "gone" else None

    def _answer_greeting(self, topic: str, name: str, session: str, signer: Signer) -> None:
        client = next((one for one in self._processes.named(name) if one.signer == signer), None)
        if not client:
            # The random id makes new keys, so a replayed greeting cannot revive a forgotten channel.
            channel = self._own.channel(name, signer.key, secrets.token_bytes(8))
            client = Process(name, session, self._topics.at(self._topics.site_of(topic)), signer, channel)
            self._processes.add(client)
        self._deliver_keys(client)

    def _revoke(self, revoked: frozenset[bytes]) -> list[Event]:
        """Change the group key, and tell the machine that the revoked have left.

        The key changes even if no revoked process is known: one that was forgotten may still hold it.
        """
        if revoked <= self._keys.revoked:
            return []
        log.info("read %d new revocations, and changed the group key", len(revoked - self._keys.revoked))
        self._keys = replace(self._keys, revoked=self._keys.revoked | revoked)
        events = [self._expel(one) for one in self._processes if one.signer.identity in revoked]
        self._group = _Group.draw(self._group.generation + 1)
        for client in self._processes:
            client.peers.clear()
            if client.admitted:
                self._deliver_keys(client)
        return [event for event in events if event]

    def _expel(self, client: Process) -> Event | None:
        self._processes.remove(client)
        if not client.confirmed:
            return None
        topic, reason = client.topics.inbox(client.name, COORDINATOR), "its key was revoked"
        refusal = Refusal(to=client.session, reason=reason)
        self._outbox.append(Publish(topic, self._to_one(client, topic, refusal)))
        left = Presence(state="left", session=client.session, reason=reason)
        return Received(client.topics.member(client.name), wire.dump(left))


def _has_left(envelope: Envelope) -> bool:
    message = wire.parse(envelope.cleartext) if envelope.cleartext != BLANK else None
    return isinstance(message, Presence) and message.state == "left"
