"""The types and limits of the messages' fields."""

from functools import lru_cache
from typing import Annotated, Literal

from pybase64 import b64decode, b64encode
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.tensors.schema import MAX_TENSORS, Spec

MAX_CHUNK_BYTES = 120_000
MIN_CHUNK_BYTES = 1_000
MAX_MEMBERS = 20_000
MAX_MISSING = 64
# Under masks: a client's neighbours, its metrics, and the classes of a confusion matrix.
MAX_NEIGHBOURS, MAX_METRICS, MAX_CLASSES = 256, 1000, 2000
# Of one client in one round. The sum over all members is still exact as a JSON number.
MAX_EXAMPLES = 10**11

# Under masks each message lists a hundred names, and always the same ones.
Name = Annotated[str, AfterValidator(lru_cache(MAX_MEMBERS)(check_name))]
Names = Annotated[tuple[Name, ...], Field(max_length=MAX_MEMBERS)]
Token = Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{1,32}$")]
Count = Annotated[int, Field(ge=0, lt=2**53)]
# The ids of the models that a client can add differences to.
Holds = Annotated[tuple[Count, ...], Field(max_length=4)]
Features = Annotated[tuple[Token, ...], Field(max_length=64)]
Seconds = Annotated[float, Field(gt=0, le=3600)]
Moment = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Factor = Annotated[float, Field(gt=0, allow_inf_nan=False)]
ChunkBytes = Annotated[int, Field(ge=MIN_CHUNK_BYTES, le=MAX_CHUNK_BYTES)]
Tensors = Annotated[tuple[Spec, ...], Field(max_length=MAX_TENSORS)]
_FROM_TEXT = BeforeValidator(
    lambda given: b64decode(given, validate=True) if isinstance(given, str) else given
)
_TO_TEXT = PlainSerializer(lambda raw: b64encode(raw).decode(), when_used="json")
PublicKeys = Annotated[bytes, Field(min_length=96, max_length=96), _FROM_TEXT, _TO_TEXT]
Share = Annotated[bytes, Field(max_length=96), _FROM_TEXT, _TO_TEXT]
# A masked sum has a range of 8 bytes, and a step, for each of at most 96 groups of tensors.
Ranges = Annotated[bytes, Field(max_length=8 * 96), _FROM_TEXT, _TO_TEXT]
Exponents = Annotated[tuple[Annotated[int, Field(ge=-64, le=64)], ...], Field(max_length=96)]
ShareTable = Annotated[dict[Name, Share], Field(max_length=MAX_NEIGHBOURS)]
MetricKind = Literal["mean", "root_mean", "confusion"]
MetricShape = tuple[str, MetricKind, Annotated[int, Field(ge=0, le=MAX_CLASSES)]]
MetricShapes = Annotated[tuple[MetricShape, ...], Field(max_length=MAX_METRICS)]
# A reason ends up in a log line, so it is made one short line.
Reason = Annotated[
    str, AfterValidator(lambda text: "".join(c if c.isprintable() else " " for c in text[:500]))
]


class Wire(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", ser_json_inf_nan="strings")


class MessageId(Wire):
    """`session` is the coordinator's. `sequence` rises with each id, so it tells late from new."""

    session: Token
    job: Count
    round: Count
    attempt: Count
    sequence: Count

    # Ids are compared for each chunk, and pydantic's own way takes ten times as long.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, MessageId) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash((self.session, self.sequence))
