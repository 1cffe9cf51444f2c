"""Every message. docs/protocol.md tells how they follow each other."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import xxhash
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sdflmq_pso.metrics import Confusion, Mean, Metric, RootMean
from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.tensors.codecs import Codec
from sdflmq_pso.tensors.schema import MAX_TENSORS, Spec

MAX_CHUNK_BYTES = 120_000
MIN_CHUNK_BYTES = 1_000
MAX_MEMBERS = 20_000
# Of one client in one round. The sum over all members is still exact as a JSON number.
MAX_EXAMPLES = 10**11

Name = Annotated[str, AfterValidator(check_name)]
Names = Annotated[tuple[Name, ...], Field(max_length=MAX_MEMBERS)]
Token = Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{1,32}$")]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Features = Annotated[tuple[Token, ...], Field(max_length=64)]
Seconds = Annotated[float, Field(gt=0, le=3600)]
ChunkBytes = Annotated[int, Field(ge=MIN_CHUNK_BYTES, le=MAX_CHUNK_BYTES)]
Tensors = Annotated[tuple[Spec, ...], Field(max_length=MAX_TENSORS)]
# A reason ends up in a log line, so it is made one short line.
Reason = Annotated[
    str, AfterValidator(lambda text: "".join(c if c.isprintable() else " " for c in text[:500]))
]

# `seed` fetches the first weights, and `sync` only waits until the global model is loaded.
Phase = Literal["seed", "train", "sync", "validation", "test"]
Ending = Literal["finished", "stopped", "failed"]


class Wire(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", ser_json_inf_nan="strings", populate_by_name=True)


class MessageId(Wire):
    """`sequence` rises with every attempt and every global model of an epoch, so it tells late from new."""

    run: Token
    epoch: Count
    job: Count
    round: Count
    attempt: Count
    sequence: Count = Field(alias="turn")


class Job(Wire):
    """What a client has to prepare. Until `agreed` is known, that is only a survey of its data.

    In a search, `trial` counts from 1, and earlier trials have taken `rounds_before` rounds.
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

    def covers(self, id: MessageId) -> bool:
        return (self.run, self.epoch, self.number) == (id.run, id.epoch, id.job)


class Status(Wire):
    """The coordinator's heartbeat and lease. Its last will has the state `gone`."""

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


class Readiness(Wire):
    """A client's answer to a job: the survey of its data, the schema of its model, or why a trial fails."""

    run: Token
    epoch: Count
    job: Count
    survey: dict[str, Any] | None = None
    tensors: Tensors | None = None
    failure: Reason = ""


class Presence(Wire):
    """A client's join, heartbeat, leave and last will. `waiting` names the parts that its sum still lacks."""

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
    """Admits a client, and asks for its readiness."""

    kind: Literal["brief"] = "brief"
    to: Token
    job: Job
    heartbeat: Seconds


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
    """`model` is the sequence of the global model to work on. `slot` is the parent's; the root has neither.

    `children` gives for each child the `roll` of the contributors that its part has to list.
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


def contributors_hash(contributors: Iterable[str]) -> str:
    return xxhash.xxh3_64_hexdigest("\n".join(sorted(contributors)).encode())


class Manifest(Wire):
    """With a lossy codec, `base` is the sequence of the global model that the differences are from."""

    tensors: Tensors
    codec: Codec
    chunk_bytes: ChunkBytes
    digest: Token
    base: Count | None = None


class Tally(Wire):
    """A metric as the sums that it pools by."""

    form: Literal["mean", "root_mean", "confusion"]
    total: float = 0
    count: float = 0
    matrix: list[list[Count]] = []


_FORMS: dict[type, Any] = {Mean: "mean", RootMean: "root_mean", Confusion: "confusion"}


def to_tallies(metrics: Mapping[str, Metric]) -> dict[str, Tally]:
    return {name: Tally(form=_FORMS[type(metric)], **asdict(metric)) for name, metric in metrics.items()}


def from_tallies(tallies: Mapping[str, Tally]) -> dict[str, Metric]:
    return {
        name: Confusion(t.matrix)
        if t.form == "confusion"
        else (Mean if t.form == "mean" else RootMean)(t.total, t.count)
        for name, t in tallies.items()
    }


class Offer(Wire):
    """Opens a transfer, and is repeated until it is done. `sent` chunks have gone out before it.

    A global model's `made_from` is the sequence of the attempt that was committed.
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


class Credit(Wire):
    """Lets the sender go on to chunk `upto`, exclusive, and asks again for the `missing` ones."""

    kind: Literal["credit"] = "credit"
    incarnation: Token
    id: MessageId = Field(alias="stamp")
    upto: Count
    missing: Annotated[tuple[Count, ...], Field(max_length=64)] = ()
    done: bool = False


class ChunkHeader(Wire):
    kind: Literal["chunk"] = "chunk"
    id: MessageId = Field(alias="stamp")
    index: Count


@dataclass(frozen=True)
class Chunk:
    """`body` is what `codecs.encode` gives, or what `codecs.decode` takes."""

    header: ChunkHeader
    codec: Codec
    body: Any


class Notice(Wire):
    """A client's part is on its way. It holds no measurement: the coordinator stamps its arrival."""

    kind: Literal["notice"] = "notice"
    incarnation: Token
    id: MessageId = Field(alias="stamp")


class Complaint(Wire):
    """The part of `about`, a child or the sender itself, cannot be used. `fatal` fails the trial."""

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
    | Complaint
    | Probe
    | Stop
)
Message = Document | Chunk
