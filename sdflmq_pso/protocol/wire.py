"""Messages to bytes and back."""

import binascii
from contextlib import suppress
from typing import Annotated, Any

import orjson
import pybase64
from pydantic import Field, TypeAdapter, ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.protocol import deflated
from sdflmq_pso.protocol.messages import VERSION, Document, Message, OtherVersion
from sdflmq_pso.protocol.transfer_messages import Chunk, ChunkHeader

try:
    import simdjson
except ImportError:  # It reads arrays several times as fast, but has no wheel for every platform.
    simdjson = None  # type: ignore[assignment]

MAX_MESSAGE_BYTES = 4_000_000
# What a chunk leaves free for its header.
HEADER_BYTES = 300

_DOCUMENT: TypeAdapter[Document] = TypeAdapter(Annotated[Document, Field(discriminator="kind")])
_HEADER = TypeAdapter(ChunkHeader)
_CHUNK_KEYS = frozenset(("id", "index", "ack_request", "digest", "values"))
_OF_EVERY_ROUND = frozenset(("presence", "role", "offer", "credit", "update_ready"))
_VALUES = b',"values":'
# How `dump` begins every message, and a chunk.
_KIND, _CHUNK = b'{"kind":"', b'{"kind":"chunk"'


def dump(message: Message | bytes, *, short: bool = False) -> bytes:
    """With `short`, the kinds of message that every round repeats are deflated."""
    if isinstance(message, bytes):
        return message
    if not isinstance(message, Chunk):
        document = message.model_dump_json(exclude_none=True).encode()
        return deflated.deflate(document) if short and message.kind in _OF_EVERY_ROUND else document
    header = _HEADER.dump_json(message.header, exclude_none=True)
    if message.codec == "json":
        return b"".join((header[:-1], _VALUES, message.body, b"}"))
    if message.codec == "base64":
        return b"".join((header[:-1], _VALUES, b'"', message.body, b'"}'))
    # Spaces align the values, so that the receiver can use them where they are.
    return b"".join((header.ljust(len(header) | 7), b"\0", message.body))


def parse(payload: bytes) -> Message:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise InputError(f"it is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
    if payload.startswith(deflated.MARK):
        payload = deflated.inflate(payload, MAX_MESSAGE_BYTES)
    try:
        # JSON cannot hold a zero byte, so one marks the end of a binary chunk's header.
        if (end := payload.find(b"\0")) >= 0:
            body = memoryview(payload)[end + 1 :]
            return Chunk(_HEADER.validate_json(payload[:end]), "binary", body, len(body))
        if chunk := _base64_chunk(payload):
            return chunk
        other = payload.startswith(_KIND) and not payload.startswith(_CHUNK)
        if other or not (fields := _chunk_fields(payload)):
            return _DOCUMENT.validate_json(payload)
        values, header = fields.pop("values"), _HEADER.validate_python(fields)
        if isinstance(values, str):
            return Chunk(header, "base64", pybase64.b64decode(values, validate=True), len(values))
        return Chunk(header, "json", values, len(payload) - payload.find(b"["))
    except InputError:
        raise
    except binascii.Error as error:
        raise InputError("a chunk's values are not base64") from error
    except ValidationError as error:
        with suppress(ValidationError):
            if (foreign := OtherVersion.model_validate_json(payload)).protocol != VERSION:
                return foreign
        raise InputError(f"{explain(error)!r:.200}") from error
    except (ValueError, RuntimeError) as error:
        raise InputError("it is not JSON") from error


def _base64_chunk(payload: bytes) -> Chunk | None:
    """One that ends with its values, as `dump` writes it. A JSON parser would take ten times as long."""
    end = payload.find(_VALUES + b'"', 0, HEADER_BYTES)
    if end < 0 or not (payload.startswith(_CHUNK) and payload.endswith(b'"}')):
        return None
    text = memoryview(payload)[end + len(_VALUES) + 1 : -2]
    try:
        header, body = _HEADER.validate_json(payload[:end] + b"}"), pybase64.b64decode(text, validate=True)
    except ValueError:  # Other fields follow the values, or the text has escapes.
        return None
    return Chunk(header, "base64", body, len(text))


def _chunk_fields(payload: bytes) -> dict[str, Any] | None:
    """None if the message is of another kind."""
    document: Any = simdjson.Parser().parse(payload) if simdjson else orjson.loads(payload)
    table, array = (simdjson.Object, simdjson.Array) if simdjson else (dict, list)
    if not isinstance(document, table) or document.get("kind") != "chunk":
        return None
    # Asking simdjson for a key that is not there throws an exception in C++, which is slow.
    fields: dict[str, Any] = {key: document[key] for key in _CHUNK_KEYS.intersection(document)}
    id: Any = fields.get("id")
    if not (isinstance(fields.get("id"), table) and isinstance(fields.get("values"), (array, str))):
        raise InputError("a chunk needs an id, and values as an array or in base64")
    return fields | {"id": id.as_dict() if simdjson else id}
