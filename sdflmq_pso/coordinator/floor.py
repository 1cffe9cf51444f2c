"""What the coordinator's activities share: the clock, the roster, the global model and the outbox."""

from collections.abc import Iterable
from dataclasses import dataclass

from sdflmq_pso.coordinator.roster import Roster
from sdflmq_pso.coordinator.shipment import Shipment
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import MAX_CHUNK_BYTES, Stamp
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.protocol.transfer import Part, chunk_spans
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.weights import Screen, Weights


@dataclass(frozen=True)
class Terms:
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


class Floor:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.now = 0.0
        # The time in which the coordinator was frozen or offline. No deadline counts it.
        self.deaf = 0.0
        self.roster = Roster(terms.topics, terms.heartbeat)
        self.outbox: list[Publish] = []
        self.shipment: Shipment | None = None
        self.model: Weights | None = None
        self.screen: Screen | None = None
        self._turn = 0

    @property
    def listened(self) -> float:
        return self.now - self.deaf

    def stamp(self, round: int, attempt: int) -> Stamp:
        assert self.roster.job
        self._turn += 1
        terms, job = self.terms, self.roster.job.number
        return Stamp(run=terms.run, epoch=terms.epoch, job=job, round=round, attempt=attempt, turn=self._turn)

    def prepare(self, weights: Weights) -> Part:
        """The next global model exactly as the clients will have it, which is the one to store."""
        weights.narrow()
        terms = self.terms
        if not self.model or terms.codec == exact(terms.codec):
            return Part(weights)
        spans = chunk_spans(weights.schema, terms.codec, terms.chunk_bytes)
        packed = lossy.pack(weights, self.model, spans, terms.codec)
        return Part(packed.weights, bodies=packed.bodies)

    def ship(self, model: Part, round: int, made_from: int | None = None) -> None:
        """Publish the global model that `round` made, to all who are ready."""
        assert model.weights
        terms = self.terms
        self.model, self.screen = model.weights, Screen(model.weights)
        self.shipment = Shipment(
            model,
            self.stamp(round, 0),
            self.shipment,
            topics=terms.topics,
            incarnation=terms.incarnation,
            codec=terms.codec,
            chunk_bytes=terms.chunk_bytes,
            made_from=made_from,
        )
        self.outbox += self.shipment.start(self.roster.ready, self.now)

    def catch_up(self, names: Iterable[str]) -> None:
        if self.shipment:
            for name in names:
                self.outbox += self.shipment.add(name, self.now)
