"""A model cut into chunks for sending."""

from collections.abc import Callable

from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.transfer_messages import Chunk, ChunkHeader, Manifest
from sdflmq_pso.protocol.wire import HEADER_BYTES
from sdflmq_pso.tensors import codecs
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Weights

# Gives a lossy chunk's body, and the values that a receiver makes of it.
Pack = Callable[[Span], tuple[bytes, Array]]


def chunk_spans(schema: Schema, codec: codecs.Codec, chunk_bytes: int) -> list[Span]:
    return codecs.cut(schema, codec, chunk_bytes - HEADER_BYTES)


class Chunks:
    """The first `ready` chunks are final. Each is packed and summed when first sent, so no step is long."""

    def __init__(
        self,
        weights: Weights | None,
        id: MessageId,
        codec: codecs.Codec,
        chunk_bytes: int,
        pack: Pack | None = None,
    ) -> None:
        self.id, self.chunk_bytes = id, chunk_bytes
        self._weights, self._codec, self._pack = weights, codec, pack
        self._spans = chunk_spans(weights.schema, codec, chunk_bytes) if weights else []
        self.count = self.ready = len(self._spans)
        self._bodies: dict[int, bytes] = {}
        self._summed = self._checksum = 0

    def manifest(self, base: int | None, *, digest: bool, tensors: bool) -> Manifest | None:
        """A `digest` here needs all chunks to be ready."""
        if not self._weights:
            return None
        schema = self._weights.schema
        return Manifest(
            tensors=schema.specs if tensors else (),
            schema_hash=schema.fingerprint,
            codec=self._codec,
            chunk_bytes=self.chunk_bytes,
            digest=self._digest(self.count) if digest else None,
            base=base,
        )

    def chunk(self, index: int, ack_request: int | None = None) -> Chunk:
        digest = self._digest(index + 1)
        header = ChunkHeader(
            id=self.id,
            index=index,
            ack_request=ack_request,
            digest=digest if index + 1 == self.count else None,
        )
        body = self._bodies.get(index) or self._exact(index)
        return Chunk(header, self._codec, body, len(body))

    def _exact(self, index: int) -> bytes | memoryview:
        assert self._weights
        return codecs.encode(self._weights[self._spans[index]], self._codec)

    def _digest(self, count: int) -> str:
        assert self._weights
        assert count <= self.ready, "half a sum must never leave"
        for index in range(self._summed, count):
            span = self._spans[index]
            values = self._weights[span]
            if span.lossy:
                assert self._pack
                self._bodies[index], values = self._pack(span)
            self._checksum += codecs.checksum(index, values)
            self._summed += 1
        return codecs.digest(self._checksum)
