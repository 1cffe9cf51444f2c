"""The messages by which masks are agreed, and a masked sum is opened."""

from typing import Annotated, Literal

from pydantic import Field

from sdflmq_pso.protocol.fields import (
    MAX_MEMBERS,
    MAX_NEIGHBOURS,
    Count,
    MessageId,
    MetricShapes,
    Name,
    Names,
    PublicKeys,
    ShareTable,
    Token,
    Wire,
)


class Masking(Wire):
    """The masks to use, the neighbours' `shares` for this client, and the metrics that the vector holds."""

    id: MessageId = Field(alias="stamp")
    shares: ShareTable
    metrics: MetricShapes


class Neighbours(Wire):
    """Asks for the shares of the masking that began with the role `id`, and has so many `clients`."""

    kind: Literal["neighbours"] = "neighbours"
    to: Token
    id: MessageId = Field(alias="stamp")
    clients: Annotated[int, Field(ge=0, le=MAX_MEMBERS)]
    keys: Annotated[dict[Name, PublicKeys], Field(max_length=MAX_NEIGHBOURS)]


class Opening(Wire):
    """Asks for the shares that open a sum of `count` clients, whose names have the hash `digest`.

    `contributors` are those of them that are this client or its neighbours.
    """

    kind: Literal["opening"] = "opening"
    to: Token
    id: MessageId = Field(alias="stamp")
    contributors: Names
    count: Count
    digest: Token


class Shares(Wire):
    """Answers `neighbours` with encrypted shares for them, or if it `opens`, with bare shares of theirs."""

    kind: Literal["shares"] = "shares"
    incarnation: Token
    id: MessageId = Field(alias="stamp")
    shares: ShareTable
    opens: bool
