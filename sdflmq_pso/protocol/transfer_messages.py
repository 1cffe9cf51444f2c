"""The messages that move a model: an offer, credit against it, and chunks."""

# Pydantic copies a mutable default, which ruff cannot tell from a base class in another file.
# ruff: noqa: RUF012

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import xxhash
from pydantic import Field

from sdflmq_pso.metrics import Confusion, Mean, Metric, RootMean
from sdflmq_pso.protocol.fields import (
    MAX_MEMBERS,
    MAX_MISSING,
    ChunkBytes,
    Count,
    Holds,
    MessageId,
    MetricKind,
    Moment,
    Name,
    Names,
    Tensors,
    Token,
    Wire,
)
from sdflmq_pso.tensors.codecs import Codec


def contributors_hash(contributors: Iterable[str]) -> str:
    return xxhash.xxh3_64_hexdigest("\n".join(sorted(contributors)).encode())


class Manifest(Wire):
    """With a lossy codec, a global model may come as differences from the one whose id is `base`.

    Under `compact` the chunks hold `size` bytes of payloads.
    `schema_hash` stands for `tensors` where the receiver knows those. `digest` may wait for the last chunk.
    """

    tensors: Tensors = ()
    schema_hash: Token | None = None
    codec: Codec
    chunk_bytes: ChunkBytes
    digest: Token | None = None
    base: Count | None = None
    size: Count | None = None


class Tally(Wire):
    """A metric as the sums that it pools by."""

    kind: MetricKind
    total: float = 0
    count: float = 0
    matrix: list[list[Count]] = []

    @classmethod
    def of(cls, metric: Metric) -> "Tally":
        kinds: dict[type, Any] = {Mean: "mean", RootMean: "root_mean", Confusion: "confusion"}
        return cls(kind=kinds[type(metric)], **asdict(metric))

    def metric(self) -> Metric:
        if self.kind == "confusion":
            return Confusion(self.matrix)
        return (Mean if self.kind == "mean" else RootMean)(self.total, self.count)


class OddTally(Wire):
    """A metric that does not pool with the one that most clients give under its name."""

    name: str
    tally: Tally
    clients: Names


class Offer(Wire):
    """Opens a transfer, and is repeated until it is done. `sent` chunks have gone out before it."""

    kind: Literal["offer"] = "offer"
    session: Token
    id: MessageId
    manifest: Manifest | None = None
    sent: Count = 0
    ack_request: Count | None = None
    # Of a global model: whether its chunks will come on the shared topic, and at a site, which client
    # answers the coordinator for all and passes on what the others lack.
    subscribe: bool = False
    relay: Name | None = None
    # Of an update. `counts` and `norms` have each contributor's examples and the length of its change.
    examples: Count = 0
    contributors: Names = ()
    counts: Annotated[tuple[Count, ...], Field(max_length=MAX_MEMBERS)] = ()
    norms: Annotated[tuple[Moment, ...], Field(max_length=MAX_MEMBERS)] = ()
    clipped: Names = ()
    capped: Names = ()
    metrics: dict[str, Tally] = {}
    odd_metrics: tuple[OddTally, ...] = ()
    clients: dict[str, dict[str, float | None]] = {}


class Credit(Wire):
    """Lets the sender go on to chunk `upto`, exclusive, and asks again for the `missing` ones.

    It answers the message that had this `ack_request`. The receiver knows of the chunks below `reached`.
    With `holds` it declines a global model's differences, since it lacks their base.
    """

    kind: Literal["credit"] = "credit"
    session: Token
    id: MessageId
    upto: Count
    missing: Annotated[tuple[Count, ...], Field(max_length=MAX_MISSING)] = ()
    done: bool = False
    ack_request: Count | None = None
    reached: Count = 0
    holds: Holds | None = None


class ChunkHeader(Wire):
    kind: Literal["chunk"] = "chunk"
    id: MessageId
    index: Count
    ack_request: Count | None = None
    digest: Token | None = None


@dataclass(frozen=True)
class Chunk:
    """`body` is what `codecs.encode` gives, or what `codecs.decode` takes. It travels as `size` bytes."""

    header: ChunkHeader
    codec: Codec
    body: Any
    size: int
