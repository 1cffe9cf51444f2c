"""Clients of version 0.1, and those under its coordinator, take part from the broker of a site."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

import sdflmq_pso as fl
from sdflmq_pso.security.provision import provision
from sdflmq_pso.testbed.brokers import free_port
from sdflmq_pso.testbed.sites import site_broker
from sdflmq_pso.transport.address import Address
from tests.brokers import servers
from tests.needs import ROOT
from tests.release.released import installed

ARGUMENTS = """
import sys
import numpy as np
import sdflmq_pso as fl
name, url, federation, credentials = (word or None for word in sys.argv[1:])
options = {"federation": federation, "credentials": credentials}
"""
CLIENT = """
model = {"w": np.zeros(50_000, np.float32)}
with fl.join(url, name=name, model=model, patience=60, **options) as member:
    for step in member.rounds():
        model["w"] += len(name)
        step.submit(1)
np.testing.assert_allclose(model["w"], 2 * np.mean([len(name) for name in ("a", "bb", "ccc")]), rtol=1e-6)
"""
COORDINATOR = """
fl.coordinate(url, min_clients=3, quorum=3, rounds=2, start_timeout=60, codec="binary", out="run", **options)
"""


@pytest.fixture
def logins(request, tmp_path, federation):
    """The URL and the credentials of each party. Two of the clients are at the site."""
    if request.param == "command":
        hub = request.getfixturevalue("mosquitto")
        with site_broker("old", Address.parse(hub)) as site:
            yield {"a": (site.url, ""), "bb": (site.url, ""), "ccc": (hub, ""), "coordinator": (hub, "")}
        return
    provision(tmp_path / "keys", ["ccc"], port=free_port(), federation=federation)
    done = provision(tmp_path / "keys", ["a", "bb"], site="old", site_settings={"port": free_port()})
    brokers = {None: done.register, **done.register.sites}
    hub, site = (
        servers.mosquitto(done.broker_folder(at) / "mosquitto.conf", brokers[at].port) for at in brokers
    )
    with servers.running(hub), servers.running(site):
        identities = done.register.identities.items()
        yield {name: (str(brokers[one.site].node), done.credentials(name)) for name, one in identities}


@pytest.mark.parametrize(
    ("logins", "released"),
    [
        ("command", "a"),
        ("provisioned", "coordinator"),
        pytest.param("command", "coordinator", marks=pytest.mark.soak),
        pytest.param("provisioned", "a", marks=pytest.mark.soak),
    ],
    indirect=["logins"],
)
def test_every_client_counts_and_ends_with_the_mean(logins, released, tmp_path, federation):
    with ExitStack() as stack:
        parties = []
        for name in ("a", "bb", "ccc", "coordinator"):
            url, credentials = logins[name]
            program = ARGUMENTS + (COORDINATOR if name == "coordinator" else CLIENT)
            env = os.environ | {"PYTHONPATH": installed() if name == released else str(ROOT)}
            command = [sys.executable, "-c", program, name, url, federation, credentials]
            parties.append(stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=env)))
            stack.callback(parties[-1].kill)
        assert [party.wait(200) for party in reversed(parties)] == [0] * 4
    assert [record.contributors for record in fl.load_run(tmp_path / "run").rounds] == [
        ["a", "bb", "ccc"]
    ] * 2
