"""The messages. docs/protocol.md tells how they follow each other."""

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
    Factor,
    Features,
    Form,
    MessageId,
    MetricShapes,
    Moment,
    Name,
    Names,
    PublicKeys,
    Reason,
    Seconds,
    Tensors,
    Token,
    Wire,
)
from sdflmq_pso.protocol.masking import Masking, Neighbours, Opening, Shares
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.codecs import Codec
from sdflmq_pso.tensors.schema import MAX_TENSORS

# `seed` fetches the first weights, and `sync` only waits until the global model is loaded.
Phase = Literal["seed", "train", "sync", "validation", "test"]
Ending = Literal["finished", "stopped", "failed"]

# Unknown fields are ignored, so each party declares what it can do, and a job what it needs.
STREAMING, SITES, ROUND_CONFIG = "streaming", "sites", "round-config"
HOLD, BOUNDS = "hold", "bounds"
FEATURES = (STREAMING, SITES, ROUND_CONFIG, HOLD, BOUNDS, layout.FEATURE)
# The protections that a job needs of every client, and that a client can require of a job.
MASK, SEAL = "mask", "seal"


class Job(Wire):
    """What a client has to prepare. Until `agreed` is known, that is only a survey of its data.

    In a search, `trial` counts from 1, and earlier trials have taken `rounds_before` rounds.
    `clip` and `max_examples` bound each update. With `scales`, a role may give a `scale`.
    `noise` is the deviation that a masked sum has at least, as a multiple of `clip`.
    """

    run: Token
    epoch: Count
    number: Count
    task: Annotated[str, Field(max_length=100)] | None
    params: dict[str, Any]
    seed: Count
    agreed: dict[str, Any] | None
    codec: Codec = "json"
    trial: Count = 0
    rounds_before: Count = 0
    needs: Features = ()
    aggregation: Token = "mean"
    clip: Factor | None = None
    max_examples: Count | None = None
    scales: bool = False
    noise: Annotated[float, Field(ge=1e-3, le=1e9)] | None = None

    def covers(self, id: MessageId) -> bool:
        return (self.run, self.epoch, self.number) == (id.run, id.epoch, id.job)


class Status(Wire):
    """The coordinator's heartbeat and lease. Its last will has the state `gone`.

    `started` is a Unix time. `uptime` and `round_began` are seconds since then.
    """

    kind: Literal["status"] = "status"
    state: Literal["waiting", "running", "gone"] | Ending
    incarnation: Token
    run: Token
    epoch: Count
    beat: Count = 0
    heartbeat: Seconds = 4.0
    round: Count = 0
    members: Count = 0
    reason: Reason = ""
    features: Features = ()
    started: Moment = 0
    uptime: Moment = 0
    round_began: Moment = 0
    site_bytes: dict[str, dict[str, Count]] = {}


class Readiness(Wire):
    """A client's answer to a job: the survey of its data, the schema of its model, or why a trial fails.

    A long schema is given by its hash. When asked, `tensors` is then its page from `offset`, of `total`.
    """

    run: Token
    epoch: Count
    job: Count
    survey: dict[str, Any] | None = None
    tensors: Tensors | None = None
    failure: Reason = ""
    schema_hash: Token | None = None
    offset: Count | None = None
    total: Annotated[int, Field(ge=0, le=MAX_TENSORS)] = 0
    first_weights: Token | None = None
    frozen_base: Token | None = None


class Presence(Wire):
    """A client's join, heartbeat, leave and last will. `waiting` names the updates that its sum lacks."""

    kind: Literal["presence"] = "presence"
    state: Literal["here", "left", "gone"] = "here"
    incarnation: Token
    aggregates: bool = True
    role: MessageId | None = None
    phase: Phase | None = None
    parent: Name | None = None
    working: bool = False
    waiting: Names = ()
    readiness: Readiness | None = None
    rival: Token | None = None
    reason: Reason = ""
    features: Features = ()


class JobAssignment(Wire):
    """Admits a client, and asks for its readiness, with the page of its schema from `offset` if given."""

    kind: Literal["brief"] = "brief"
    to: Token
    job: Job
    heartbeat: Seconds
    features: Features = ()
    page_bytes: Count = 0
    offset: Count | None = None


class Challenge(Wire):
    """Another client claims this name. The holder keeps it by answering with that `rival`."""

    kind: Literal["challenge"] = "challenge"
    to: Token
    rival: Token


class Refusal(Wire):
    kind: Literal["refusal"] = "refusal"
    to: Token
    reason: Reason


class Role(Wire):
    """`model` is the sequence number of the global model to work on. `slot` is the parent's; a root has none.

    `children` gives for each child the hash of the contributors that its update has to list. With `streaming`
    the parent has that feature, and takes `credit` chunks unasked. With `alone`, global models come by inbox.
    `budget` is the seconds that training may take, and `scale` the factor on the difference that it made.
    With `hold` the client keeps its update and sends only a notice. With `late` the round has gone on
    without it, and it stays with its model until it has delivered.
    """

    kind: Literal["role"] = "role"
    to: Token
    id: MessageId = Field(alias="stamp")
    phase: Phase
    model: Count | None
    parent: Name | None
    slot: Count | None
    children: Annotated[dict[Name, Token], Field(max_length=MAX_MEMBERS)]
    codec: Codec
    chunk_bytes: ChunkBytes
    streaming: bool = False
    credit: Count = 0
    alone: bool = False
    config: dict[str, Any] = {}
    budget: Factor | None = None
    scale: Factor = 1.0
    hold: bool = False
    late: bool = False
    masking: Masking | None = None


def contributors_hash(contributors: Iterable[str]) -> str:
    return xxhash.xxh3_64_hexdigest("\n".join(sorted(contributors)).encode())


class Manifest(Wire):
    """With a lossy codec, `base` is the sequence number of the global model that the differences are from.

    Between streaming parties `schema_hash` stands for `tensors`, and `digest` may wait for the last chunk.
    """

    tensors: Tensors
    codec: Codec
    chunk_bytes: ChunkBytes
    digest: Token | None
    base: Count | None = None
    schema_hash: Token | None = None


class Tally(Wire):
    """A metric as the sums that it pools by."""

    form: Form
    total: float = 0
    count: float = 0
    matrix: list[list[Count]] = []

    @classmethod
    def of(cls, metric: Metric) -> "Tally":
        forms: dict[type, Any] = {Mean: "mean", RootMean: "root_mean", Confusion: "confusion"}
        return cls(form=forms[type(metric)], **asdict(metric))

    def metric(self) -> Metric:
        if self.form == "confusion":
            return Confusion(self.matrix)
        return (Mean if self.form == "mean" else RootMean)(self.total, self.count)


class OddTally(Wire):
    """A metric that does not pool with the one that most clients give under its name."""

    name: str
    tally: Tally
    clients: Names


class Offer(Wire):
    """Opens a transfer, and is repeated until it is done. `sent` chunks have gone out before it.

    A global model's `made_from` is the sequence number of the attempt that was committed. At a site,
    `relay` is the client that answers the coordinator, and that the others ask for what they lack.
    `counts` has the examples of each of the `contributors`, in their order, or null where that is unknown.
    """

    kind: Literal["offer"] = "offer"
    incarnation: Token
    id: MessageId = Field(alias="stamp")
    manifest: Manifest | None
    examples: Count = 0
    contributors: Names = ()
    metrics: dict[str, Tally] = {}
    sent: Count = 0
    made_from: Count | None = None
    ask: Count | None = None
    relay: Name | None = None
    odd_metrics: tuple[OddTally, ...] = ()
    clients: dict[str, dict[str, float | None]] = {}
    counts: Annotated[tuple[Count | None, ...], Field(max_length=MAX_MEMBERS)] = ()
    clipped: Names = ()
    capped: Names = ()


class Credit(Wire):
    """Lets the sender go on to chunk `upto`, exclusive, and asks again for the `missing` ones.

    It answers the offer or chunk that had this `ask`. The receiver knows of the chunks below `reached`.
    """

    kind: Literal["credit"] = "credit"
    incarnation: Token
    id: MessageId = Field(alias="stamp")
    upto: Count
    missing: Annotated[tuple[Count, ...], Field(max_length=MAX_MISSING)] = ()
    done: bool = False
    ask: Count | None = None
    reached: Count = 0


class ChunkHeader(Wire):
    kind: Literal["chunk"] = "chunk"
    id: MessageId = Field(alias="stamp")
    index: Count
    ask: Count | None = None
    digest: Token | None = None


@dataclass(frozen=True)
class Chunk:
    """`body` is what `codecs.encode` gives, or what `codecs.decode` takes. It travels as `size` bytes."""

    header: ChunkHeader
    codec: Codec
    body: Any
    size: int


class Notice(Wire):
    """A client's update is whole and on its way, or else that of its child `about` has come, in `bytes`.

    It holds no timing: the coordinator notes when it arrives. Under a budget it tells its `steps` and
    `examples`. Under masks it has the public `keys` for this phase, and the shapes of the client's `metrics`.
    """

    kind: Literal["notice"] = "notice"
    incarnation: Token
    id: MessageId = Field(alias="stamp")
    about: Name | None = None
    bytes: Count = 0
    steps: Count | None = None
    examples: Count = 0
    keys: PublicKeys | None = None
    metrics: MetricShapes = ()


class Complaint(Wire):
    """The update of `about`, a child or the sender itself, cannot be used. `fatal` fails the trial."""

    kind: Literal["complaint"] = "complaint"
    incarnation: Token
    id: MessageId = Field(alias="stamp")
    about: Name
    reason: Reason
    fatal: bool = False


class Probe(Wire):
    """Sent to oneself. Its return shows that all retained messages have come, or that its size passes."""

    kind: Literal["probe"] = "probe"
    incarnation: Token
    padding: str = ""


class Stop(Wire):
    kind: Literal["stop"] = "stop"
    run: Token


Document = (
    Status
    | Presence
    | JobAssignment
    | Challenge
    | Refusal
    | Role
    | Offer
    | Credit
    | Notice
    | Neighbours
    | Opening
    | Shares
    | Complaint
    | Probe
    | Stop
)
Message = Document | Chunk
