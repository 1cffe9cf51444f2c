"""The messages. docs/reference/protocol.md tells how they follow each other."""

# Pydantic copies a mutable default, which ruff cannot tell from a base class in another file.
# ruff: noqa: RUF012

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field

from sdflmq_pso.protocol.fields import (
    MAX_MEMBERS,
    ChunkBytes,
    Count,
    Factor,
    Features,
    Holds,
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
from sdflmq_pso.protocol.masking import Masking, ShareRequest, Shares, UnmaskRequest
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer
from sdflmq_pso.tensors.codecs import Choice, Codec
from sdflmq_pso.tensors.schema import MAX_TENSORS

# `seed` fetches the first weights, and `sync` only waits until the global model is loaded.
Phase = Literal["seed", "train", "sync", "validation", "test"]
Ending = Literal["finished", "stopped", "failed"]
Split = Literal["validation", "test"]

VERSION = 2
# Each client lists its features and each job those that it needs, so that a client can implement only a part.
TRAIN_ONLY, BOUNDS, LIVE = "train_only", "bounds", "live"
FEATURES = (TRAIN_ONLY, BOUNDS, LIVE, "base64", "binary", "fp16", "int8", "compact")
# A client can also require these two of a job.
MASK, SEAL = "mask", "seal"
# Jobs count from 1. An id with this job is that of a live version.
LIVE_JOB = 0
# In a comparison, each metric's name begins with one of these.
COMPARED = ("candidate/", "live/")


class Job(Wire):
    """What a client has to prepare. Until `agreed` is known, that is only a survey of its data.

    In a search, `trial` counts from 1, and earlier trials have taken `rounds_before` rounds.
    `clip` and `max_examples` bound each update. A masked sum's deviation is at least `noise` times `clip`.
    The clients of a `service` stay from run to run. Between runs it gives them an `idle` job.
    """

    run: Token
    epoch: Count
    session: Token
    number: Count
    task: Annotated[str, Field(max_length=100)] | None = None
    params: dict[str, Any]
    seed: Count
    agreed: dict[str, Any] | None = None
    codec: Choice = "json"
    trial: Count = 0
    rounds_before: Count = 0
    needs: Features = ()
    aggregation: Token = "mean"
    clip: Factor | None = None
    max_examples: Count | None = None
    noise: Annotated[float, Field(ge=1e-3, le=1e9)] | None = None
    service: bool = False
    idle: bool = False

    def covers(self, id: MessageId) -> bool:
        return (self.session, self.number) == (id.session, id.job)


class Status(Wire):
    """Says whether the federation has a coordinator. Its last will has the state `gone`.

    `started` is a Unix time. `uptime` and `round_began` are seconds since then. `standby` has some of the
    silent clients, with their sites.
    """

    kind: Literal["status"] = "status"
    protocol: Literal[2] = 2
    state: Literal["waiting", "running", "gone"] | Ending
    session: Token
    run: Token
    epoch: Count
    beat: Count = 0
    heartbeat: Seconds = 4.0
    round: Count = 0
    members: Count = 0
    reason: Reason = ""
    started: Moment = 0
    uptime: Moment = 0
    round_began: Moment = 0
    site_bytes: dict[str, dict[str, Count]] = {}
    standby: dict[Name, Name | None] = {}


class Heartbeat(Wire):
    """Tells the clients that have work that their coordinator is alive."""

    kind: Literal["heartbeat"] = "heartbeat"
    session: Token


class Readiness(Wire):
    """A client's answer to a job: the survey of its data, the schema of its model, or why it cannot work.

    A long schema is given by its hash. When asked, `tensors` is then its page from `offset`, of `total`.
    """

    session: Token
    job: Count
    survey: dict[str, Any] | None = None
    tensors: Tensors | None = None
    evaluates: Annotated[tuple[Split, ...], Field(max_length=2)] = ()
    failure: Reason = ""
    schema_hash: Token | None = None
    offset: Count | None = None
    total: Annotated[int, Field(ge=0, le=MAX_TENSORS)] = 0
    first_weights: Token | None = None
    frozen_base: Token | None = None
    holds: Holds | None = None


class Presence(Wire):
    """A client's join, heartbeat, leave and last will. `waiting` names the updates that its sum lacks.

    `held` is the digest of the live version that it has, and `live` the number of the one that it uses.
    `installs` rises whenever those may have changed, since a late presence may be a client's last.
    """

    kind: Literal["presence"] = "presence"
    protocol: Literal[2] = 2
    state: Literal["here", "left", "gone"] = "here"
    session: Token
    nonce: Count = 0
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
    held: Token | None = None
    live: Count | None = None
    installs: Count | None = None


class OtherVersion(Wire):
    """What can be read of a status or a presence in any other version of the protocol."""

    kind: Literal["status", "presence"]
    protocol: Count = 1
    state: Token = "here"
    # Version 1 has no `protocol`, and another name for this.
    session: Token = Field(validation_alias=AliasChoices("session", "incarnation"))
    run: Token = "-"
    epoch: Count = 0
    beat: Count = 0
    heartbeat: Seconds = 4.0

    @property
    def objection(self) -> str:
        """Why a coordinator refuses this client."""
        return f"it speaks protocol {self.protocol} and the coordinator speaks {VERSION}: upgrade the older"


class JobAssignment(Wire):
    """Admits a client, and asks for its readiness, with the page of its schema from `offset` if given.

    `nonce` repeats the one of the client's latest presence.
    """

    kind: Literal["job"] = "job"
    to: Token
    nonce: Count = 0
    job: Job
    heartbeat: Seconds
    page_bytes: Count = 0
    offset: Count | None = None


class Standby(Wire):
    """Tells a client to be silent until it is called. Any role with a later `id` takes precedence.

    `live` repeats that of its latest presence. A client that now uses another version has to say so first.
    """

    kind: Literal["standby"] = "standby"
    to: Token
    id: MessageId
    live: Count | None = None


class Challenge(Wire):
    """Asks a client to show that it is alive, since its last will has come or a `rival` claims its name."""

    kind: Literal["challenge"] = "challenge"
    to: Token
    rival: Token | None = None


class Refusal(Wire):
    """Turns a client away, or with `job` only has it sit out the job of that number."""

    kind: Literal["refusal"] = "refusal"
    to: Token
    reason: Reason
    job: Count | None = None


class Role(Wire):
    """A client's work in a phase, and its place in the tree."""

    kind: Literal["role"] = "role"
    to: Token
    id: MessageId
    phase: Phase
    # The sequence number of the global model to work on.
    model: Count | None = None
    # A root has no parent. `slot` is the parent's.
    parent: Name | None = None
    slot: Count | None = None
    # For each child, the hash of the contributors that its update has to list.
    children: Annotated[dict[Name, Token], Field(max_length=MAX_MEMBERS)] = {}
    codec: Codec
    chunk_bytes: ChunkBytes
    # How many chunks the client may send before its parent has answered.
    credit: Count = 0
    # Whether the client stays subscribed to the topic on which all get the next global model.
    subscribe: bool = False
    # This round's changes to the job's params.
    config: dict[str, Any] = {}
    # The weight of an evaluation by a client that does not know its own number of examples.
    mean_examples: Count | None = None
    # The sequence number of the latest committed attempt that this client was in.
    committed: Count | None = None
    # Under a lossy codec, the examples that the clients of this tree had when they last trained.
    round_examples: Count | None = None
    # Under `compact`, the factor on the bits that an update usually gets.
    effort: Annotated[float, Field(ge=1, le=1000)] | None = None
    # With `train_only` the client does the work, says so, and keeps the update for a later role.
    train_only: bool = False
    # The seconds that training may take, and the factor on the difference that it made.
    budget: Factor | None = None
    scale: Factor = 1.0
    # With `late` the round has gone on, and the client stays with its model until it has delivered.
    late: bool = False
    masking: Masking | None = None
    # In `test`: the digest of the live version to score beside the global model.
    compare: Token | None = None


class UpdateReady(Wire):
    """A client's update is whole, or with `about`, that child's update has come, in so many `bytes`.

    It holds no timing: the coordinator notes when it arrives.
    """

    kind: Literal["update_ready"] = "update_ready"
    session: Token
    id: MessageId
    about: Name | None = None
    bytes: Count = 0
    # Under a round budget.
    steps: Count | None = None
    examples: Count = 0
    # Under masks: the public keys, unless the client has nothing to add, the shapes of its
    # metrics, and the powers of ten by which its change is longer than the whole model.
    keys: PublicKeys | None = None
    metrics: MetricShapes = ()
    excess: Annotated[int, Field(ge=0, le=100)] = 0


class Fault(Wire):
    """The update of `about`, a child or the sender itself, cannot be used. `fatal` fails the trial."""

    kind: Literal["fault"] = "fault"
    session: Token
    id: MessageId
    about: Name
    reason: Reason
    fatal: bool = False


class Probe(Wire):
    """Sent to oneself. Its return shows that the link works, and that its size passes."""

    kind: Literal["probe"] = "probe"
    session: Token
    padding: str = ""


class Stop(Wire):
    kind: Literal["stop"] = "stop"
    run: Token


Document = (
    Status
    | Heartbeat
    | Presence
    | JobAssignment
    | Standby
    | Challenge
    | Refusal
    | Role
    | Offer
    | Credit
    | UpdateReady
    | ShareRequest
    | UnmaskRequest
    | Shares
    | Fault
    | Probe
    | Stop
)
Message = Document | Chunk | OtherVersion
