"""Makes each column of each series' answers an entity in Home Assistant, by MQTT discovery."""

import json
from collections.abc import Iterator
from typing import Any

import orjson

from sdflmq_pso.gateway.answers import Answer
from sdflmq_pso.protocol.sensor_topics import SensorTopics, identifier

ONLINE, OFFLINE = b"online", b"offline"

Message = tuple[str, bytes]


class Discovery:
    """Gives the retained messages to publish. One thread at a time."""

    def __init__(self, topics: SensorTopics) -> None:
        self._topics = topics
        # What has been announced, by series and by column.
        self._configs: dict[str, dict[str, Message]] = {}

    def again(self) -> Iterator[Message]:
        """For a Home Assistant or a broker that has started anew."""
        for configs in self._configs.values():
            yield from configs.values()

    def changes(self, answer: Answer) -> list[Message]:
        """A series is announced with its first answer that has a value, so a topic without any never is."""
        values = {name: own for name, own in answer.message.items() if name not in ("time", "version")}
        earlier = self._configs.get(answer.series, {})
        if earlier.keys() == values.keys() or all(own is None or own is False for own in values.values()):
            return []
        configs = {column: self._config(answer, column, value) for column, value in values.items()}
        self._configs[answer.series] = configs
        removed = [(topic, b"") for column, (topic, _) in earlier.items() if column not in values]
        return [*removed, *configs.values()]

    def forget(self, series: str) -> list[Message]:
        return [(topic, b"") for topic, _ in self._configs.pop(series, {}).values()]

    def _config(self, answer: Answer, column: str, value: object) -> Message:
        topics, device = self._topics, identifier(answer.series)
        entity = f"{device}_{identifier(column)}"
        # JSON's text is Jinja's too, so no name of a field can end the template.
        cell = f"value_json[{json.dumps(column, ensure_ascii=False)}]"
        config: dict[str, Any] = {
            "name": column,
            "unique_id": f"{topics.node}_{entity}",
            "state_topic": topics.answer(answer.reading.topic),
            "value_template": f"{{{{ {cell} }}}}",
            "availability_topic": topics.availability,
            "device": {"identifiers": [f"{topics.node}_{device}"], "name": answer.series.removesuffix("/+")},
            "origin": {"name": "sdflmq-pso"},
        }
        if alarm := column == "alarm":
            state = f"{{{{ 'ON' if {cell} else 'OFF' }}}}"
            config |= {"device_class": "problem", "value_template": state}
        elif isinstance(value, float) or column == "score" or column.startswith("next_"):
            config["state_class"] = "measurement"
        return topics.discovery("binary_sensor" if alarm else "sensor", entity), orjson.dumps(config)
