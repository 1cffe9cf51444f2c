"""The settings of a client that reads its sensors' topics, and those of `replay`."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.sensor_topics import (
    DEFAULT_ANSWERS,
    check_apart,
    check_filter,
    check_prefix,
    check_topic,
)
from sdflmq_pso.settings.checks import UserPath
from sdflmq_pso.settings.client import TaskClientSettings
from sdflmq_pso.settings.durations import Duration
from sdflmq_pso.settings.group import Group, option
from sdflmq_pso.settings.monitoring import MonitoringSettings

SENSORS = "Sensors"
# As `time_format`: the sensors' own times are ignored.
ARRIVAL = "arrival"


def _filters(given: Any) -> Any:
    """A variable holds one text, so commas separate the filters in that."""
    return [part.strip() for part in given.split(",")] if isinstance(given, str) else given


def _time_format(form: str) -> str:
    if form.strip().lower() == ARRIVAL:
        return ARRIVAL
    try:
        sample = datetime(2024, 3, 14, tzinfo=UTC)
        if datetime.strptime(sample.strftime(form), form).date() == sample.date():
            return form
    except (ValueError, re.error):
        pass
    raise InputError(f"time_format must be arrival, or a whole date like %d/%m/%Y %H:%M, got {form!r:.80}")


class SensorBroker(Group):
    sensors: str | None = option(
        None, SENSORS, "The sensors' broker, as mqtt://host:port or mqtts://host:port."
    )
    sensors_credentials: UserPath | None = option(
        None, SENSORS, "A folder with its username, password, ca.crt, client.crt and client.key, as needed."
    )
    sensors_client_id: str | None = option(None, SENSORS, "The MQTT client id there.", shown="made up")


class GatewaySettings(SensorBroker, MonitoringSettings, TaskClientSettings):
    """With `sensors` the client is a gateway. Without, it trains on `data`."""

    topic: Annotated[list[Annotated[str, AfterValidator(check_filter)]], BeforeValidator(_filters)] = option(
        [], SENSORS, "A topic filter to take readings from, such as tele/+/SENSOR. May be repeated."
    )
    keep: Duration = option(90 * 86_400.0, SENSORS, "How long to keep a reading.", shown="90d", text=True)
    answers: Annotated[str, AfterValidator(check_prefix)] = option(
        DEFAULT_ANSWERS, SENSORS, "The answer to a reading on TOPIC goes to this prefix, a slash, and TOPIC."
    )
    home_assistant: bool = option(False, SENSORS, "Publish Home Assistant's discovery and availability.")
    time_format: Annotated[str, AfterValidator(_time_format)] | None = option(
        None,
        SENSORS,
        "How readings write their time, as in %d/%m/%Y %H:%M; or arrival, to ignore the sensors' clocks.",
        shown="ISO 8601 or Unix time",
    )

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not self.sensors:
            own = GatewaySettings.model_fields.keys() - TaskClientSettings.model_fields.keys()
            # A variable such as SDFLMQ_HTTP may be meant for a service on the same machine.
            shared = self.environment().keys() - {"topic"}
            if given := sorted(own & self.model_fields_set - shared):
                raise InputError(f"--{given[0].replace('_', '-')} is for a gateway: give --sensors URL too")
        elif not self.topic:
            raise InputError(
                "a gateway needs the topics of its sensors: give --topic, such as 'tele/+/SENSOR'"
            )
        elif not self.state:
            raise InputError("a gateway needs a folder of its own for its readings: give --state DIR")
        elif self.data or self.shard:
            raise InputError("a gateway trains on its readings: give --sensors, or else --data and --shard")
        elif self.keep <= 0:
            raise InputError("keep must be more than no time, such as 90d")
        check_apart(self.topic, self.answers)
        return self


class ReplaySettings(SensorBroker):
    sensors: str = option(..., SENSORS, "The broker to publish on, as mqtt://host:port or mqtts://host:port.")
    topic: Annotated[str, AfterValidator(check_topic)] = option(..., SENSORS, "The topic to publish on.")
    speed: Annotated[float, Field(gt=0)] = option(
        1.0, SENSORS, "So many times faster than recorded; without times, rows a second. inf never waits."
    )
    params: dict[str, Any] = option(
        {},
        SENSORS,
        "time or client, to name those columns; decimal, date_format, missing, encoding or sheet.",
        flag="param",
    )
