"""The global model on its way to a client."""

from collections.abc import Callable
from functools import cache, partial

from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer.compact import receiver_for
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer
from sdflmq_pso.tensors.compact.payload import MAX_DIFFERENCES
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights


class Download:
    """At a site, only the `relay` answers the coordinator's stream. The others get their gaps from it."""

    def __init__(
        self, offer: Offer, schema: Schema, base: Weights | None, name: str, topics: Topics, session: str
    ) -> None:
        self.offer, self.id, self.relay = offer, offer.id, offer.relay
        self._name, self._topics = name, topics
        # It takes memory only from its first chunk, since a simulation offers a model to thousands at once.
        weights = cache(partial(Weights.zeros, schema))

        def store(span: Span, values: Array) -> None:
            weights()[span][:] = values

        self._weights: Callable[[], Weights] | None = weights
        self._receiver = receiver_for(offer, schema, store, base=base, session=session, most=MAX_DIFFERENCES)

    @property
    def done(self) -> bool:
        return self._receiver.done

    def receive(self, sender: str, message: Offer | Chunk) -> list[Publish]:
        receiver = self._receiver
        if isinstance(message, Chunk):
            credit = receiver.take(message)
        elif message.id == self.id or (self.done and message.id.sequence == self.id.sequence):
            self.relay, credit = message.relay, receiver.answer(message)
        else:
            return []
        if not credit:
            return []
        if sender != COORDINATOR:
            return self._answer(credit, sender, *([COORDINATOR] if credit.done else []))
        if credit.done or self.relay in (None, self._name):
            return self._answer(credit, COORDINATOR)
        # An offer that requests no answer refers this client to the relay, which a credit sets going.
        referred = credit.ack_request is None
        return self._answer(credit, COORDINATOR, self.relay) if self.relay and referred else []

    def resume(self) -> list[Publish]:
        """This client has reconnected, and may have missed chunks."""
        return [] if self.done else self._answer(self._receiver.credit(), COORDINATOR)

    def yields_to(self, offer: Offer) -> bool:
        """A later model takes over, and so does a longer encoding of this one while the shorter is not in."""
        if offer.id.sequence == self.id.sequence:
            return offer.id.attempt > self.id.attempt and not self.done
        return offer.id.sequence > self.id.sequence

    def collect(self) -> Weights | None:
        """The model, once, when it is whole."""
        if not self.done:
            return None
        weights, self._weights = self._weights, None
        return weights() if weights else None

    def _answer(self, credit: Credit, *recipients: str) -> list[Publish]:
        return [Publish(self._topics.inbox(name, self._name), credit, qos=0) for name in recipients]
