"""The global model on its way to a client."""

from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Chunk, Credit, Offer
from sdflmq_pso.protocol.receiver import Receiver
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.window import FEWEST_CREDITS
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights


class Download:
    """At a site only the `relay` answers each ask. The others say when they are done, and repair from it."""

    def __init__(
        self, offer: Offer, schema: Schema, base: Weights | None, name: str, topics: Topics, incarnation: str
    ) -> None:
        self.offer, self.id, self.relay = offer, offer.id, offer.relay
        self._name, self._topics = name, topics
        weights = Weights.zeros(schema)

        def store(span: Span, values: Array) -> None:
            weights[span][:] = values

        self._weights: Weights | None = weights
        self._receiver = Receiver(offer, schema, store, base=base, incarnation=incarnation)
        # The chunks that the relay has been asked for.
        self._requested: set[int] = set()

    @property
    def _follows(self) -> bool:
        return self.relay not in (None, self._name)

    def receive(self, message: Offer | Chunk) -> list[Publish]:
        receiver = self._receiver
        if isinstance(message, Chunk):
            credit = receiver.take(message)
            effects = [self._to(COORDINATOR, credit)] if credit and (credit.done or not self._follows) else []
            if self._requested == {message.header.index}:
                effects += self._request()
            self._requested.discard(message.header.index)
            return effects
        if message.id != self.id and not (receiver.done and message.id.sequence == self.id.sequence):
            return []
        self.relay = message.relay
        credit = receiver.answer(message)
        if not self._follows or (credit.done and message.ask is None):
            return [self._to(COORDINATOR, credit)]
        # An offer with an ask is the relay's to answer. One without refers this client to it.
        return [self._to(COORDINATOR, credit), *self._request()] if message.ask is None else []

    def resume(self) -> list[Publish]:
        """This client has reconnected, and may have missed chunks."""
        receiver = self._receiver
        return [self._to(COORDINATOR, receiver.credit())] if receiver.streaming and not receiver.done else []

    def yields_to(self, offer: Offer) -> bool:
        """A later model takes over, and so does the whole of this one while its differences are not in."""
        if offer.id.sequence == self.id.sequence:
            return offer.id.attempt > self.id.attempt and not self._receiver.done
        return offer.id.sequence > self.id.sequence

    def collect(self) -> Weights | None:
        """The model, once, when it is whole."""
        if not self._receiver.done:
            return None
        weights, self._weights = self._weights, None
        return weights

    def _request(self) -> list[Publish]:
        credit = self._receiver.credit()
        missing = credit.missing[:FEWEST_CREDITS]
        self._requested = set(missing)
        return (
            [self._to(self.relay, credit.model_copy(update={"missing": missing}))]
            if self.relay and missing
            else []
        )

    def _to(self, recipient: str, credit: Credit) -> Publish:
        return Publish(self._topics.inbox(recipient, self._name), credit, qos=0)
