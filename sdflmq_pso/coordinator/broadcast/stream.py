"""A global model on its way to the clients of one site, or to those that have no site."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from sdflmq_pso.coordinator.broadcast.outgoing import Encoding, OutgoingModel
from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer.sender import FIRST_PAUSE, Sender
from sdflmq_pso.protocol.transfer.window import Window, unasked_chunks
from sdflmq_pso.protocol.transfer_messages import Credit

# Many receivers take a while to answer, and an offer repeated to each meanwhile would only slow them.
PAUSE_A_RECEIVER = 0.002
# After this many repeats without progress, another way is tried.
STALLS = 4


@dataclass
class _Receiver:
    member: Participant
    encoding: Encoding
    # For what it needs by its inbox.
    sender: Sender
    # Whether it hears the shared topic, and whether it gets what it lacks from a neighbour.
    listens: bool
    follows: bool


class Stream:
    """The model is published once, at the pace of the fastest, and what a client lacks goes to its inbox.

    At a site only one client, the relay, answers the coordinator. The others follow: they get their gaps from
    a neighbour that has the model, so that it crosses the site's link once.
    """

    def __init__(self, model: OutgoingModel, topics: Topics, window: Window) -> None:
        self._model, self._topics, self._window = model, topics, window
        self._receivers: dict[str, _Receiver] = {}
        self._holders: list[str] = []
        self._shared: Sender | None = None
        self._listeners = self._inbox_bytes = 0
        # The shared topic waits, until this time at most, for those who first have to subscribe to it.
        self._subscribing: set[str] = set()
        self._starts_at = math.inf

    @property
    def bytes(self) -> int:
        """What has left the coordinator."""
        senders = [self._shared, *(own.sender for own in self._receivers.values())]
        return self._inbox_bytes + sum(sender.bytes for sender in senders if sender)

    @property
    def deadline(self) -> float:
        return min([self._starts_at, *(own.sender.deadline for own in self._receivers.values())])

    def start(self, members: Mapping[str, Participant], now: float) -> list[Publish]:
        model, site, effects = self._model, self._topics.site, []
        able = {name: member for name, member in members.items() if not member.slow_download}
        encoding, listeners = self._choose_shared(able)
        relay = min(listeners, key=lambda name: members[name].download or 0) if site and listeners else None
        for name, member in listeners.items():
            sender = model.sender_to(
                name, member, encoding, now, PAUSE_A_RECEIVER * len(members), shared=True
            )
            sender.cursor = encoding.chunks.count
            follows = relay not in (None, name)
            self._receivers[name] = _Receiver(member, encoding, sender, listens=True, follows=follows)
            if not member.subscribed:
                self._subscribing.add(name)
                effects += sender.start(now)
        if listeners:
            offer, topic = model.offer(encoding, list(listeners.values()), relay), self._topics.model
            self._shared = Sender(encoding.chunks, offer, topic, self._window, now, numbers=model.numbers)
            self._listeners, self._starts_at = len(listeners), now + FIRST_PAUSE
        effects += self._advance(now)
        return effects + [e for n, m in members.items() if n not in listeners for e in self.add(n, m, now)]

    def add(self, name: str, member: Participant, now: float) -> list[Publish]:
        follows = bool(self._topics.site and (self._holders or self._receivers))
        return self._place(name, member, now, follows=follows)

    def drop(self, name: str, now: float) -> list[Publish]:
        self._forget(name)
        if name in self._holders:
            self._holders.remove(name)
        return self._choose_relay(now) + self._advance(now)

    def credit(self, name: str, credit: Credit, now: float) -> tuple[list[Publish], int | None]:
        """What to send, and once the client has the model, the bytes that it was sent."""
        own, model = self._receivers[name], self._model
        if not model.covers(credit.id):
            return [], None
        if credit.holds is not None:
            return self._declined(name, credit, now), None
        self._subscribing.discard(name)
        shared, sender = self._shared if own.listens else None, own.sender
        if credit.done:
            size = sender.bytes + (self._shared.bytes if self._shared and (own.listens or own.follows) else 0)
            return self._finish(name, now), size
        if own.follows:
            if credit.upto > sender.upto:
                sender.upto = credit.upto
                sender.timer.reset(now)
            return self._advance(now), None
        if shared:
            shared.acknowledge(credit, now)
            shared.upto = max(shared.upto, credit.upto)
        return sender.credit(credit, now, shared.cursor if shared else None) + self._advance(now), None

    def tick(self, now: float) -> list[Publish]:
        effects = self._advance(now)
        for name, own in list(self._receivers.items()):
            timer = own.sender.timer
            if not timer.fires(now):
                continue
            stalled = timer.stalls > STALLS
            if own.follows and not self._holders:
                timer.reset(now)
            elif own.follows:
                effects += self._serve(name, now) if stalled else self._refer(name)
            elif stalled and self._topics.site and not self._holders and len(self._receivers) > 1:
                # The relay goes to the back of the line.
                self._receivers[name], own.follows = self._receivers.pop(name), True
                effects += self._choose_relay(now)
            else:
                effects += own.sender.probe(self._shared.cursor if self._shared and own.listens else None)
        return effects

    def _choose_shared(self, members: Mapping[str, Participant]) -> tuple[Encoding, dict[str, Participant]]:
        """The encoding for the shared topic, and those who will take the model from there."""
        whole = self._model.whole
        encodings = {name: self._model.encoding_for(member) for name, member in members.items()}
        counts = Counter(own for own in encodings.values() if own is not whole)
        if counts and 2 * counts.total() >= len(members):
            shared = counts.most_common(1)[0][0]
            return shared, {name: member for name, member in members.items() if encodings[name] is shared}
        # One that is subscribed gets these bytes in any case, and at a site they have crossed the link.
        return whole, {
            name: member
            for name, member in members.items()
            if encodings[name] is whole or member.subscribed or member.site
        }

    def _declined(self, name: str, credit: Credit, now: float) -> list[Publish]:
        """A client cannot use the differences that it was offered, and says which models it holds."""
        own = self._receivers[name]
        if credit.id != own.encoding.chunks.id or own.encoding is self._model.whole:
            return []  # It has overheard what is meant for others.
        own.member.holds = credit.holds or ()
        if self._model.encoding_for(own.member) is own.encoding:
            own.member.holds = ()
        return self._place(name, own.member, now, follows=own.follows) + self._advance(now)

    def _advance(self, now: float) -> list[Publish]:
        if not (self._shared and self._listeners):
            self._starts_at = math.inf
            return []
        if self._starts_at == math.inf:
            return self._shared.send(now)
        if self._subscribing and now < self._starts_at:
            return []
        self._starts_at = math.inf
        return self._shared.start(now, unasked_chunks(self._model.chunk_bytes, 1))

    def _finish(self, name: str, now: float) -> list[Publish]:
        repaired = self._receivers[name].sender.bytes
        self._forget(name)
        self._holders.append(name)
        effects = self._advance(now)
        for other, own in self._receivers.items() if len(self._holders) == 1 else ():
            if own.follows:
                own.sender.timer.reset(now)
                # What the relay got by its inbox, the others lack too.
                effects += self._refer(other) if repaired or not own.listens else []
        return effects

    def _forget(self, name: str) -> None:
        self._subscribing.discard(name)
        if own := self._receivers.pop(name, None):
            self._listeners -= own.listens
            self._inbox_bytes += own.sender.bytes

    def _choose_relay(self, now: float) -> list[Publish]:
        if self._holders or not self._receivers or not all(own.follows for own in self._receivers.values()):
            return []
        return self._serve(next(iter(self._receivers)), now)

    def _serve(self, name: str, now: float) -> list[Publish]:
        """Send a follower the model by its inbox. It keeps the chunks of that which it has."""
        return self._place(name, self._receivers[name].member, now, follows=False)

    def _place(self, name: str, member: Participant, now: float, *, follows: bool) -> list[Publish]:
        """From now on this client gets the model from a neighbour if it `follows`, and else by its inbox."""
        self._forget(name)
        encoding = self._model.encoding_for(member)
        sender = self._model.sender_to(name, member, encoding, now)
        self._receivers[name] = _Receiver(member, encoding, sender, listens=False, follows=follows)
        return self._refer(name) if follows else sender.start(now)

    def _refer(self, name: str) -> list[Publish]:
        """Tell a follower which neighbour to ask, if any has the model yet. Each repeat names another."""
        if not self._holders:
            return []
        own, whole = self._receivers[name], self._model.whole
        offer = self._model.offer(
            whole, [own.member], self._holders[own.sender.timer.stalls % len(self._holders)]
        )
        return [Publish(self._topics.inbox(name, COORDINATOR), offer)]
