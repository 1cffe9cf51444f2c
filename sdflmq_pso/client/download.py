"""The global model on its way to a client."""

from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Chunk, Offer
from sdflmq_pso.protocol.transfer import Receiver
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights


class Download:
    def __init__(
        self, offer: Offer, schema: Schema, base: Weights | None, *, incarnation: str, reply: str
    ) -> None:
        self.id = offer.id
        weights = Weights.zeros(schema)

        def store(span: Span, values: Array) -> None:
            weights[span][:] = values

        self._weights: Weights | None = weights
        self._intake = Receiver(offer, schema, store, base=base, incarnation=incarnation, reply=reply)

    def receive(self, message: Offer | Chunk) -> list[Publish]:
        if isinstance(message, Chunk):
            return self._intake.take(message)
        if message.id == self.id or (self._intake.done and message.id.sequence == self.id.sequence):
            return self._intake.answer(message)
        return []

    def yields_to(self, offer: Offer) -> bool:
        """A later model takes over, and so does the whole of this one while its differences are not in."""
        if offer.id.sequence == self.id.sequence:
            return offer.id.attempt > self.id.attempt and not self._intake.done
        return offer.id.sequence > self.id.sequence

    def collect(self) -> Weights | None:
        """The model, once, when it is whole."""
        if not self._intake.done:
            return None
        weights, self._weights = self._weights, None
        return weights
