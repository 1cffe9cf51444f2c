"""Seals what a client's state machine publishes, and lets it hear only what is authentic. No I/O."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sdflmq_pso.client.machine import Client, Effect, Event
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Connected, Publish, Received, Warnings
from sdflmq_pso.protocol.messages import (
    SEAL,
    Challenge,
    JobAssignment,
    Message,
    OtherVersion,
    Presence,
    Probe,
    Refusal,
    Status,
)
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name
from sdflmq_pso.protocol.transfer_messages import Chunk
from sdflmq_pso.security.seal.channel import Channel, Cipher, EphemeralKey, ReplayWindow
from sdflmq_pso.security.seal.envelope import BLANK, NOBODY, Envelope, SealType, Signer, split_message
from sdflmq_pso.security.seal.key_messages import KeyDelivery, KeyRequest, recipient
from sdflmq_pso.security.seal.keys import Keys, check_signature

MAX_GREETED = 4
# In this many seconds, a missing key is asked for only once, and at most this many keys are.
ASKING_SECONDS, MAX_ASKED = 0.5, 256
# The most messages that wait for their recipient's key. Chunks are dropped, since transfers repeat them.
MAX_HELD = 256


@dataclass
class _Greeted:
    """A coordinator whose status may be a recording, until it answers under this client's new key."""

    signer: Signer
    own: EphemeralKey
    status: Envelope


@dataclass
class _Keyring:
    """The keys that this client has from one coordinator."""

    signer: Signer
    own: EphemeralKey
    channel: Channel
    delivery: KeyDelivery
    generation: int
    group: Cipher
    window: ReplayWindow
    last_status: int
    peers: dict[str, Channel] = field(default_factory=dict)
    # Every channel to a peer so far, by its name and key. None may be derived twice.
    derived: dict[tuple[str, str], Channel] = field(default_factory=dict)
    held: deque[Publish] = field(default_factory=lambda: deque(maxlen=MAX_HELD))

    def channel_to(self, name: str, key: str) -> Channel:
        if (name, key) not in self.derived:
            public = bytes.fromhex(key)
            # Both ends work out the same id.
            id = bytes(a ^ b for a, b in zip(public[:8], self.own.public, strict=False))
            self.derived[name, key] = self.own.channel(name, public, id)
        return self.derived[name, key]


class SealedClient:
    """Until a sealing coordinator has answered it, messages pass as they are. From then on, none does.

    If sealing is `required`, only those pass that let the client refuse an unsealed job, or be refused.
    One that arrives before its key is dropped, and the key asked for: the protocol repeats what matters.
    """

    def __init__(self, machine: Client, topics: Topics, keys: Keys, *, required: bool) -> None:
        self._machine, self._topics, self._keys, self._required = machine, topics, keys, required
        self.optional_subscriptions = machine.optional_subscriptions
        will = machine.will.message
        assert isinstance(will, Presence)
        self._session = will.session
        self.will = self._signed(machine.will.topic, will)
        self._keyring: _Keyring | None = None
        self._greeted: dict[bytes, _Greeted] = {}
        # When the latest status of an unknown coordinator came, and when its greeting is repeated.
        self._greeted_at = self._greet_again = self._now = 0.0
        self._asked: set[str | None] = set()
        self._asked_since = 0.0
        self._warnings = Warnings()
        self._outbox: list[Effect] = []

    @property
    def subscriptions(self) -> Sequence[str]:
        return self._machine.subscriptions

    @property
    def deadline(self) -> float:
        return min(self._machine.deadline, self._greet_again if self._greeted else math.inf)

    def handle(self, event: Event, now: float) -> list[Effect]:
        if now - self._asked_since > ASKING_SECONDS:
            self._asked, self._asked_since = set(), now
        heard: Event | None = event
        self._now = now
        if isinstance(event, Received) and event.payload:
            try:
                heard = self._open(event)
            except InputError as error:
                heard = None
                self._warnings.give(f"dropped a message on {event.topic!r:.200}: {error}")
        elif isinstance(event, Connected) or now >= self._greet_again:
            # The retained status comes before the connection can publish, and no other status may follow it.
            self._greet_again = now + max(1, (now - self._greeted_at) / 2)
            self._outbox += [self._hello(one.own.public, one.signer.key) for one in self._greeted.values()]
        for effect in self._machine.handle(heard, now) if heard else ():
            if isinstance(effect, Publish):
                self._publish(effect)
            else:
                self._outbox.append(effect)
        effects, self._outbox = self._outbox, []
        return effects

    def _publish(self, effect: Publish) -> None:
        topic, message, keyring = effect.topic, effect.message, self._keyring
        assert not isinstance(message, bytes)
        if not keyring:
            self._outbox.append(effect)
            return
        name = recipient(topic)
        if not (channel := keyring.channel if name == COORDINATOR else keyring.peers.get(name or "")):
            self._ask(keyring, name)
            if not isinstance(message, Chunk):
                keyring.held.append(effect)
            return
        envelope = channel.close(
            SealType.DIRECT, topic, *split_message(message, keyring.delivery.room), keyring.generation
        )
        payload = envelope.dump(text=keyring.delivery.text or not isinstance(message, Chunk))
        self._outbox.append(Publish(topic, payload, effect.retain, effect.qos))

    def _open(self, event: Received) -> Received | None:
        if not (envelope := Envelope.parse(event.topic, event.payload)):
            return event if self._may_pass(event) else None
        kind, sender = self._topics.origin(event.topic)
        if kind == COORDINATOR:
            return self._status(envelope)
        header, keyring = envelope.header, self._keyring
        if header.type == SealType.KEYS and sender == COORDINATOR:
            return self._receive_keys(envelope)
        if not keyring:
            return None
        if header.generation > keyring.generation:
            # Whoever reads what was sent after a revocation has forgotten the peers of before.
            self._ask(keyring, None)
            return None
        message = None
        if header.type == SealType.GROUP and sender == COORDINATOR:
            message = self._from_group(keyring, envelope)
        elif header.type == SealType.DIRECT:
            channel = keyring.channel if sender == COORDINATOR else keyring.peers.get(sender)
            if channel and channel.id == header.channel:
                message = channel.open(envelope)
            elif sender != COORDINATOR:
                self._ask(keyring, check_name(sender))
        return Received(event.topic, message) if message else None

    def _may_pass(self, event: Received) -> bool:
        if not (self._keyring or self._required):
            return True
        message = wire.parse(event.payload)
        if isinstance(message, JobAssignment) and not self._keyring and SEAL not in message.job.needs:
            return True
        if isinstance(message, Status | OtherVersion | Challenge | Refusal) and not self._keyring:
            return True
        raise InputError("it is not sealed")

    def _from_group(self, keyring: _Keyring, envelope: Envelope) -> bytes | None:
        header = envelope.header
        if (header.channel, header.generation) != (keyring.signer.key[:8], keyring.generation):
            return None
        # Every member has the key, so only the signature shows who wrote it.
        check_signature(envelope, keyring.signer.identity)
        message = keyring.group.open(envelope)
        return message if keyring.window.accept(header.number) else None

    def _status(self, envelope: Envelope) -> Received | None:
        keyring, header, signer = self._keyring, envelope.header, envelope.signer
        if not (keyring and signer and signer.key == keyring.signer.key):
            return self._greet(envelope)
        check_signature(envelope, keyring.signer.identity)
        # Number 0 is the last will, which the broker sends after each lost connection. The latest status may
        # come again, as it does when a site's link is back, and calls a silent client.
        if 0 < header.number < keyring.last_status:
            return None
        keyring.last_status = max(keyring.last_status, header.number)
        if header.generation > keyring.generation:
            self._ask(keyring, None)
        readable = header.generation == keyring.generation
        return Received(envelope.topic, keyring.group.open(envelope) if readable else envelope.cleartext)

    def _greet(self, envelope: Envelope) -> Received | None:
        status = wire.parse(envelope.cleartext)
        if isinstance(status, OtherVersion):
            return Received(envelope.topic, envelope.cleartext)
        if not (isinstance(status, Status) and status.state in ("waiting", "running") and envelope.signer):
            self._greeted.pop(envelope.signer.key if envelope.signer else NOBODY, None)
            return None
        try:
            signer = self._keys.check(envelope, COORDINATOR, COORDINATOR)
        except InputError:
            if not self._keyring and self._may_ask(COORDINATOR):
                # If this client's keys are the wrong ones, the coordinator can then say so.
                self._outbox.append(self._hello(NOBODY, NOBODY))
            raise
        greeted = self._greeted.pop(signer.key, None) or _Greeted(
            signer, EphemeralKey(self._keys.name), envelope
        )
        self._greeted[signer.key] = greeted
        if len(self._greeted) > MAX_GREETED:
            del self._greeted[next(iter(self._greeted))]
        if envelope.header.number > greeted.status.header.number:
            greeted.status = envelope
        self._greeted_at, self._greet_again = self._now, self._now + 1
        self._outbox.append(self._hello(greeted.own.public, signer.key))
        return None

    def _hello(self, key: bytes, to: bytes) -> Publish:
        topic = self._topics.inbox(COORDINATOR, self._keys.name)
        return self._signed(topic, Probe(session=self._session), key, to)

    def _receive_keys(self, envelope: Envelope) -> Received | None:
        header, keyring = envelope.header, self._keyring
        if keyring and keyring.channel.id == header.channel:
            if message := keyring.channel.open(envelope):
                self._take(keyring, KeyDelivery.parse(message), header.generation)
            return None
        for greeted in self._greeted.values():
            # It may be another coordinator's answer, or one to an earlier process of this client.
            with suppress(InputError):
                channel = greeted.own.channel(COORDINATOR, greeted.signer.key, header.channel)
                delivery = KeyDelivery.parse(channel.open(envelope) or b"")
                break
        else:
            return None
        group, floor = Cipher(bytes.fromhex(delivery.key)), delivery.floor
        keyring = self._keyring = _Keyring(
            greeted.signer,
            greeted.own,
            channel,
            delivery,
            header.generation,
            group,
            ReplayWindow(floor),
            greeted.status.header.number,
        )
        # An answer that was held back must not lead back to an earlier coordinator.
        self._greeted.clear()
        self._take(keyring, delivery, header.generation)
        return Received(greeted.status.topic, greeted.status.cleartext)

    def _take(self, keyring: _Keyring, delivery: KeyDelivery, generation: int) -> None:
        if generation > keyring.generation:
            keyring.generation, keyring.group = generation, Cipher(bytes.fromhex(delivery.key))
            keyring.peers.clear()
        for name, key in delivery.peers.items() if generation == keyring.generation else ():
            with suppress(InputError):
                keyring.peers[name] = keyring.channel_to(name, key)
        for effect in [effect for effect in keyring.held if recipient(effect.topic) in keyring.peers]:
            keyring.held.remove(effect)
            self._publish(effect)

    def _may_ask(self, name: str | None) -> bool:
        allowed = name not in self._asked and len(self._asked) < MAX_ASKED
        self._asked.update([name] if allowed else ())
        return allowed

    def _ask(self, keyring: _Keyring, peer: str | None) -> None:
        if self._may_ask(peer):
            topic, request = self._topics.inbox(COORDINATOR, self._keys.name), KeyRequest(peer=peer)
            envelope = keyring.channel.close(
                SealType.KEYS, topic, BLANK, request.model_dump_json().encode(), keyring.generation
            )
            self._outbox.append(Publish(topic, envelope.dump(), qos=0))

    def _signed(self, topic: str, message: Message, key: bytes = NOBODY, to: bytes = NOBODY) -> Publish:
        return Publish(topic, self._keys.sign_cleartext(topic, split_message(message, 0)[0], key, to))
