"""What sensors publish: which topics hold readings, and the fields in a payload."""

import re
from typing import Any

import orjson

from sdflmq_pso.gateway.rejects import (
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_PAYLOAD_BYTES,
    MAX_TEXT,
    Reject,
    RejectedError,
)

Value = float | str
Fields = dict[str, Value]

_COMPONENT = "(?:(?:binary_)?sensor|switch|number|fan|light|lock|valve)"
_NO_SENSOR = re.compile(
    "|".join(
        [
            # Zigbee2MQTT, whose first level can be renamed. A real bridge may have sensors too.
            r"zigbee2mqtt[^/]*/bridge/.*",
            r".+/bridge/(state|info|devices|groups|logging|event|extensions|definitions|converters|health)",
            r".+/bridge/(request|response)/.*",
            r"zigbee2mqtt[^/]*/.+/([sg]et(/.*)?|availability)",
            # Tasmota
            r"(.+/)?cmnd/.*|.+/LWT|tasmota/discovery/.*",
            # ESPHome and Home Assistant
            rf"esphome/(discover|ping)(/.*)?|[^/]+/debug|.+/{_COMPONENT}/[^/]+/command",
            r"homeassistant/(status|.+/config)",
        ]
    )
)
_ESPHOME = re.compile(rf"(?P<device>.+)/{_COMPONENT}/(?P<field>[^/]+)/state")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LARGEST = 1e30
_TRUTHS = {"ON": 1.0, "OFF": 0.0, "true": 1.0, "false": 0.0, "True": 1.0, "False": 0.0}
_TRUTHS |= {word.upper(): value for word, value in _TRUTHS.items()}
# What devices send in place of a value that they do not have.
_NO_VALUE = {"", "nan", "null", "unavailable", "unknown"}


def is_sensor(topic: str, payload: bytes | None) -> bool:
    """False for the commands, logs and status messages that devices publish beside their readings."""
    return payload not in (b"online", b"offline") and not _NO_SENSOR.fullmatch(topic)


def place_of(topic: str) -> tuple[str, str]:
    """The series and the field of a bare value. No topic holds a `+`, so none has the series' name."""
    if found := _ESPHOME.fullmatch(topic):
        return f"{found['device']}/+", found["field"]
    parent, slash, field = topic.rpartition("/")
    return f"{parent}{slash}+", field or topic


def parse(payload: bytes | None) -> tuple[Fields | float, bool]:
    """A JSON object's fields or a bare value, and whether a value had to be left out."""
    if payload is None or len(payload) > MAX_PAYLOAD_BYTES:
        raise RejectedError(Reject.TOO_LARGE)
    # Firmware in C may send the byte that ends its string.
    payload = payload.strip(b"\0 \t\r\n")
    if not payload.startswith(b"{"):
        text = payload[:MAX_TEXT].decode("ascii", "replace").strip('"').upper()
        if len(payload) > MAX_TEXT or not isinstance(bare := _from_text(text), float) or abs(bare) > _LARGEST:
            raise RejectedError(Reject.JUNK)
        return bare, False
    try:
        document = orjson.loads(payload)
    except orjson.JSONDecodeError as error:
        too_deep = "depth" in error.msg or "recursion" in error.msg
        raise RejectedError(Reject.TOO_DEEP if too_deep else Reject.JUNK) from None
    fields: Fields = {}
    return fields, not _flatten(document, "", 1, fields)


def _flatten(tree: dict[str, Any] | list[Any], prefix: str, depth: int, fields: Fields) -> bool:
    """Add the leaves to `fields`, and say whether all were usable. A list's items are numbered from 0."""
    if depth > MAX_DEPTH:
        raise RejectedError(Reject.TOO_DEEP)
    sound = True
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        name = f"{prefix}{key}"
        if isinstance(value, dict | list):
            sound &= _flatten(value, f"{name}.", depth + 1, fields)
            continue
        if isinstance(value, str):
            value = _from_text(value.strip())
        if value is None:
            continue
        too_large = len(value) > MAX_TEXT if isinstance(value, str) else abs(value) > _LARGEST
        if too_large or not 0 < len(name) <= MAX_TEXT:
            sound = False
        elif len(fields) == MAX_FIELDS:
            raise RejectedError(Reject.TOO_MANY_FIELDS)
        else:
            fields[name] = value if isinstance(value, str) else float(value)
    return sound


def _from_text(text: str) -> Value | None:
    if text in _TRUTHS:
        return _TRUTHS[text]
    if len(text) <= MAX_TEXT and _NUMBER.fullmatch(text):
        return float(text)
    return None if text.lower() in _NO_VALUE else text
