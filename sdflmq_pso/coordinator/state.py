"""What the coordinator's activities share: the clock, the roster, the global model and the outbox."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sdflmq_pso.aggregation.bounds import Bounds
from sdflmq_pso.aggregation.registry import DEFAULT_AGGREGATION
from sdflmq_pso.coordinator import links
from sdflmq_pso.coordinator.broadcast import ModelBroadcast
from sdflmq_pso.coordinator.outgoing import OutgoingModel
from sdflmq_pso.coordinator.roster import Roster
from sdflmq_pso.coordinator.traffic import Counts, Traffic
from sdflmq_pso.protocol.chunks import chunk_spans
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MAX_CHUNK_BYTES, MessageId
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.protocol.window import Window
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import FiniteCheck, Weights

if TYPE_CHECKING:
    from sdflmq_pso.coordinator.activities import Activity

log = logging.getLogger(__name__)

MAX_WARNINGS = 100


@dataclass(frozen=True)
class SessionConfig:
    """What is fixed for one coordinator's lifetime. `chunk_bytes` is the most that the broker passes on."""

    topics: Topics
    run: str
    epoch: int
    incarnation: str
    round_timeout: float
    codec: Codec = "json"
    chunk_bytes: int = MAX_CHUNK_BYTES
    aggregation: str = DEFAULT_AGGREGATION
    started: float = field(default_factory=time.time)
    seal: bool = False

    @property
    def heartbeat(self) -> float:
        """Silence is noticed in a third of the deadline, which leaves time for the retry."""
        return min(4.0, max(0.5, self.round_timeout / 15))


class CoordinatorState:
    def __init__(self, session: SessionConfig) -> None:
        self.session = session
        self.now = 0.0
        # The time in which the coordinator was frozen or offline. No deadline counts it.
        self.deaf = 0.0
        self.roster = Roster(session.topics, session.heartbeat, session.chunk_bytes)
        self.outbox: list[Publish] = []
        self.broadcast: ModelBroadcast | None = None
        self.model: Weights | None = None
        self.finite_check: FiniteCheck | None = None
        self.chunk_bytes = session.chunk_bytes
        self.alone_seconds = links.ALONE_SECONDS
        # An activity that runs beside the plan's.
        self.background: Activity | None = None
        self.traffic = Traffic()
        # For `status`: when the latest model was published, and the latest round's bytes on each site's link.
        self.published_at: float | None = None
        self.site_bytes: Counts = {}
        self._windows: defaultdict[str | None, Window] = defaultdict(Window)
        self._sequence = 0
        self._warned: set[str] = set()

    @property
    def listened(self) -> float:
        return self.now - self.deaf

    @property
    def bounds(self) -> Bounds:
        job = self.roster.job
        return Bounds(job.clip, job.max_examples) if job else Bounds()

    def next_id(self, round: int, attempt: int) -> MessageId:
        assert self.roster.job
        self._sequence += 1
        session, job = self.session, self.roster.job.number
        return MessageId(
            run=session.run,
            epoch=session.epoch,
            job=job,
            round=round,
            attempt=attempt,
            sequence=self._sequence,
        )

    def fit_to_links(self, schema: Schema, codec: Codec) -> None:
        """Choose the size of the coming chunks, and who gets global models alone."""
        members = [self.roster.members[name] for name in self.roster.available()]
        session = self.session
        self.chunk_bytes = links.chunk_bytes(members, schema, codec, session.chunk_bytes, session.heartbeat)
        links.single_out_slow(self.roster.members.values(), self.alone_seconds)

    def pack(self, weights: Weights) -> lossy.Packed:
        """The next global model exactly as the clients will have it, which is the one to store."""
        weights.narrow()
        codec = self.session.codec
        if not self.model or codec == exact(codec):
            return lossy.Packed(weights, {})
        return lossy.pack(weights, self.model, chunk_spans(weights.schema, codec, self.chunk_bytes), codec)

    def publish(self, model: lossy.Packed, round: int, made_from: int | None = None) -> None:
        """Send the global model that `round` made to all who are ready."""
        session, before = self.session, self.broadcast
        self.model, self.finite_check, self.published_at = model.weights, FiniteCheck(model.weights), self.now
        for name, own in self.roster.ready.items():
            self.roster.members[name].knows_layout |= own.fingerprint == model.weights.schema.fingerprint
        outgoing = OutgoingModel(
            model,
            self.next_id(round, 0),
            session.codec,
            self.chunk_bytes,
            session.incarnation,
            made_from,
            base=before.id.sequence if before else None,
            holders=set(before.served) if before else set(),
        )
        self.broadcast = ModelBroadcast(
            outgoing, self._windows, self.traffic, self.now + session.round_timeout / 4
        )
        self.catch_up(name for name in self.roster.ready if not self.roster.members[name].late)

    def warn(self, text: str) -> None:
        """Each text only once."""
        if text not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(text)
            log.warning("%s", text)

    def remove(self, name: str, why: str) -> None:
        self.roster.remove(name, why)
        if self.broadcast:
            self.outbox += self.broadcast.drop(name, self.now)

    def catch_up(self, names: Iterable[str]) -> None:
        if self.broadcast:
            self.outbox += self.broadcast.send({name: self.roster.members[name] for name in names}, self.now)
