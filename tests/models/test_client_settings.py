"""A client's settings: where they come from, and how the command ends."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.cli import app
from sdflmq_pso.runtime import task_client
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.simulation.launcher import LocalClient, Placing
from sdflmq_pso.tasks import ClientData, Shard


def test_an_option_beats_a_variable_which_beats_the_file_and_requirements_add_up(tmp_path, monkeypatch):
    (config := tmp_path / "client.toml").write_text(
        'broker = "mqtt://127.0.0.1:1"\nname = "file"\nsite = "file"\nmax-epsilon = 2\nrequire = "Seal"'
    )
    for name, value in {"NAME": "variable", "SITE": "variable", "SHARD": "1/3"}.items():
        monkeypatch.setenv(f"SDFLMQ_{name}", value)
    served = []
    monkeypatch.setattr(task_client, "serve", lambda *arguments: served.extend(arguments))
    options = ["--name", "option", "--require", "mask", "--never-aggregate", "--no-seal"]
    app(["client", "--config", str(config), *options], standalone_mode=False)
    settings, data = served
    assert data == ClientData("option", None, Shard(1, 3))
    assert (settings.site, settings.max_epsilon, settings.require) == ("variable", 2, ["mask", "seal"])
    assert (settings.aggregates, settings.seal) == (False, False)


@pytest.mark.parametrize("given", ["mask", ["mask"], ("MASK, seal",), None, []])
def test_no_argument_drops_the_variables_requirement(monkeypatch, given):
    monkeypatch.setenv("SDFLMQ_REQUIRE", "seal")
    settings = ClientSettings.gather({"broker": "", "name": "a", "require": given})
    assert settings.require == (["mask", "seal"] if given else ["seal"])


def test_a_local_client_takes_only_requirements_from_the_environment(broker, federation, monkeypatch):
    for name in ("BROKER", "FEDERATION", "NAME", "CREDENTIALS", "SITE", "PATIENCE", "REQUIRE"):
        monkeypatch.setenv(f"SDFLMQ_{name}", "seal")
    placing = Placing(0, 1, ClientData("a"), broker, federation)
    error = LocalClient(placing, lambda site: site.join(model={"w": np.zeros(1)}, require="mask")).run()
    assert "seal needs --credentials" in str(error)


def test_a_client_leaves_a_private_run_at_its_cap(broker, federation, tmp_path):
    def client(site):
        cap = {"max_epsilon": 7.9, "state": tmp_path / "state"} if site.index else {}
        with site.join(model={"w": np.zeros(2)}, **cap) as member:
            for step in member.rounds():
                step.submit(1)

    settings = {"broker": broker, "federation": federation, "out": tmp_path / "run", "epsilon": 8, "clip": 1}
    with ThreadPoolExecutor(3) as pool, pytest.raises(fl.InputError, match=r"past max_epsilon 7\.9"):
        fl.run(client=client, clients=3, rounds=3, delta=1e-5, executor=pool, **settings)
    assert fl.load_run(tmp_path / "run").summary["rounds"] == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_client_without_a_traceback(broker, federation, number):
    command = [sys.executable, "-m", "sdflmq_pso", "client", "--broker", broker, "--federation", federation]
    with subprocess.Popen([*command, "--name", "a"], stderr=subprocess.PIPE, text=True) as process:
        connected = process.stderr.readline()
        process.send_signal(number)
        assert "is connected" in connected
        assert (process.stderr.read(), process.wait()) == ("", 130)
