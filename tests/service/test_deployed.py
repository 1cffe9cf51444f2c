"""The deploy guide's files, and a service with all that the guide sets up: TLS, sealing, a site and masks."""

import re
import shutil
import subprocess
import sys

import pytest

from sdflmq_pso.api.serve_settings import resolve_service
from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.security.provision import provision
from tests.brokers.servers import mosquitto, running
from tests.needs import ROOT, need
from tests.security.test_released_folders import WITH_KEYS, released


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/guides/deploy.md").read_text(), re.DOTALL)


def test_systemd_takes_the_guides_units(tmp_path):
    need(shutil.which("systemd-analyze"), "systemd is not installed")
    units = [tmp_path / f"unit-{number}.service" for number in range(3)]
    for unit, text in zip(units, blocks("ini"), strict=True):
        unit.write_text(re.sub(r"(?m)^(Exec\w+)=\S+", rf"\1={sys.executable}", text))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "unit-" in line]) == (0, [])


def test_the_guides_settings_are_those_of_a_service(tmp_path):
    (config := tmp_path / "service.toml").write_text(*blocks("toml"))
    settings = resolve_service(config, {"credentials": tmp_path})
    assert ([str(own) for own in settings.at], settings.task, settings.wait) == (["02:00:00"], "traffic", 600)


@pytest.mark.parametrize("commit", [None, WITH_KEYS])
def test_versions_are_compared_and_given_out_under_seal_and_masks_across_a_site(plant, commit):
    keys = plant.folder / "keys"
    ports = {None: free_port(), "north": free_port()}
    urls = {site: f"mqtts://localhost:{port}" for site, port in ports.items()}
    if commit:
        hub = ["dan", "--port", ports[None], "--federation", plant.federation]
        released(commit, keys, hub, ["ann", "bob", "--site", "north", "--site-port", ports["north"]])
    else:
        provision(keys, ["dan"], port=ports[None], federation=plant.federation)
        provision(keys, ["ann", "bob"], site="north", site_settings={"port": ports["north"]})
    servers = [
        mosquitto(keys / "broker" / "mosquitto.conf", ports[None]),
        mosquitto(keys / "sites" / "north" / "mosquitto.conf", ports["north"]),
    ]
    with running(servers[0]), running(servers[1]):
        plant.broker = urls[None]
        service = plant.serve("--credentials", keys / COORDINATOR, "--mask")
        for name, site in (places := {"ann": "north", "bob": "north", "dan": None}).items():
            plant.client(name, url=urls[site], credentials=keys / "clients" / name, seal=True)
        plant.version(1)
        better, worse = plant.train(gain=1), plant.train(gain=-1)
        assert [(own["score"], own["live_score"], own["clients"]) for own in (better, worse)] == [
            (-4, -2, 3),
            (-2, -4, 3),
        ]
        plant.await_live(places, 2, 4)
        plant.models("--rollback")
        plant.await_live(places, 1, 2)
    assert "nobody, as masks show" in service.log
    service.kill()
    assert "give it --mask again" in plant.serve().failure(2)
