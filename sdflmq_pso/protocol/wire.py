"""Messages to bytes and back."""

from typing import Annotated

import simdjson
from pydantic import Field, TypeAdapter, ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.protocol.messages import Chunk, ChunkHeader, Document, Message

MAX_MESSAGE_BYTES = 4_000_000
# What a chunk leaves free for its header.
HEADER_BYTES = 300

_DOCUMENT: TypeAdapter[Document] = TypeAdapter(Annotated[Document, Field(discriminator="kind")])


def dump(message: Message) -> bytes:
    if not isinstance(message, Chunk):
        return message.model_dump_json(by_alias=True).encode()
    header = message.header.model_dump_json(by_alias=True).encode()
    if message.codec != "json":
        return b"".join((header, b"\0", message.body))
    return b"".join((header[:-1], b',"values":', message.body, b"}"))


def parse(payload: bytes) -> Message:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise InputError(f"it is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
    try:
        # JSON cannot hold a zero byte, so one marks the end of a binary chunk's header.
        if (end := payload.find(b"\0")) >= 0:
            return Chunk(
                ChunkHeader.model_validate_json(payload[:end]), "binary", memoryview(payload)[end + 1 :]
            )
        document = simdjson.Parser().parse(payload)
        if not isinstance(document, simdjson.Object) or document.get("kind") != "chunk":
            return _DOCUMENT.validate_json(payload)
        id, values = document.get("stamp"), document.get("values")
        if not (isinstance(id, simdjson.Object) and isinstance(values, simdjson.Array)):
            raise InputError("a chunk needs a id and an array of values")
        header = ChunkHeader.model_validate({"stamp": id.as_dict(), "index": document.get("index")})
        return Chunk(header, "json", values)
    except InputError:
        raise
    except ValidationError as error:
        raise InputError(f"{explain(error)!r:.200}") from error
    except (ValueError, RuntimeError) as error:
        raise InputError("it is not JSON") from error
