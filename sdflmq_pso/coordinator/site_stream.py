"""A global model on its way to a site. It crosses the site's link once, and is repaired within the site."""

from collections.abc import Mapping
from dataclasses import dataclass

from sdflmq_pso.coordinator.members import Member
from sdflmq_pso.coordinator.outgoing import OutgoingModel
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Credit
from sdflmq_pso.protocol.sender import RetryTimer, Sender
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.window import Window, unasked_chunks

# After this many repeats without progress, another way is tried.
STALLS = 4


@dataclass
class _Waiting:
    member: Member
    timer: RetryTimer
    progress: int = 0
    # Set once its neighbours have failed it.
    direct: Sender | None = None


class SiteStream:
    """All hear the stream, and one of them, the relay, answers it. The others then get their gaps from it."""

    def __init__(self, model: OutgoingModel, topic: str, window: Window) -> None:
        self._model, self._topic, self._window = model, topic, window
        self._waiting: dict[str, _Waiting] = {}
        self._holders: list[str] = []
        self._relay: tuple[str, Sender] | None = None
        self._senders: list[Sender] = []

    @property
    def bytes(self) -> int:
        """What has crossed the link."""
        return sum(sender.bytes for sender in self._senders)

    def start(self, members: Mapping[str, Member], now: float) -> list[Publish]:
        # The best relay can take the differences, and was quickest last time.
        order = sorted(members, key=lambda n: (n not in self._model.holders, members[n].download or 0))
        self._waiting = {name: _Waiting(members[name], RetryTimer(now)) for name in order}
        return self._choose_relay(now, unasked_chunks(self._model.chunk_bytes, 1))

    def add(self, name: str, member: Member, now: float) -> list[Publish]:
        self._waiting[name] = _Waiting(member, RetryTimer(now))
        return [self._refer(name)] if self._holders else self._choose_relay(now)

    def drop(self, name: str, now: float) -> list[Publish]:
        self._waiting.pop(name, None)
        if name in self._holders:
            self._holders.remove(name)
        if self._relay and self._relay[0] == name:
            self._relay = None
        return self._choose_relay(now)

    def credit(self, name: str, credit: Credit, now: float) -> tuple[list[Publish], int | None]:
        """What to send, and once the client has the model, the bytes that it was sent."""
        waiting, model = self._waiting[name], self._model
        if credit.id not in (model.usual.chunks.id, model.whole.chunks.id):
            return [], None
        if credit.upto > waiting.progress:
            waiting.progress = credit.upto
            waiting.timer.reset(now)
        sender = self._relay[1] if self._relay and self._relay[0] == name else waiting.direct
        effects = sender.credit(credit, now) if sender else []
        if not credit.done:
            return effects, None
        if not self._holders:
            for other in self._waiting.values():
                other.timer.reset(now)
        del self._waiting[name]
        self._holders.append(name)
        self._relay = None
        return [], self._senders[0].bytes

    def tick(self, now: float) -> list[Publish]:
        if self._relay:
            name, sender = self._relay
            if sender.timer.stalls < STALLS or len(self._waiting) == 1:
                return sender.tick(now)
            self._waiting[name], self._relay = self._waiting.pop(name), None
            return self._choose_relay(now)
        effects = []
        for name, waiting in self._waiting.items():
            if waiting.direct:
                effects += waiting.direct.tick(now)
            elif waiting.timer.stalls == STALLS:
                waiting.direct = self._model.sender_to(name, waiting.member, self._model.whole, now)
                self._senders.append(waiting.direct)
                effects += waiting.direct.start(now)
            elif waiting.timer.fires(now):
                effects.append(self._refer(name))
        return effects

    def _choose_relay(self, now: float, credit: int = 0) -> list[Publish]:
        if self._relay or self._holders or not self._waiting:
            return []
        name, model = next(iter(self._waiting)), self._model
        # A later relay may have turned to the whole model already.
        form = model.whole if self._senders else model.form_for(name)
        offer = model.offer(form, [waiting.member for waiting in self._waiting.values()], relay=name)
        sender = Sender(form.chunks, offer, self._topic, self._window, now, numbers=model.numbers)
        self._relay = (name, sender)
        self._senders.append(sender)
        return sender.start(now, credit)

    def _refer(self, name: str) -> Publish:
        """Tell a client which neighbour to ask. Each repeat names another."""
        waiting, whole = self._waiting[name], self._model.whole
        holder = self._holders[waiting.timer.stalls % len(self._holders)]
        offer = self._model.offer(whole, [waiting.member], holder).model_copy(
            update={"sent": whole.chunks.count}
        )
        return Publish(waiting.member.topics.inbox(name, COORDINATOR), offer)
