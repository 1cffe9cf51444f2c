"""What the coordinator's activities share: the clock, the roster, the global model and the outbox."""

from collections.abc import Iterable
from dataclasses import dataclass

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.broadcast import ModelBroadcast
from sdflmq_pso.coordinator.roster import Roster
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import MAX_CHUNK_BYTES, MessageId
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.protocol.transfer import chunk_spans
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.weights import FiniteCheck, Weights


@dataclass(frozen=True)
class SessionConfig:
    """What is fixed for one coordinator's lifetime."""

    topics: Topics
    run: str
    epoch: int
    incarnation: str
    round_timeout: float
    codec: Codec = "json"
    chunk_bytes: int = MAX_CHUNK_BYTES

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
        self.roster = Roster(session.topics, session.heartbeat)
        self.outbox: list[Publish] = []
        self.broadcast: ModelBroadcast | None = None
        self.model: Weights | None = None
        self.finite_check: FiniteCheck | None = None
        self._sequence = 0

    @property
    def listened(self) -> float:
        return self.now - self.deaf

    def id(self, round: int, attempt: int) -> MessageId:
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

    def prepare(self, weights: Weights) -> Update:
        """The next global model exactly as the clients will have it, which is the one to store."""
        weights.narrow()
        session = self.session
        if not self.model or session.codec == exact(session.codec):
            return Update(weights)
        spans = chunk_spans(weights.schema, session.codec, session.chunk_bytes)
        packed = lossy.pack(weights, self.model, spans, session.codec)
        return Update(packed.weights, bodies=packed.bodies)

    def ship(self, model: Update, round: int, made_from: int | None = None) -> None:
        """Publish the global model that `round` made, to all who are ready."""
        assert model.weights
        session = self.session
        self.model, self.finite_check = model.weights, FiniteCheck(model.weights)
        self.broadcast = ModelBroadcast(
            model,
            self.id(round, 0),
            self.broadcast,
            topics=session.topics,
            incarnation=session.incarnation,
            codec=session.codec,
            chunk_bytes=session.chunk_bytes,
            made_from=made_from,
        )
        self.outbox += self.broadcast.start(self.roster.ready, self.now)

    def catch_up(self, names: Iterable[str]) -> None:
        if self.broadcast:
            for name in names:
                self.outbox += self.broadcast.add(name, self.now)
