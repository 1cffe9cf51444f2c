"""The messages by which masks are agreed, and a masked sum is unmasked."""

from typing import Annotated, Literal

from pydantic import Field

from sdflmq_pso.protocol.fields import (
    MAX_MEMBERS,
    MAX_NEIGHBOURS,
    Count,
    Exponents,
    MessageId,
    MetricShapes,
    Name,
    Names,
    PublicKeys,
    Ranges,
    ShareTable,
    Token,
    Wire,
)


class Masking(Wire):
    """The masks to use, the neighbours' `shares` for this client, and the metrics that the vector holds.

    `exponents` has the power of two that is the step of each group of tensors, unless noise fixes the step.
    """

    id: MessageId
    shares: ShareTable
    metrics: MetricShapes
    exponents: Exponents = ()


class ShareRequest(Wire):
    """Gives the neighbours' `keys` in the masking `id`, which has so many `clients`, and asks for shares.

    If some gave no ranges, the others are asked again in the next `turn`, without their `absent` neighbours.
    """

    kind: Literal["share_request"] = "share_request"
    to: Token
    id: MessageId
    clients: Annotated[int, Field(ge=0, le=MAX_MEMBERS)]
    keys: Annotated[dict[Name, PublicKeys], Field(max_length=MAX_NEIGHBOURS)]
    turn: Count = 0
    absent: Names = ()


class UnmaskRequest(Wire):
    """Asks for the shares that unmask a sum of `count` clients, whose names have the hash `digest`.

    `contributors` lists only this client and its neighbours.
    """

    kind: Literal["unmask_request"] = "unmask_request"
    to: Token
    id: MessageId
    contributors: Names
    count: Count
    digest: Token


class Shares(Wire):
    """Answers a share request with encrypted shares, or with `unmasks` an unmask request with bare ones."""

    kind: Literal["shares"] = "shares"
    session: Token
    id: MessageId
    shares: ShareTable
    unmasks: bool
    # Of a share request in training: its `turn`, and the masked ranges of the client's change.
    turn: Count = 0
    ranges: Ranges = b""
