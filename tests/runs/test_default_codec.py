"""With no codec named, every message is JSON, and only a large model is in base64."""

import json

import pytest

from tests.brokers.servers import federate
from tests.runs.commands import listening


@pytest.mark.parametrize(
    ("size", "settings", "kind"),
    [(100_000, {}, list), (100_001, {}, str), (100_001, {"codec": "json"}, list)],
)
def test_values_are_arrays_up_to_100000_and_base64_above(broker, federation, tmp_path, size, settings, kind):
    with listening(broker, federation) as (_, heard):
        run = federate(tmp_path, broker, {"a": {}, "b": {}}, size=size, federation=federation, **settings)
    messages = [json.loads(payload) for _, payload in heard if payload]
    assert {type(message["values"]) for message in messages if message["kind"] == "chunk"} == {kind}
    assert run.summary["settings"]["codec"] == settings.get("codec", "auto")
