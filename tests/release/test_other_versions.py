"""Protocol 1, as the released code speaks it, meets this one on a real broker. Nobody is left guessing."""

import os
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest

import sdflmq_pso as fl
from tests.release.released import installed
from tests.runs.commands import COMMAND, listening


@contextmanager
def released(folder, *words):
    environment = os.environ | {"PYTHONPATH": installed("43cb51b")}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, *words], cwd=folder, env=environment, **output) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def old_coordinator(broker, tmp_path_factory):
    """The federation of a released coordinator that waits for clients, and its process."""
    federation = f"old-{os.urandom(4).hex()}"
    words = ["--broker", broker, "--federation", federation, "--min-clients", "1", "--round-timeout", "15"]
    with (
        listening(broker, federation, "coordinator") as (_, heard),
        released(tmp_path_factory.mktemp("old"), "coordinator", *words) as process,
    ):
        while not any(b'"waiting"' in payload for _, payload in heard):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.02)
        yield federation, process


def test_a_released_client_is_refused_in_one_line(broker, federation, tmp_path, caplog):
    handle = fl.start_coordinator(broker, federation=federation, min_clients=1, out=tmp_path / "run")
    words = ["--broker", broker, "--federation", federation, "--name", "old"]
    try:
        with released(tmp_path, "client", *words) as process:
            output = process.communicate(timeout=100)[0]
    finally:
        handle.stop()
    objection = "it speaks protocol 1 and the coordinator speaks 2: upgrade the older"
    assert process.returncode == 2
    assert "Traceback" not in output
    assert [line for line in output.splitlines() if objection in line] == output.splitlines()[-1:]
    assert f"refused old: {objection}" in caplog.text


def test_a_client_says_why_it_ignores_a_released_coordinator(broker, old_coordinator, caplog):
    joining = {"name": "new", "model": {"w": np.zeros(2)}, "federation": old_coordinator[0], "patience": 2}
    with pytest.raises(fl.RunError, match="protocol 1"), fl.join(broker, **joining) as member:
        list(member.rounds())
    assert caplog.text.count("new: ignoring a coordinator of protocol 1, as this client speaks 2") == 1


def test_a_coordinator_does_not_start_beside_a_released_one(broker, old_coordinator, tmp_path):
    federation, process = old_coordinator
    with (
        listening(broker, federation, "coordinator") as (_, heard),
        pytest.raises(fl.RunError, match="already has a live coordinator"),
    ):
        fl.coordinate(broker, federation=federation, min_clients=1, start_timeout=30, out=tmp_path / "run")
    assert heard
    assert [payload for _, payload in heard if b'"protocol"' in payload] == []
    assert process.poll() is None
