"""The commands and programs of the gateway's tutorial and guide, as they are printed."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.security.provision import provision
from sdflmq_pso.security.provision.mosquitto import password_hash
from tests.brokers import servers
from tests.brokers.servers import Party, running, until
from tests.examples.conftest import start  # noqa: F401
from tests.gateway.models import as_table, pump
from tests.gateway.rig import send
from tests.needs import ROOT, need


def blocks(page, language, **swaps):
    text = (ROOT / "docs" / page).read_text()
    for old, new in swaps.items():
        text = text.replace(old, str(new))
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.M)


def await_line(process, words):
    seen = []
    for line in process.stdout:
        if words in line:
            return line
        seen.append(line)
    pytest.fail("".join(seen))


def finish(process):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    return output


def test_the_tutorial_needs_no_torch(start, tmp_path, monkeypatch):  # noqa: F811
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    page, port = "tutorials/sensors-to-alarms.md", {"1883": free_port()}
    for name, code in zip(("pump.py", "watch.py"), blocks(page, "python", **port), strict=True):
        Path(name).write_text(code)
    broker, client, past, serve, watch = blocks(page, "sh", **port)
    await_line(start(broker), str(port["1883"]))
    await_line(gateway := start(client), "runs without torch")
    await_line(gateway, "hall reads plant/+")
    finish(start(past))
    start(serve)
    await_line(gateway, "version 1 answers on answers/#")
    answers = [json.loads(line) for line in finish(start(watch)).splitlines() if line.startswith("{")]
    alarm = next(answer for answer in answers if answer["alarm"])
    shown = json.loads(blocks(page, "text")[0].splitlines()[-1])
    assert alarm == shown | {"score": pytest.approx(shown["score"], abs=0.05)}


@pytest.mark.soak
def test_the_guide_with_two_brokers_and_tls(start, monkeypatch):  # noqa: F811
    need(shutil.which("mosquitto_sub"), "Mosquitto's clients are not installed")
    # The sensors' broker has a CA and users of its own, with the rights that the guide names.
    home = provision(Path("elsewhere"), ["plug"], port=free_port())
    rights = {
        "gateway": [
            "read tele/+/SENSOR",
            "read homeassistant/status",
            "write answers/#",
            "write homeassistant/#",
            "write tele/#",
        ],
        "plug": ["write tele/#", "read answers/#", "read homeassistant/#"],
    }
    with (home.broker_folder() / "acl").open("a") as acl:
        for user, lines in rights.items():
            acl.write(f"\nuser {user}\n" + "".join(f"topic {line}\n" for line in lines))
    with (home.broker_folder() / "passwords").open("a") as passwords:
        passwords.write(f"gateway:{password_hash('secret')}\n")
    shutil.copy(home.broker_folder() / "ca.crt", ".")
    monkeypatch.setenv("PASSWORD", "secret")
    monkeypatch.setenv("PATH", "/usr/sbin", prepend=":")
    hub, port = free_port(), home.register.port
    swaps = {
        "-h broker.home.example -p 8883": f"-h localhost -p {port}",
        "//broker.home.example": f"//localhost:{port}",
        "--host hub.example.org": f"--host localhost --port {hub}",
        "//hub.example.org": f"//localhost:{hub}",
    }
    look, serve, client, train = blocks("guides/first-gateway.md", "sh", **swaps)
    as_table(pump(600, 1)).to_csv("washer.csv", index=False)
    with running(server := servers.mosquitto(home.configuration.absolute(), port)):
        until(lambda: " running" in server.log.read_text())
        with Party(
            home.url, ["answers/tele/washer/SENSOR", "homeassistant/#"], home.credentials("plug")
        ) as plug:
            looking = start(f"{look.strip()} -C 1")
            until(lambda: plug.publish("tele/lamp/SENSOR", b"{}") or looking.poll() is not None)
            assert finish(looking) == "tele/lamp/SENSOR {}\n"
            await_line(start(serve), "federation 'default' at")
            shutil.copytree("keys/clients/home", "home")
            await_line(gateway := start(client), "home reads")
            subprocess.run(train, shell=True, check=True)
            await_line(gateway, "answers on answers/#")
            send(plug, "tele/washer/SENSOR", list(pump(12)))
            heard = [plug.hear() for _ in range(13)]
    forecasts = [
        json.loads(payload)["next_ENERGY.Power"] for topic, payload in heard if topic.startswith("answers")
    ]
    assert forecasts[:11] == [None] * 11
    assert 30 < forecasts[11] < 70
    (config,) = [json.loads(payload) for topic, payload in heard if topic.startswith("homeassistant")]
    assert (config["device"]["name"], config["name"]) == ("tele/washer/SENSOR", "next_ENERGY.Power")
