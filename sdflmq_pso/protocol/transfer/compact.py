"""A `compact` payload in transfer. It is cut into chunks as an array of bytes, since its length varies."""

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.transfer.chunks import Chunks, chunk_spans
from sdflmq_pso.protocol.transfer.receiver import Receiver, Sink, check_schema
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Manifest, Offer
from sdflmq_pso.tensors.compact import payload
from sdflmq_pso.tensors.compact.entropy import framed_length, malformed
from sdflmq_pso.tensors.schema import Schema, Span, Spec
from sdflmq_pso.tensors.weights import Array, Weights


def _bytes_schema(size: int) -> Schema:
    return Schema([Spec("payload", (size,), "uint8")])


class CompactChunks(Chunks):
    """Of `payloads` for a model of this `schema`, one after another."""

    def __init__(self, payloads: bytes, schema: Schema, id: MessageId, chunk_bytes: int) -> None:
        carrier = Weights(_bytes_schema(len(payloads)), {"uint8": np.frombuffer(payloads, np.uint8)})
        super().__init__(carrier, id, "binary", chunk_bytes)
        self._schema, self._size = schema, len(payloads)

    def manifest(self, base: int | None, *, digest: bool, tensors: bool) -> Manifest:
        # Each payload has a checksum of its own, so no digest is needed.
        return Manifest(
            tensors=self._schema.specs if tensors else (),
            schema_hash=self._schema.fingerprint,
            codec="compact",
            chunk_bytes=self.chunk_bytes,
            base=base,
            size=self._size,
        )


class CompactReceiver(Receiver):
    """It adds up to `most` payloads to `base`, or else to zeros. `sink` gets nothing before the last one.

    Each payload is unpacked as soon as it is in, so that a long catch-up is no long step.
    """

    def __init__(
        self, offer: Offer, schema: Schema, sink: Sink, *, base: Weights | None, session: str, most: int
    ) -> None:
        manifest = offer.manifest
        assert manifest
        check_schema(manifest, schema)
        if manifest.size is None or manifest.size > payload.largest_payload(schema):
            raise InputError("its compact payload is larger than the model")
        carrier = _bytes_schema(manifest.size)
        received = self._received = Weights.zeros(carrier).pools["uint8"]

        def store(span: Span, values: Array) -> None:
            received[span.start : span.stop] = values

        binary = Manifest(schema_hash=carrier.fingerprint, codec="binary", chunk_bytes=manifest.chunk_bytes)
        as_bytes = offer.model_copy(update={"manifest": binary})
        super().__init__(as_bytes, carrier, store, base=None, session=session)
        self._schema, self._chunk_bytes, self._most = schema, manifest.chunk_bytes, most
        self._unpacked, self._model = 0, base
        self._model_sink: Sink | None = sink
        self._unpack()

    def take(self, chunk: Chunk) -> Credit | None:
        credit = super().take(chunk)
        if self._model_sink:
            self._unpack()
        return credit

    def _unpack(self) -> None:
        arrived = self._received.data[: self._spans[self.complete - 1].stop if self.complete else 0]
        while length := framed_length(arrived[self._unpacked :]):
            if not self._most:
                raise malformed()
            if not self._unpacked:
                self._model = self._model.copy() if self._model else Weights.zeros(self._schema)
            assert self._model
            payload.apply(arrived[self._unpacked : self._unpacked + length], self._model)
            self._unpacked, self._most = self._unpacked + length, self._most - 1
        if not self.done:
            return
        if self._unpacked < len(arrived) or not (self._model and self._model_sink):
            raise InputError("its compact payload is cut short")
        for span in chunk_spans(self._schema, "compact", self._chunk_bytes):
            self._model_sink(span, self._model[span])
        self._model = self._model_sink = None
        self._received = np.empty(0, np.uint8)


def receiver_for(
    offer: Offer, schema: Schema, sink: Sink, *, base: Weights | None, session: str, most: int = 1
) -> Receiver:
    """For the codec of this offer. An update is one payload, and a global model up to `most`."""
    if offer.manifest and offer.manifest.codec == "compact":
        return CompactReceiver(offer, schema, sink, base=base, session=session, most=most)
    return Receiver(offer, schema, sink, base=base, session=session)
