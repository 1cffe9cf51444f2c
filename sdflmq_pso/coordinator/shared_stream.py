"""A global model on its way to the clients that have no site."""

from collections.abc import Mapping

from sdflmq_pso.coordinator.members import Member
from sdflmq_pso.coordinator.outgoing import OutgoingModel
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Credit
from sdflmq_pso.protocol.sender import Sender
from sdflmq_pso.protocol.window import Window, unasked_chunks

# Many receivers take a while to answer, and an offer repeated to each meanwhile would only slow them.
PAUSE_A_RECEIVER = 0.002


class SharedStream:
    """It is published once, at the pace of the fastest. What a client lacks, it gets by its inbox.

    A client without `streaming` would lose its connection behind a long queue at the broker. So the stream
    keeps to such a client's credit, but only `until` then.
    """

    def __init__(self, model: OutgoingModel, topic: str, window: Window, until: float) -> None:
        self._model, self._topic, self._window, self._until = model, topic, window, until
        self._shared: Sender | None = None
        self._own: dict[str, Sender] = {}
        # Those who listen to the shared topic, and those of them whose credit it keeps to.
        self._listeners: set[str] = set()
        self._pacing: set[str] = set()

    def start(self, members: Mapping[str, Member], now: float) -> list[Publish]:
        model, form, effects = self._model, self._model.usual, []
        listeners = {n: m for n, m in members.items() if not m.alone and model.form_for(n) is form}
        if listeners:
            self._listeners = set(listeners)
            self._pacing = {name for name, member in listeners.items() if not member.streaming}
            for name, member in listeners.items():
                own = self._own[name] = model.sender_to(
                    name, member, form, now, PAUSE_A_RECEIVER * len(members)
                )
                own.cursor = form.chunks.count
            offer = model.offer(form, list(listeners.values()))
            window = None if self._pacing else self._window
            self._shared = Sender(form.chunks, offer, self._topic, window, now, numbers=model.numbers)
            effects = self._shared.start(now, 0 if self._pacing else unasked_chunks(model.chunk_bytes, 1))
        return effects + [e for n, m in members.items() if n not in listeners for e in self.add(n, m, now)]

    def add(self, name: str, member: Member, now: float) -> list[Publish]:
        sender = self._own[name] = self._model.sender_to(name, member, self._model.form_for(name), now)
        return sender.start(now)

    def drop(self, name: str, now: float) -> list[Publish]:
        self._own.pop(name, None)
        self._listeners.discard(name)
        self._pacing.discard(name)
        return self._advance(now)

    def credit(self, name: str, credit: Credit, now: float) -> tuple[list[Publish], int | None]:
        """What to send, and once the client has the model, the bytes that it was sent."""
        own, shared = self._own[name], self._shared if name in self._listeners else None
        if shared and credit.id == self._model.id:
            shared.acknowledge(credit, now)
            shared.upto = max(shared.upto, credit.upto)
        effects = own.credit(credit, now, sent=shared.cursor if shared else None)
        if own.done:
            return self.drop(name, now), own.bytes + (shared.bytes if shared else 0)
        return effects + self._advance(now), None

    def tick(self, now: float) -> list[Publish]:
        if now > self._until:
            self._pacing.clear()
        cursor = self._shared.cursor if self._shared else None
        probes = (
            own.tick(now, cursor if name in self._listeners else None) for name, own in self._own.items()
        )
        return [effect for effects in probes for effect in effects] + self._advance(now)

    def _advance(self, now: float) -> list[Publish]:
        shared = self._shared
        if not (shared and self._listeners) or shared.cursor == self._model.usual.chunks.count:
            return []
        if not shared.paced:
            allowed = [self._own[name].upto for name in self._pacing or self._listeners]
            shared.upto = min(allowed) if self._pacing else max(allowed)
        return shared.send(now)
