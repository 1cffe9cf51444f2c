"""The receiving end of a transfer."""

from collections.abc import Callable
from itertools import islice

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.fields import MAX_MISSING, MessageId
from sdflmq_pso.protocol.transfer.chunks import chunk_spans
from sdflmq_pso.protocol.transfer.window import FEWEST_CREDITS, credit_chunks
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Manifest, Offer
from sdflmq_pso.tensors import codecs, lossy
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights

Sink = Callable[[Span, Array], None]


class Receiver:
    """Takes one offer's chunks in any order, and hands each to `sink` exactly once.

    It raises `InputError` if the sender is at fault. Whatever `sink` has built must then be thrown away.
    """

    def __init__(
        self, offer: Offer, schema: Schema, sink: Sink, *, base: Weights | None, session: str
    ) -> None:
        self.offer = offer
        self.bytes = 0
        # All chunks below this one are in.
        self.complete = 0
        self._session = session
        # These two hold whole models, so they are dropped when the transfer is done.
        self._sink: Sink | None = sink
        self._base = base
        self._spans: list[Span] = []
        self._digest: str | None = None
        self._credit = FEWEST_CREDITS
        if manifest := offer.manifest:
            check_schema(manifest, schema)
            self._spans = chunk_spans(schema, manifest.codec, manifest.chunk_bytes)
            self._digest = manifest.digest
            self._credit = credit_chunks(manifest.chunk_bytes)
        self._seen: set[int] = set()
        self._checksum = self._reached = 0
        self.done = not self._spans

    def answer(self, offer: Offer) -> Credit:
        self._reached = max(self._reached, min(offer.sent, len(self._spans)))
        return self.credit(offer.ack_request, offer.id)

    def take(self, chunk: Chunk) -> Credit | None:
        header = chunk.header
        if header.id != self.offer.id or self.done:
            return None
        self.bytes += chunk.size
        if header.index not in self._seen:
            self._accept(chunk)
        return self.credit(header.ack_request) if self.done or header.ack_request is not None else None

    def credit(self, ack_request: int | None = None, id: MessageId | None = None) -> Credit:
        lacking = (index for index in range(self.complete, self._reached) if index not in self._seen)
        return Credit(
            session=self._session,
            id=id or self.offer.id,
            upto=len(self._seen) + self._credit,
            missing=tuple(islice(lacking, MAX_MISSING)),
            done=self.done,
            ack_request=ack_request,
            reached=self._reached,
        )

    def _accept(self, chunk: Chunk) -> None:
        index, manifest = chunk.header.index, self.offer.manifest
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
        self._digest = self._digest or chunk.header.digest
        # The chunk that would complete the model is held back, so a damaged one is never whole anywhere.
        last = len(self._seen) + 1 == len(self._spans)
        if last and self._digest not in (None, codecs.digest(self._checksum)):
            raise InputError("the chunks do not match their digest")
        self._sink(span, values)
        self._seen.add(index)
        self._reached = max(self._reached, index + 1)
        while self.complete in self._seen:
            self.complete += 1
        if last:
            self.done, self._sink, self._base = True, None, None


def check_schema(manifest: Manifest, schema: Schema) -> None:
    if not manifest.tensors:
        if manifest.schema_hash != schema.fingerprint:
            raise InputError("its model has other tensors than the federation's")
    elif manifest.tensors != schema.specs and (change := Schema(manifest.tensors).difference(schema)):
        raise InputError(change)
