"""`sdflmq-pso fleet` on a real engine, with fleets small enough to start in seconds."""

import json
import os
import subprocess
import sys

import pytest

from sdflmq_pso.simulation.fleet import LABEL
from tests.needs import ROOT

pytestmark = pytest.mark.timeout(600)


def fleet(*arguments, **variables):
    return subprocess.run(
        [sys.executable, "-m", "sdflmq_pso", "fleet", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


def describe(folder, **memory):
    clients = {
        name: {"image": "sdflmq-pso-edge", "cpus": 1, "mem_limit": size} for name, size in memory.items()
    }
    (folder / "fleet.yaml").write_text(json.dumps({"services": clients}))
    return folder / "fleet.yaml"


def leftovers(engine, name):
    mine = {"label": f"{LABEL}={name}"}
    return [
        *engine.containers.list(all=True, filters=mine),
        *engine.networks.list(filters=mine),
        *engine.volumes.list(filters=mine),
    ]


@pytest.fixture
def name(name, images):
    yield name
    fleet("down", "--name", name)


@pytest.fixture
def stranger(engine, name):
    """Somebody else's container, named as if it were the fleet's."""
    container = engine.containers.create("sdflmq-pso-edge", name=f"sdflmq-{name}-stranger")
    yield container
    container.remove()


def test_start_watch_and_remove(engine, name, stranger, tmp_path):
    run = ["--name", name, "--rounds", 2, "--neurons", 20, "--out", tmp_path / "run", "--detach"]
    started = fleet("up", describe(tmp_path, a="128m", b="128m"), *run)
    assert started.returncode == 0, started.stderr
    again = fleet("up", tmp_path / "fleet.yaml", *run)
    assert (again.returncode, "exists" in again.stderr) == (2, True)

    watched = fleet("watch", "--name", name)
    assert watched.returncode == 0, watched.stderr
    assert "round 2/2" in watched.stdout
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["status"], summary["settings"]["params"]["neurons"]) == ("finished", 20)
    assert {path.stat().st_uid for path in (tmp_path / "run").iterdir()} == {os.getuid()}

    assert "Removed 4 containers" in fleet("down", "--name", name).stdout
    assert not leftovers(engine, name)
    assert engine.containers.get(stranger.id).status == "created"


def test_a_name_that_is_taken_leaves_its_owner_alone(engine, name, stranger, tmp_path):
    done = fleet("up", describe(tmp_path, stranger="128m"), "--name", name, "--out", tmp_path / "run")
    assert (done.returncode, "already in use" in done.stderr) == (1, True)
    assert not leftovers(engine, name)
    assert engine.containers.get(stranger.id).status == "created"


def test_a_kill_for_memory_is_reported_as_such(engine, name, tmp_path):
    done = fleet("up", describe(tmp_path, a="128m", b="16m"), "--name", name, "--out", tmp_path / "run")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "error: b was killed: out of memory at its limit of 16 MB"
    assert not leftovers(engine, name)


def test_no_engine(tmp_path):
    done = fleet("check", DOCKER_HOST=f"unix://{tmp_path}/nothing.sock")
    assert (done.returncode, done.stderr) == (
        1,
        "error: no Docker engine answers: start one, or set DOCKER_HOST\n",
    )
