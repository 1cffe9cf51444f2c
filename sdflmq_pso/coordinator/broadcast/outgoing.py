"""A global model in the encodings in which it is sent."""

from dataclasses import dataclass
from itertools import count

from sdflmq_pso.coordinator.broadcast.packing import Difference, ModelPacker
from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer.chunks import Chunks
from sdflmq_pso.protocol.transfer.compact import CompactChunks
from sdflmq_pso.protocol.transfer.sender import Sender
from sdflmq_pso.protocol.transfer_messages import Offer
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.compact.payload import model_id
from sdflmq_pso.tensors.lossy import Packed


@dataclass(frozen=True, eq=False)
class Encoding:
    """The whole model, or its differences from the one whose id is `base`."""

    chunks: Chunks
    base: int | None


class OutgoingModel:
    """Each client gets the encoding that takes the fewest bytes, given the models that it holds.

    The `attempt` in an encoding's id rises with its size, so a client can tell which one to turn to.
    """

    def __init__(
        self, model: Packed, id: MessageId, codec: Codec, chunk_bytes: int, packer: ModelPacker | None = None
    ) -> None:
        self.model, self.id, self.codec, self.chunk_bytes = model, id, codec, chunk_bytes
        # One client may hear from several senders, so their messages are numbered together.
        self.numbers = count()
        # What a client holds once it has this model. An exact codec has no use for that.
        self.holds: tuple[int, ...] = ()
        self._differences: list[Difference] = []
        if packer and codec != exact(codec):
            self.holds = (model_id(model.weights),)
            if codec == "compact":
                self._differences = [*packer.differences_to(*self.holds), Difference(*self.holds)]
            elif model.bodies:
                self._differences = packer.differences_to(*self.holds)
        self._places = {own.base: place for place, own in enumerate(self._differences)}
        self._encodings: dict[int, Encoding] = {}
        self.whole = Encoding(Chunks(model.weights, self._id(-1), exact(codec), chunk_bytes), None)

    def encoding_for(self, member: Participant) -> Encoding:
        place = max((self._places.get(held, -1) for held in member.holds), default=-1)
        if place < 0:
            return self.whole
        if place not in self._encodings:
            self._encodings[place] = Encoding(self._chunks_from(place), self._differences[place].base)
        return self._encodings[place]

    def covers(self, id: MessageId) -> bool:
        """Whether this is the id of any of its encodings."""
        return (id.session, id.job, id.sequence) == (self.id.session, self.id.job, self.id.sequence)

    def _id(self, place: int) -> MessageId:
        return self.id.model_copy(update={"attempt": len(self._differences) - 1 - place})

    def _chunks_from(self, place: int) -> Chunks:
        weights, bodies, id = self.model.weights, self.model.bodies, self._id(place)
        if self.codec == "compact":
            payloads = b"".join(own.payload for own in self._differences[place:])
            return CompactChunks(payloads, weights.schema, id, self.chunk_bytes)
        return Chunks(weights, id, self.codec, self.chunk_bytes, lambda span: (bodies[span], weights[span]))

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
