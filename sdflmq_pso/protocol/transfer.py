"""Moves a model over a broker that may drop, repeat and delay what it has acknowledged.

The receiver grants credit, so no broker queue overflows. Only the sender keeps a timer: it repeats its
offer, and the receiver answers with the chunks that it lacks.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Chunk, ChunkHeader, Credit, Manifest, MessageId, Offer, to_tallies
from sdflmq_pso.protocol.wire import HEADER_BYTES
from sdflmq_pso.tensors import codecs, lossy
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights

WINDOW = 16
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 4.0
# Many receivers take a while to answer, and an offer repeated to each meanwhile would only slow them.
PAUSE_A_RECEIVER = 0.002


def chunk_spans(schema: Schema, codec: codecs.Codec, chunk_bytes: int) -> list[Span]:
    return codecs.cut(schema, codec, chunk_bytes - HEADER_BYTES)


@dataclass
class _Receiver:
    due: float
    pause: float = FIRST_PAUSE
    upto: int = 0
    # A receiver that came late is sent its own chunks. The others share those on the common topic.
    own_cursor: int | None = None


class Sender:
    """Sends one part to any number of receivers, at the pace of the slowest."""

    def __init__(
        self,
        part: Update,
        *,
        id: MessageId,
        incarnation: str,
        codec: codecs.Codec,
        chunk_bytes: int,
        topic: str,
        topic_of: Callable[[str], str],
        base: int | None = None,
        made_from: int | None = None,
    ) -> None:
        self.id = id
        self._weights, self._bodies, self._codec = part.weights, part.bodies, codec
        self._topic, self._topic_of = topic, topic_of
        self._spans: list[Span] = []
        manifest = None
        if part.weights:
            self._spans = chunk_spans(part.weights.schema, codec, chunk_bytes)
            digest = codecs.digest_of(part.weights, self._spans)
            specs = part.weights.schema.specs
            manifest = Manifest(tensors=specs, codec=codec, chunk_bytes=chunk_bytes, digest=digest, base=base)
        self._offer = Offer(
            incarnation=incarnation,
            id=id,
            manifest=manifest,
            examples=part.examples,
            contributors=part.contributors,
            metrics=to_tallies(part.metrics),
            made_from=made_from,
        )
        self._cursor, self._leeway = 0, 0.0
        self._open: dict[str, _Receiver] = {}
        self.served: set[str] = set()

    @property
    def done(self) -> bool:
        return not self._open

    def __contains__(self, name: str) -> bool:
        return name in self._open or name in self.served

    def start(self, receivers: Iterable[str], now: float) -> list[Publish]:
        self._open = {name: _Receiver(now + FIRST_PAUSE) for name in receivers}
        self._leeway = PAUSE_A_RECEIVER * len(self._open)
        return [Publish(self._topic, self._offer)]

    def add(self, name: str, now: float) -> list[Publish]:
        if name in self:
            return []
        self._open[name] = _Receiver(now + FIRST_PAUSE, own_cursor=0)
        return [Publish(self._topic_of(name), self._offer)]

    def drop(self, name: str) -> list[Publish]:
        self.served.discard(name)
        return self._advance() if self._open.pop(name, None) else []

    def credit(self, name: str, credit: Credit, now: float) -> list[Publish]:
        receiver = self._open.get(name)
        if receiver is None or credit.id != self.id:
            return []
        if credit.done:
            del self._open[name]
            self.served.add(name)
            return self._advance()
        if credit.upto > receiver.upto or credit.missing:
            receiver.pause, receiver.due = FIRST_PAUSE, now + FIRST_PAUSE
        receiver.upto = max(receiver.upto, credit.upto)
        indices = [index for index in credit.missing if index < len(self._spans)]
        if receiver.own_cursor is not None:
            upto = min(receiver.upto, len(self._spans))
            indices += range(receiver.own_cursor, upto)
            receiver.own_cursor = upto
        return self._chunks(self._topic_of(name), indices) + self._advance()

    def tick(self, now: float) -> list[Publish]:
        repeats = []
        for name, receiver in self._open.items():
            if now >= receiver.due + self._leeway:
                receiver.pause = min(2 * receiver.pause, LONGEST_PAUSE)
                receiver.due = now + receiver.pause
                sent = self._cursor if receiver.own_cursor is None else receiver.own_cursor
                repeats.append(Publish(self._topic_of(name), self._offer.model_copy(update={"sent": sent})))
        return repeats

    def _advance(self) -> list[Publish]:
        if self._cursor == len(self._spans):
            return []
        upto = min((r.upto for r in self._open.values() if r.own_cursor is None), default=0)
        indices = range(self._cursor, min(upto, len(self._spans)))
        self._cursor += len(indices)
        return self._chunks(self._topic, indices)

    def _chunks(self, topic: str, indices: Iterable[int]) -> list[Publish]:
        return [Publish(topic, self._chunk(index)) for index in indices]

    def _chunk(self, index: int) -> Chunk:
        assert self._weights
        span = self._spans[index]
        body = self._bodies[span] if span.lossy else codecs.encode(self._weights[span], self._codec)
        return Chunk(ChunkHeader(id=self.id, index=index), self._codec, body)


class Receiver:
    """Receives one offer's chunks, and hands each to `sink` exactly once.

    It raises `InputError` if the sender is at fault. Whatever `sink` has built must then be thrown away.
    """

    def __init__(
        self,
        offer: Offer,
        schema: Schema,
        sink: Callable[[Span, Array], None],
        *,
        base: Weights | None,
        incarnation: str,
        reply: str,
    ) -> None:
        self.offer = offer
        self._incarnation, self._reply = incarnation, reply
        # Let go of at the end, with the models that they hold.
        self._sink: Callable[[Span, Array], None] | None = sink
        self._base = base
        self._spans: list[Span] = []
        if manifest := offer.manifest:
            if manifest.tensors != schema.specs and (change := Schema(manifest.tensors).difference(schema)):
                raise InputError(change)
            self._spans = chunk_spans(schema, manifest.codec, manifest.chunk_bytes)
        self._seen: set[int] = set()
        self._checksum = 0

    @property
    def done(self) -> bool:
        return len(self._seen) == len(self._spans)

    def answer(self, offer: Offer) -> list[Publish]:
        missing = [index for index in range(min(offer.sent, len(self._spans))) if index not in self._seen]
        return self._credit(offer.id, missing[:WINDOW])

    def take(self, chunk: Chunk) -> list[Publish]:
        index, manifest = chunk.header.index, self.offer.manifest
        if chunk.header.id != self.offer.id or index in self._seen:
            return []
        if not (manifest and self._sink) or index >= len(self._spans):
            raise InputError(f"chunk {index} is not in the manifest")
        span = self._spans[index]
        if not span.lossy:
            values = codecs.decode(chunk.body, span)
        elif self._base:
            values = lossy.decode(chunk.body, span, self._base[span], manifest.codec)
        else:
            raise InputError("it sends differences from a model that is not here")
        self._checksum += codecs.checksum(index, values)
        if len(self._seen) + 1 == len(self._spans) and codecs.digest(self._checksum) != manifest.digest:
            raise InputError("the chunks do not match the manifest's digest")
        self._sink(span, values)
        self._seen.add(index)
        if self.done:
            self._sink = self._base = None
        return self._credit(self.offer.id, []) if self.done or len(self._seen) % (WINDOW // 2) == 0 else []

    def _credit(self, id: MessageId, missing: list[int]) -> list[Publish]:
        credit = Credit(
            incarnation=self._incarnation,
            id=id,
            upto=len(self._seen) + WINDOW,
            missing=tuple(missing),
            done=self.done,
        )
        return [Publish(self._reply, credit)]
