"""What the release put on the wire is still read, and written again with every key, however deep.

transcript-1.jsonl never changes. A binary chunk's `body` is in base64.
"""

import json
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import pytest

from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Chunk

LINES = list(map(json.loads, Path(__file__).with_name("transcript-1.jsonl").read_text().splitlines()))
KINDS = sorted({line["message"]["kind"] for line in LINES})


def lost(released, written, path=""):
    """The paths at which `written` lacks or has changed what is in `released`."""
    if isinstance(released, dict) and isinstance(written, dict):
        for key, value in released.items():
            yield from lost(value, written[key], f"{path}.{key}") if key in written else [f"{path}.{key}"]
    elif isinstance(released, list) and isinstance(written, list) and len(released) == len(written):
        for index, pair in enumerate(zip(released, written, strict=True)):
            yield from lost(*pair, f"{path}[{index}]")
    elif released != written:
        yield path


def test_the_transcript_has_every_kind_of_message():
    assert len(KINDS) == 13


def test_a_nested_key_that_is_dropped_or_changed_is_noticed():
    released = {"a": [{"b": 1, "c": None, "d": 2}]}
    assert list(lost(released, {"a": [{"b": 1, "d": 3, "new": 4}]})) == [".a[0].c", ".a[0].d"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_message_is_read_and_written_whole(kind):
    lines = [line for line in LINES if line["message"]["kind"] == kind]
    for line in lines:
        body = b64decode(line.get("body", ""))
        message = wire.parse(json.dumps(line["message"]).encode() + (body and b"\0" + body))
        if isinstance(message, Chunk) and not body:
            # JSON values are parsed as a sequence, and written from bytes.
            message = replace(message, body=json.dumps(list(message.body)).encode())
        head, _, written_body = bytes(wire.dump(message)).partition(b"\0")
        assert list(lost(line["message"], json.loads(head))) == []
        assert written_body == body
