"""The sensors' side on real brokers."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import sdflmq_pso as fl
from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.gateway.metrics import status
from sdflmq_pso.gateway.store import FILE, Store
from sdflmq_pso.security.provision import provision
from sdflmq_pso.transport import connection
from tests.brokers import servers
from tests.brokers.servers import Party, running, until
from tests.gateway.models import as_table, pump
from tests.gateway.rig import send, sensors_side, unique
from tests.needs import ROOT
from tests.runs.commands import in_process

NEXT = "next_ENERGY.Power"


def shown(sensors):
    samples = [sample for metric in status(sensors).metrics() for sample in metric.samples]
    return {(own.name.removeprefix("sdflmq_gateway_"), *own.labels.values()): own.value for own in samples}


def test_each_reading_gets_one_answer_and_no_answer_is_a_reading(each_broker, tmp_path, forecaster):
    own, readings = unique(), list(pump(20, 9))
    options = {"topic": f"{own}/#", "answers": f"{own}/out", "model": forecaster[1]}
    with (
        sensors_side(each_broker, tmp_path, **options) as sensors,
        Party(each_broker, [f"{own}/out/#"]) as party,
    ):
        send(party, f"{own}/a", [b"ERR", b"x" * 300_000, *readings])
        heard = [party.hear() for _ in readings]
        until(lambda: sensors.writer.count >= 20 and sensors.responder.done == 20)
        metrics = shown(sensors)
        assert not list(status(sensors).problems())
    assert {topic for topic, _ in heard} == {f"{own}/out/{own}/a"}
    answers = [json.loads(payload) for _, payload in heard]
    assert answers[0] == {"time": readings[0]["Time"], "version": 1, NEXT: None}
    assert answers[-1][NEXT] == pytest.approx(
        fl.load_run(forecaster[0]).predict(as_table(readings))[NEXT].iloc[-1], abs=2e-3
    )
    counts = {
        ("readings_total",): 20,
        ("answers_total",): 20,
        ("rejects_total", "junk"): 1,
        ("rejects_total", "too_large"): 1,
    }
    assert metrics.items() >= counts.items()
    assert metrics["live_error",] > 0


_GATEWAY = """
import sys, threading
from tests.gateway.rig import sensors_side
with sensors_side(*sys.argv[1:]):
    print(flush=True)
    threading.Event().wait()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_a_sigkill_loses_no_reading_and_repeats_none(mosquitto, tmp_path):
    """The readings have no time of their own, by which a repeat could be told."""
    topic, sent = unique(), 0
    with Party(mosquitto, []) as party:
        for _ in range(3):
            command = [sys.executable, "-c", _GATEWAY, mosquitto, tmp_path, topic]
            with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as gateway:
                assert gateway.stdout.readline()
                for kill in (False, True, False):
                    if kill:
                        gateway.send_signal(signal.SIGKILL)
                    send(party, topic, [{"n": number} for number in range(sent, sent + 300)])
                    sent += 300
    with sensors_side(mosquitto, tmp_path, topic) as sensors:
        until(lambda: any(own.content == {"n": sent - 1} for own in sensors.store.newest(1)))
        assert [own.content["n"] for own in sensors.store.newest(2 * sent)] == list(range(sent))


def test_a_reading_that_is_not_stored_is_not_acknowledged(mosquitto, tmp_path):
    topic = unique()
    with sensors_side(mosquitto, tmp_path, topic) as sensors, Party(mosquitto, []) as party:
        sensors.store._rows("PRAGMA query_only = 1")
        send(party, topic, [{"n": 1}])
        until(lambda: sensors.intake.last_id and sensors.writer.failure)
        assert "cannot write" in next(status(sensors).problems())
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        assert not db.execute("SELECT * FROM readings").fetchall()
    with sensors_side(mosquitto, tmp_path, topic) as sensors:
        until(lambda: sensors.store.count == 1)


def test_it_goes_on_after_the_brokers_restart_and_leaves_filters_that_are_gone(tmp_path):
    with running(server := servers.plain(tmp_path, "log_type unsubscribe\nlog_dest stderr\n")):
        with sensors_side(server.url, tmp_path / "state", "old/#"):
            pass
        with sensors_side(server.url, tmp_path / "state", "new/#") as sensors:
            until(lambda: "old/#" in server.log.read_text())
            server.kill()
            until(lambda: not sensors.connected)
            server.start()
            until(lambda: sensors.connected)
            with Party(server.url, []) as party:
                send(party, "new/a", [b"1"])
            until(lambda: sensors.store.count == 1)


def test_only_at_its_first_start_does_it_give_up_on_an_absent_broker(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    server, state = servers.plain(tmp_path), tmp_path / "state"
    with pytest.raises(RunError, match="no broker at"), sensors_side(server.url, state, "a"):
        pass
    with closing(Store(state)) as store:
        store.set_filters(["a"])
    with sensors_side(server.url, state, "a") as sensors:
        assert not sensors.connected
        with running(server):
            until(lambda: sensors.connected)


@pytest.fixture
def closed(tmp_path):
    """A provisioned Mosquitto with TLS, where `gw` is a gateway and `pump` may publish readings."""
    folder, port = tmp_path / "keys", free_port()
    in_process("provision", folder, "gw", "--port", port, "--topic", "tele/+/SENSOR", "--home-assistant")
    done = provision(folder, ["pump", "gw"], ["gw"])
    with (done.broker_folder() / "acl").open("a") as acl:
        acl.write("\nuser pump\ntopic write tele/#\ntopic read answers/#\ntopic read homeassistant/#\n")
    with running(server := servers.mosquitto(done.configuration, port)):
        until(lambda: " running" in server.log.read_text())
        yield done


def test_provision_grants_the_topics_where_both_brokers_are_one(closed, tmp_path, forecaster):
    login = {"broker": closed.url, "credentials": closed.credentials("gw"), "home_assistant": True}
    with (
        Party(closed.url, ["answers/#", "homeassistant/#"], closed.credentials("pump")) as party,
        sensors_side(closed.url, tmp_path / "state", "tele/#", forecaster[1], **login) as sensors,
    ):
        send(party, "tele/a/STATE", [{"x": 1}])
        send(party, "tele/a/SENSOR", list(pump(6)))
        topics = [party.hear()[0] for _ in range(8)]
        assert sensors.intake.topics == 1
    assert topics.count("answers/tele/a/SENSOR") == 6
    assert "answers/gw/availability" in topics
    assert any(topic.startswith("homeassistant/sensor/") for topic in topics)


@pytest.mark.parametrize("topic", ["#", "+/#", "+/v1/default/member/+", "sdflmq/#", "a\nuser b", "answers/a"])
def test_provision_grants_nothing_of_the_federation(tmp_path, topic):
    with pytest.raises(InputError, match="topic"):
        provision(tmp_path / "keys", ["gw"], sensors={"topics": [topic]})
    assert not (tmp_path / "keys").exists()


def test_the_sensors_broker_gets_its_own_credentials_and_never_the_federations(closed, tmp_path, monkeypatch):
    own, state = closed.credentials("gw"), tmp_path / "state"
    for name, file in {"USERNAME": "username", "PASSWORD": "password", "CA": "ca.crt"}.items():
        monkeypatch.setenv(f"SDFLMQ_{name}_FILE", str(own / file))
    for variable, words in [
        ("CA", "--sensors-credentials or SDFLMQ_SENSORS_CA_FILE"),
        ("", "SDFLMQ_SENSORS_USERNAME"),
    ]:
        with (
            pytest.raises(InputError, match=words),
            sensors_side(closed.url, state, "tele/#", credentials=own),
        ):
            pass
        if variable:
            monkeypatch.setenv("SDFLMQ_SENSORS_CA_FILE", str(own / "ca.crt"))
    with sensors_side(closed.url, state, "tele/#", sensors_credentials=own) as sensors:
        assert sensors.connected
