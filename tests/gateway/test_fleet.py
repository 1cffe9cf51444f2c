"""A service and its gateways, from readings to answers."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import pytest

import sdflmq_pso as fl
from sdflmq_pso.brokers.local import local_broker
from sdflmq_pso.errors import InputError
from sdflmq_pso.runtime.task_client import TaskHost
from sdflmq_pso.settings.gateway import GatewaySettings
from tests.brokers.servers import Party, background, until
from tests.gateway.models import as_table, pump
from tests.gateway.rig import send, unique
from tests.needs import ROOT
from tests.runs.commands import in_process, started

NEXT = "next_ENERGY.Power"


@contextmanager
def gateway(hub, **settings):
    running = background(fl.run_gateway, hub, stop=(stop := threading.Event()), **settings)
    try:
        yield
    finally:
        stop.set()
        running.result(60)


def test_gateways_learn_and_answer_during_training_and_with_the_hub_gone(
    mosquitto, tmp_path, caplog, monkeypatch
):
    caplog.set_level("INFO")
    own, out, readings = unique(), tmp_path / "service", list(pump(420))
    settings = {
        name: {"name": name, "sensors": mosquitto, "topic": f"{own}/{name}", "state": tmp_path / name}
        for name in "ab"
    }

    training, answered, train = threading.Event(), threading.Event(), TaskHost.train

    def train_slowly(*arguments):
        training.set()
        answered.wait(100)
        return train(*arguments)

    def answers(some):
        send(sensor, f"{own}/a", some)
        return [json.loads(sensor.hear()[1]) for _ in some]

    with Party(mosquitto, [f"answers/{own}/a"]) as sensor:
        with local_broker("mosquitto") as hub, Party(hub.url, ["#"]) as listener, ExitStack() as held:
            for name in "ab":
                held.enter_context(gateway(hub.url, **settings[name]))
            until(lambda: caplog.text.count(f"reads {own}") == 2)
            send(sensor, f"{own}/a", readings[:400])
            as_table(pump(400, 1)).to_csv(tmp_path / "b.csv", index=False)
            assert fl.replay(tmp_path / "b.csv", sensors=mosquitto, topic=f"{own}/b", speed=1e9) == 400
            task = "--task", "csv", "--param", "target=ENERGY.Power", "--rounds", 2, "--min-clients", 2
            with started("serve", "--broker", hub.url, "--out", out, "--every", "6h", *task):
                until(lambda: caplog.text.count("version 1 answers") == 2, 200)
                found = answers(readings[400:405])
                monkeypatch.setattr(TaskHost, "train", train_slowly)
                in_process("models", out, "--train")
                assert training.wait(100)
                found += answers(readings[405:410])
            answered.set()
            heard = [listener.hear() for _ in range(listener.messages.qsize())]
        assert heard
        assert all(topic.startswith("sdflmq/") and own.encode() not in payload for topic, payload in heard)
        assert not any(b"2024-03-01" in payload for _, payload in heard)
        # These wait at the broker for a gateway that has only its state folder.
        late = background(answers, readings[410:])
        with gateway(hub.url, **settings["a"]):
            found += late.result(60)
    expected = fl.load_run(out).predict(as_table(readings))[NEXT][400:]
    assert [answer[NEXT] for answer in found] == pytest.approx(expected.tolist(), abs=2e-3)
    assert [(answer["time"], answer["version"]) for answer in found] == [
        (own["Time"], 1) for own in readings[400:]
    ]


WHOLE = {"broker": "mqtt://hub", "name": "a", "sensors": "mqtt://home", "topic": "a/#", "state": "state"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"sensors": None}, "--topic is for a gateway"),
        ({"topic": []}, "give --topic"),
        ({"state": None}, "give --state"),
        ({"data": "rows.csv"}, "or else --data"),
        ({"topic": "a/#/b"}, "no MQTT filter"),
        ({"topic": "$share/group/a"}, "shared subscription"),
        ({"topic": "answers/#"}, "own answers"),
        ({"answers": "out/+"}, "cannot have"),
        ({"answers": "sdflmq/v1"}, "belongs to federations"),
        ({"keep": "soon"}, "length of time"),
        ({"keep": 0}, "more than no time"),
        ({"time_format": "%H:%M"}, "a whole date"),
    ],
)
def test_a_wrong_setting_is_named(given, words):
    with pytest.raises(InputError, match=words):
        GatewaySettings.checked(
            {key: own for key, own in (WHOLE | given).items() if own is not None or key == "state"}
        )


def test_settings_come_from_variables_too(monkeypatch):
    for name, text in (
        WHOLE | {"topic": "a/#, b/+", "keep": "1d", "answers": "out/", "home_assistant": "1"}
    ).items():
        monkeypatch.setenv(f"SDFLMQ_{name.upper()}", text)
    own = GatewaySettings.gather({})
    assert (own.topic, own.keep, own.answers, own.home_assistant) == (["a/#", "b/+"], 86_400, "out", True)


@pytest.mark.soak
def test_make_live(tmp_path):
    command = [sys.executable, ROOT / "examples" / "live.py", "--out", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "ALARM    answers/plant/south" in printed
    assert '"cause":"vibration"' in printed
    assert "forecast answers/plant/west" in printed
    assert "alarms, on answers/plant/south\n" in printed
