"""A global model in the forms in which it is sent."""

from dataclasses import dataclass, field
from itertools import count

from sdflmq_pso.coordinator.members import Member
from sdflmq_pso.protocol.chunks import Chunks
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Offer
from sdflmq_pso.protocol.sender import Sender
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.lossy import Packed


@dataclass(frozen=True)
class Form:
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
    incarnation: str
    made_from: int | None = None
    base: int | None = None
    holders: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        # One client may hear from several senders, so their messages are numbered together.
        self.numbers = count()
        weights, bodies = self.model.weights, self.model.bodies
        whole_id = self.id.model_copy(update={"attempt": 1}) if bodies else self.id
        self.whole = self.usual = Form(Chunks(weights, whole_id, exact(self.codec), self.chunk_bytes), None)
        if bodies:
            chunks = Chunks(
                weights, self.id, self.codec, self.chunk_bytes, lambda span: (bodies[span], weights[span])
            )
            self.usual = Form(chunks, self.base)

    def form_for(self, name: str) -> Form:
        return self.usual if name in self.holders else self.whole

    def offer(self, form: Form, receivers: list[Member], relay: str | None = None) -> Offer:
        """It lists the tensors only if a receiver could not tell them from their hash."""
        tensors = not all(member.streaming and member.knows_layout for member in receivers)
        return Offer(
            incarnation=self.incarnation,
            id=form.chunks.id,
            manifest=form.chunks.manifest(form.base, digest=True, tensors=tensors),
            made_from=self.made_from,
            relay=relay,
        )

    def sender_to(self, name: str, member: Member, form: Form, now: float, leeway: float = 0.0) -> Sender:
        """For this client alone, by its inbox."""
        topic, window = member.topics.inbox(name, COORDINATOR), member.window if member.streaming else None
        offer = self.offer(form, [member])
        return Sender(form.chunks, offer, topic, window, now, numbers=self.numbers, leeway=leeway)
