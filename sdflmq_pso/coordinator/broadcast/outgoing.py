"""A global model in the encodings in which it is sent."""

from dataclasses import dataclass, field
from itertools import count

from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Offer
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer.chunks import Chunks
from sdflmq_pso.protocol.transfer.sender import Sender
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.lossy import Packed


@dataclass(frozen=True)
class Encoding:
    """The whole model, or its differences from the one before."""

    chunks: Chunks
    base: int | None


@dataclass
class OutgoingModel:
    """With a lossy codec, `holders` have the model `base`, and get differences. All others get it whole."""

    model: Packed
    id: MessageId
    codec: Codec
    chunk_bytes: int
    base: int | None = None
    holders: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        # One client may hear from several senders, so their messages are numbered together.
        self.numbers = count()
        weights, bodies = self.model.weights, self.model.bodies
        whole_id = self.id.model_copy(update={"attempt": 1}) if bodies else self.id
        self.whole = self.usual = Encoding(
            Chunks(weights, whole_id, exact(self.codec), self.chunk_bytes), None
        )
        if bodies:
            chunks = Chunks(
                weights, self.id, self.codec, self.chunk_bytes, lambda span: (bodies[span], weights[span])
            )
            self.usual = Encoding(chunks, self.base)

    def encoding_for(self, name: str) -> Encoding:
        return self.usual if name in self.holders else self.whole

    def offer(self, encoding: Encoding, receivers: list[Participant], relay: str | None = None) -> Offer:
        """It lists the tensors only if a receiver does not know them yet."""
        tensors = not all(member.knows_layout for member in receivers)
        return Offer(
            session=self.id.session,
            id=encoding.chunks.id,
            manifest=encoding.chunks.manifest(encoding.base, digest=True, tensors=tensors),
            relay=relay,
        )

    def sender_to(
        self,
        name: str,
        member: Participant,
        encoding: Encoding,
        now: float,
        leeway: float = 0.0,
        shared: bool = False,
    ) -> Sender:
        """By this client's inbox. With `shared` the offer says that the chunks come on the shared topic."""
        offer = self.offer(encoding, [member]).model_copy(update={"subscribe": shared})
        topic = member.topics.inbox(name, COORDINATOR)
        return Sender(encoding.chunks, offer, topic, member.window, now, numbers=self.numbers, leeway=leeway)
