"""Seals what a client's state machine publishes, and lets it hear only what is authentic. No I/O."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sdflmq_pso.client.machine import Client, Effect, Event
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Connected, Publish, Received
from sdflmq_pso.protocol.messages import (
    SEAL,
    Challenge,
    Chunk,
    JobAssignment,
    Message,
    Presence,
    Probe,
    Refusal,
    Status,
)
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name
from sdflmq_pso.security.channel import Channel, Cipher, ReplayWindow, SessionKey
from sdflmq_pso.security.envelope import BLANK, NOBODY, Card, Envelope, Form, Header, divide
from sdflmq_pso.security.keys import Keys, check_signature
from sdflmq_pso.security.notes import Grant, Request, Warnings, recipient

MAX_GREETED = 4
# A key that is lacking is asked for once in this time, and so many at most.
ASKING_SECONDS, MAX_ASKED = 0.5, 256
# So many messages wait for their recipient's key. Chunks do not, since a transfer repairs itself.
MAX_HELD = 256


@dataclass
class _Greeted:
    """A coordinator whose status may be a recording, until it answers under this client's new key."""

    card: Card
    own: SessionKey
    status: Envelope

    @property
    def channel(self) -> Channel:
        return self.own.channel(COORDINATOR, self.card.key)


@dataclass
class _Session:
    """All that this client has from one coordinator."""

    card: Card
    own: SessionKey
    channel: Channel
    grant: Grant
    generation: int
    group: Cipher
    window: ReplayWindow
    last_status: int
    peers: dict[str, Channel] = field(default_factory=dict)
    held: deque[Publish] = field(default_factory=lambda: deque(maxlen=MAX_HELD))


class SealedClient:
    """Until a sealing coordinator has answered it, messages pass as they are. From then on, none does.

    If sealing is `required`, only those pass that let the client refuse an unsealed job, or be refused.
    One that arrives before its key is dropped, and the key asked for: the protocol repeats what matters.
    """

    def __init__(self, machine: Client, topics: Topics, keys: Keys, *, required: bool) -> None:
        self._machine, self._topics, self._keys, self._required = machine, topics, keys, required
        will = machine.will.message
        assert isinstance(will, Presence)
        self._incarnation = will.incarnation
        self.will = self._signed(machine.will.topic, will, keys.card())
        self._session: _Session | None = None
        self._greeted: dict[bytes, _Greeted] = {}
        self._asked: set[str | None] = set()
        self._asked_since = 0.0
        self._warnings = Warnings()
        self._outbox: list[Effect] = []

    @property
    def subscriptions(self) -> Sequence[str]:
        return self._machine.subscriptions

    @property
    def optional_subscriptions(self) -> Sequence[str]:
        return self._machine.optional_subscriptions

    @property
    def tick_seconds(self) -> float:
        return self._machine.tick_seconds

    def handle(self, event: Event, now: float) -> list[Effect]:
        if now - self._asked_since > ASKING_SECONDS:
            self._asked, self._asked_since = set(), now
        heard: Event | None = event
        if isinstance(event, Received) and event.payload:
            try:
                heard = self._open(event)
            except InputError as error:
                heard = None
                self._warnings.dropped(event.topic, error)
        elif isinstance(event, Connected):
            # The retained status comes before the connection can publish.
            self._outbox += [self._hello(one.own.public, one.card.key) for one in self._greeted.values()]
        for effect in self._machine.handle(heard, now) if heard else ():
            if isinstance(effect, Publish):
                self._publish(effect)
            else:
                self._outbox.append(effect)
        effects, self._outbox = self._outbox, []
        return effects

    def _publish(self, effect: Publish) -> None:
        topic, message, session = effect.topic, effect.message, self._session
        assert not isinstance(message, bytes)
        if isinstance(message, Presence):
            # Under a coordinator that knows no sites, the client has turned to the plain topics.
            self._topics = self._topics.at(self._topics.site_of(topic))
        if not session:
            self._outbox.append(effect)
            return
        name = recipient(topic)
        if not (channel := session.channel if name == COORDINATOR else session.peers.get(name or "")):
            self._ask(session, name)
            if not isinstance(message, Chunk):
                session.held.append(effect)
            return
        envelope = channel.close(Form.PAIR, topic, *divide(message, session.grant.room), session.generation)
        payload = envelope.dump(text=session.grant.text or not isinstance(message, Chunk))
        self._outbox.append(Publish(topic, payload, effect.retain, effect.qos))

    def _open(self, event: Received) -> Received | None:
        if not (envelope := Envelope.parse(event.topic, event.payload)):
            return event if self._may_pass(event) else None
        kind, sender = self._topics.origin(event.topic)
        if kind == COORDINATOR:
            return self._status(envelope)
        header, session = envelope.header, self._session
        if header.form == Form.NOTE and sender == COORDINATOR:
            return self._note(envelope)
        if not session:
            return None
        if header.generation > session.generation:
            # Whoever reads what was sent after a revocation has forgotten the peers of before.
            self._ask(session, None)
            return None
        message = None
        if header.form == Form.GROUP and sender == COORDINATOR:
            message = self._from_group(session, envelope)
        elif header.form == Form.PAIR:
            channel = session.channel if sender == COORDINATOR else session.peers.get(sender)
            if channel and channel.id == header.channel:
                message = channel.open(envelope)
            elif sender != COORDINATOR:
                self._ask(session, check_name(sender))
        return Received(event.topic, message) if message else None

    def _may_pass(self, event: Received) -> bool:
        if not (self._session or self._required):
            return True
        message = wire.parse(event.payload)
        if isinstance(message, JobAssignment) and not self._session and SEAL not in message.job.needs:
            return True
        if isinstance(message, Status | Challenge | Refusal) and not self._session:
            return True
        raise InputError("it is not sealed")

    def _from_group(self, session: _Session, envelope: Envelope) -> bytes | None:
        header = envelope.header
        if (header.channel, header.generation) != (session.card.key[:8], session.generation):
            return None
        # Every member has the key, so only the signature shows who wrote it.
        check_signature(envelope, session.card.identity)
        message = session.group.open(envelope)
        return message if session.window.accept(header.number) else None

    def _status(self, envelope: Envelope) -> Received | None:
        session, header, card = self._session, envelope.header, envelope.card
        if not (session and card and card.key == session.card.key):
            self._greet(envelope)
            return None
        check_signature(envelope, session.card.identity)
        # Number 0 is the last will, which the broker sends after each lost connection.
        if 0 < header.number <= session.last_status:
            return None
        session.last_status = max(session.last_status, header.number)
        if header.generation > session.generation:
            self._ask(session, None)
        readable = header.generation == session.generation
        return Received(envelope.topic, session.group.open(envelope) if readable else envelope.cover)

    def _greet(self, envelope: Envelope) -> None:
        status = wire.parse(envelope.cover)
        if not (isinstance(status, Status) and status.state in ("waiting", "running") and envelope.card):
            return
        try:
            card = self._keys.check(envelope, COORDINATOR, COORDINATOR)
        except InputError:
            if not self._session and self._may_ask(COORDINATOR):
                # If this client's keys are the wrong ones, the coordinator can then say so.
                self._outbox.append(self._hello(NOBODY, NOBODY))
            raise
        greeted = self._greeted.pop(card.key, None) or _Greeted(card, SessionKey(self._keys.name), envelope)
        greeted.own.channel(COORDINATOR, card.key)
        self._greeted[card.key] = greeted
        if len(self._greeted) > MAX_GREETED:
            del self._greeted[next(iter(self._greeted))]
        if envelope.header.number > greeted.status.header.number:
            greeted.status = envelope
        self._outbox.append(self._hello(greeted.own.public, card.key))

    def _hello(self, key: bytes, to: bytes) -> Publish:
        topic = self._topics.inbox(COORDINATOR, self._keys.name)
        return self._signed(topic, Probe(incarnation=self._incarnation), self._keys.card(key, to))

    def _note(self, envelope: Envelope) -> Received | None:
        header, session = envelope.header, self._session
        if session and session.channel.id == header.channel:
            if note := session.channel.open(envelope):
                self._take(session, Grant.parse(note), header.generation)
            return None
        greeted = next((one for one in self._greeted.values() if one.channel.id == header.channel), None)
        if not (greeted and (note := greeted.channel.open(envelope))):
            return None
        grant = Grant.parse(note)
        group, window = Cipher(bytes.fromhex(grant.key)), ReplayWindow(grant.floor)
        session = self._session = _Session(
            greeted.card, greeted.own, greeted.channel, grant, header.generation, group, window, grant.floor
        )
        # An answer that was held back must not lead back to an earlier coordinator.
        self._greeted.clear()
        self._take(session, grant, header.generation)
        return Received(greeted.status.topic, greeted.status.cover)

    def _take(self, session: _Session, grant: Grant, generation: int) -> None:
        if generation > session.generation:
            session.generation, session.group = generation, Cipher(bytes.fromhex(grant.key))
            session.peers.clear()
        for name, key in grant.peers.items() if generation == session.generation else ():
            with suppress(InputError):
                session.peers[name] = session.own.channel(name, bytes.fromhex(key))
        for effect in [effect for effect in session.held if recipient(effect.topic) in session.peers]:
            session.held.remove(effect)
            self._publish(effect)

    def _may_ask(self, name: str | None) -> bool:
        allowed = name not in self._asked and len(self._asked) < MAX_ASKED
        self._asked.update([name] if allowed else ())
        return allowed

    def _ask(self, session: _Session, peer: str | None) -> None:
        if self._may_ask(peer):
            topic, note = self._topics.inbox(COORDINATOR, self._keys.name), Request(peer=peer)
            envelope = session.channel.close(
                Form.NOTE, topic, BLANK, note.model_dump_json().encode(), session.generation
            )
            self._outbox.append(Publish(topic, envelope.dump(), qos=0))

    def _signed(self, topic: str, message: Message, card: Card) -> Publish:
        envelope = Envelope(topic, divide(message, 0)[0], Header(Form.SIGNED), card, b"")
        return Publish(topic, self._keys.sign(envelope).dump())
