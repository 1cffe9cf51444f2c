"""A branch of the tree, in containers, is unplugged from the network."""

import json
import os
import secrets
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import docker
import pytest

from tests.faults.processes import PATIENCE, until
from tests.faults.rig import BRIEF, FIXED, NAMES, without
from tests.needs import ROOT, need

BASE = f"{os.environ.get('SDFLMQ_BASE', 'sdflmq-base')}:3.11-slim"
LABELS = {"sdflmq.test": "faults"}
BRANCH = ["left", "middle"]


class Site:
    """Containers of the edge image, on a network that leads nowhere else."""

    def __init__(self, rig):
        try:
            self._engine = rig.enter_context(closing(docker.from_env(timeout=PATIENCE)))
        except docker.errors.DockerException:
            need(False, "no Docker engine answers")
        need(self._engine.images.list(BASE), f"there is no image {BASE}; `make base` builds it")
        self._rig, name = rig, f"sdflmq-faults-{secrets.token_hex(4)}"
        self._image, _ = self._engine.images.build(
            path=str(ROOT), dockerfile="compose/Dockerfile.edge", buildargs={"BASE": BASE}, tag=name, rm=True
        )
        rig.callback(self._engine.images.remove, name, noprune=True)
        self.network = self._engine.networks.create(name, internal=True, labels=LABELS)
        rig.callback(self.network.remove)

    def run(self, *command):
        container = self._engine.containers.create(
            self._image.id,
            entrypoint=list(command),
            network=self.network.name,
            labels=LABELS,
            user=os.getuid(),
            working_dir="/",
            volumes=[
                f"{self._rig.folder}:/rig",
                f"{Path(__file__).with_name('trainer.py')}:/trainer.py:ro",
                f"{ROOT / 'compose' / 'mosquitto.conf'}:/mosquitto.conf:ro",
            ],
        )
        self._rig.callback(container.remove, force=True)
        container.start()
        container.reload()
        return container


@pytest.mark.long
def test_a_partitioned_branch_is_left_out_and_comes_back(rig):
    site = Site(rig)
    broker = site.run("mosquitto", "-c", "/mosquitto.conf")
    address = broker.attrs["NetworkSettings"]["Networks"][site.network.name]["IPAddress"]
    rig.broker = SimpleNamespace(url=f"mqtt://{address}:1883")
    rig.hold("middle", 2)
    rig.hold("side", 3)
    branch = {}
    for name in BRANCH:
        given = {"url": rig.broker.url, "folder": "/rig", "name": name, "size": rig.size}
        container = branch[name] = site.run("python", "/trainer.py", json.dumps(given))
        rig.clients[name] = SimpleNamespace(wait=lambda c=container: c.wait(timeout=PATIENCE)["StatusCode"])
    until(lambda: all(rig.count(name, "connected") for name in BRANCH), "the containers have connected")
    rig.start(**FIXED, rounds=4, round_timeout=2 * BRIEF)
    rig.reach(2)
    for container in branch.values():
        site.network.disconnect(container)
    rig.release("middle", 2)
    rig.reach(3, without(*BRANCH))
    with rig.admitting("left"), rig.admitting("middle"):
        for container in branch.values():
            site.network.connect(container)
    rig.release("side", 3)
    rig.finish()
    assert rig.contributors == [NAMES, without(*BRANCH), without(*BRANCH), NAMES]
    assert rig.trained_once(NAMES, 2)
