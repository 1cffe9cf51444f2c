"""A client's place in one attempt: add its own update to its children's, and pass the sum up."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Fault, Role, UpdateReady
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer.chunks import Chunks
from sdflmq_pso.protocol.transfer.collector import Collector, Expected
from sdflmq_pso.protocol.transfer.compact import CompactChunks
from sdflmq_pso.protocol.transfer.sender import Sender
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, OddTally, Offer, Tally, contributors_hash
from sdflmq_pso.tensors.codecs import LOSSY
from sdflmq_pso.tensors.compact.first_model import compact_first

log = logging.getLogger(__name__)


class TreeNode:
    """The parent gets each chunk of the sum as soon as that chunk holds every update.

    Under `compact` that is when the whole sum does.
    """

    def __init__(
        self,
        name: str,
        topics: Topics,
        role: Role,
        expected: Expected,
        reducer: Reducer,
        feedback: ErrorFeedback,
        window: Window,
    ) -> None:
        self.role = role
        self._name, self._topics, self._expected = name, topics, expected
        self._feedback, self._window = feedback, window
        self._collector = Collector(
            role.children | {name: contributors_hash([name])},
            expected,
            reducer,
            session=role.to,
            reply_to=lambda child: topics.inbox(child, name),
        )
        # A trainer's update is sent from its own memory, and never passes through the collector.
        self._only: Update | None = None
        self._outgoing: tuple[Chunks, Sender] | None = None
        self._fault: Publish | None = None
        self._announced = False

    @property
    def waiting(self) -> tuple[str, ...]:
        """Those who hold up the sum. A child that is kept waiting here does not."""
        return () if self._only else tuple(sorted(self._collector.waiting - self._collector.queued.keys()))

    @property
    def lacks_own_update(self) -> bool:
        return self._name in self._collector.waiting and not (self._only or self._fault)

    @property
    def delivered(self) -> bool:
        return bool(self._outgoing and self._outgoing[1].done)

    @property
    def deadline(self) -> float:
        return self._outgoing[1].deadline if self._outgoing else math.inf

    def contribute(self, update: Update, now: float) -> list[Publish]:
        if update.failure:
            return self.refuse(self._name, update.failure, fatal=True)
        if self.role.children:
            self._collector.add_own(self._name, update)
        else:
            self._only = update
        return self._pass_on(now)

    def receive(self, sender: str, message: Offer | Chunk, now: float) -> list[Publish]:
        collector = self._collector
        if self._fault or sender not in self.role.children:
            return []
        awaited = sender in collector.waiting
        try:
            effects = collector.receive(sender, message)
        except InputError as error:
            return self.refuse(sender, str(error))
        if awaited and sender not in collector.waiting and self.role.phase == "train":
            # This comes first: the child may leave as soon as it hears that it is done.
            effects.insert(0, self._ready(sender, collector.receivers[sender].bytes))
        return effects + self._pass_on(now)

    def credit(self, sender: str, credit: Credit, now: float) -> list[Publish]:
        if not self._outgoing or sender != (self.role.parent or COORDINATOR):
            return []
        return self._outgoing[1].credit(credit, now)

    def tick(self, now: float) -> list[Publish]:
        return self._outgoing[1].tick(now) if self._outgoing else []

    def resume(self) -> list[Publish]:
        """After a reconnect, both directions go on from where they were."""
        return self._collector.resume() + (self._outgoing[1].probe() if self._outgoing else [])

    def repeats(self) -> list[Publish]:
        """A fault goes out again with every heartbeat, until a new role replaces this one."""
        return [self._fault] if self._fault else []

    def _pass_on(self, now: float) -> list[Publish]:
        collector, role = self._collector, self.role
        whole = bool(self._only) or not collector.waiting
        if not (whole or (role.codec != "compact" and not collector.unheard)):
            return []
        effects = [self._ready()] if whole and not self._announced else []
        self._announced = whole
        starting = not self._outgoing
        chunks, sender = self._outgoing = self._outgoing or self._offer(self._only or collector.total(), now)
        chunks.ready = chunks.count if whole else collector.complete(chunks.count)
        return effects + (sender.start(now, role.credit) if starting else sender.send(now))

    def _offer(self, update: Update, now: float) -> tuple[Chunks, Sender]:
        role, chunks = self.role, self._chunks(update)
        offer = Offer(
            session=role.to,
            id=role.id,
            manifest=chunks.manifest(None, digest=False, tensors=False),
            examples=update.examples,
            contributors=update.contributors,
            metrics={name: Tally.of(metric) for name, metric in update.metrics.items()},
            odd_metrics=tuple(
                OddTally(name=odd.name, tally=Tally.of(odd.metric), clients=odd.clients)
                for odd in update.odd_metrics
            ),
            clients=update.clients,
            counts=_in_order(update.counts if update.examples else {}, update.contributors),
            norms=_in_order(update.norms, update.contributors),
            clipped=update.clipped,
            capped=update.capped,
        )
        if role.parent is None:
            topic = self._topics.inbox(COORDINATOR, self._name)
        else:
            topic = self._topics.aggregator(role.slot or 0, role.parent, self._name)
        return chunks, Sender(chunks, offer, topic, self._window, now)

    def _chunks(self, update: Update) -> Chunks:
        role, base = self.role, self._expected.base
        if not update.weights or role.codec not in LOSSY:
            return Chunks(update.weights, role.id, role.codec, role.chunk_bytes)
        if base:
            return self._feedback.chunks(update, base, role, self._expected.bounds.clip)
        first = compact_first(update.weights, role.effort or 1)
        return CompactChunks(first.payload, first.weights.schema, role.id, role.chunk_bytes)

    def _ready(self, about: str | None = None, size: int = 0) -> Publish:
        ready = UpdateReady(session=self.role.to, id=self.role.id, about=about, bytes=size)
        return Publish(self._topics.timing(self._name), ready, qos=0)

    def refuse(self, about: str, reason: str, fatal: bool = False) -> list[Publish]:
        role = self.role
        log.warning("%s: refused the update of %s in round %d: %s", self._name, about, role.id.round, reason)
        fault = Fault(session=role.to, id=role.id, about=about, reason=reason, fatal=fatal)
        self._fault = Publish(self._topics.inbox(COORDINATOR, self._name), fault)
        return [self._fault]


def _in_order(values: Mapping[str, Any], names: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(values.get(name, 0) for name in names) if values else ()
