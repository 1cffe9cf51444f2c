"""A gateway's parts without a broker, and its sensors' side with one."""

import json
import os
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from sdflmq_pso.gateway.history import History
from sdflmq_pso.gateway.intake import Intake
from sdflmq_pso.gateway.rejects import Tally
from sdflmq_pso.gateway.sensors import Sensors
from sdflmq_pso.gateway.store import Store
from sdflmq_pso.gateway.times import SECOND, TimeReader
from sdflmq_pso.protocol.sensor_topics import SensorTopics
from sdflmq_pso.settings.gateway import GatewaySettings
from sdflmq_pso.transport.session import Delivery

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)


def at(minutes, start=NOW):
    """As Tasmota writes a time."""
    return (start + timedelta(minutes=minutes)).replace(tzinfo=None).isoformat()


def encoded(payload):
    return payload if isinstance(payload, bytes | None) else json.dumps(payload).encode()


class Bench:
    """The intake and the store, with a clock that the test sets."""

    def __init__(self, folder, filters=("#",), time_format=None):
        self.store, self.tally, self.now = Store(folder), Tally(), round(NOW.timestamp()) * SECOND
        topics = SensorTopics("gw", filters)
        self.history = History(self.store, topics, TimeReader(form=time_format))
        self.intake = Intake(self.store, self.history, topics, self.tally)
        self.unstored = []

    def hear(self, topic, payload, after=0, retained=False, number=None, duplicate=False):
        """`after` is the seconds since the last message."""
        self.now += round(after * SECOND)
        message = Delivery(topic, encoded(payload), retained, number, duplicate, print)
        if (taken := self.intake.take(message, self.now)) and taken.new:
            self.unstored.append(taken.reading)
        return taken

    def flush(self, _=None):
        self.store.add(self.unstored)
        self.unstored = []

    def series(self, **params):
        self.flush()
        return {series.name: series for series in self.history.series(params)}

    def column(self, name, field, **params):
        return self.series(**params)[name].columns[field].tolist()

    @property
    def counts(self):
        return {str(reason): count for reason, count in self.tally.counts.items() if count}

    def close(self):
        self.flush()
        self.store.close()


def unique():
    """A first level of its own, for a test on the shared broker."""
    return f"t{os.urandom(4).hex()}"


@contextmanager
def sensors_side(url, state, topic, model=None, **settings):
    given = {"broker": "mqtt://127.0.0.1:1", "name": "gw", "sensors": url, "state": state, "topic": topic}
    failures = []
    with Sensors(GatewaySettings.checked(given | settings), failures.append) as sensors:
        if model:
            sensors.use(1, model)
        sensors.connect()
        yield sensors
    assert not failures


def send(party, topic, payloads):
    assert party.connection.deliver([(topic, encoded(payload)) for payload in payloads])
