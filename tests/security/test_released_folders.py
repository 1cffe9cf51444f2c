"""Folders that the released commits' `provision` wrote, with today's code on a real Mosquitto.

They are made anew for each test, since they hold private keys and certificates that expire.
"""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.runtime import watch
from sdflmq_pso.security.provision import provision
from sdflmq_pso.security.seal.key_files import load_keys
from sdflmq_pso.transport.address import Address
from tests.brokers.servers import Party, await_passage, federate, mosquitto, running, until
from tests.release.released import COMMITS, installed
from tests.security.test_own_lines import GRAFANA, append, below, interrupt, rights
from tests.security.test_provision import contents

WITHOUT_KEYS, WITH_KEYS = COMMITS
_COMMANDS = """
import json, sys
from sdflmq_pso.cli import app
for words in json.loads(sys.argv[1]):
    app(words, standalone_mode=False)
"""


def released(commit, folder, *commands):
    words = json.dumps([["provision", str(folder), *map(str, command)] for command in commands])
    subprocess.run([sys.executable, "-c", _COMMANDS, words], cwd=installed(commit), check=True)
    assert json.loads((folder / "authority" / "register.json").read_text())["format"] == 1


@contextmanager
def serving(folder, port):
    with running(mosquitto(folder / "mosquitto.conf", port)) as server:
        until(lambda: " running" in server.log.read_text())
        yield server


def reload(server):
    server.process.send_signal(signal.SIGHUP)
    until(lambda: "Reloading config" in server.log.read_text())


def train(folder, out, url, names, site=None):
    """Return whether the run was sealed. `site` has the URL of each client that is at one."""
    clients = {
        name: {"credentials": folder / "clients" / name, "broker": (site or {}).get(name, url)}
        for name in names
    }
    federate(out, url, clients, credentials=folder / COORDINATOR, rounds=1)
    [listing] = watch.federations(Address.parse(url, folder / "operator"))
    return listing.sealed


def is_revoked(folder, keys):
    return keys.signer().identity in load_keys(folder / COORDINATOR, COORDINATOR).revoked


@pytest.mark.parametrize("auth", ["password", "certificate"])
@pytest.mark.parametrize("commit", COMMITS)
def test_it_works_unchanged_and_is_extended_renewed_and_revoked(tmp_path, commit, auth):
    folder, port = tmp_path / "keys", free_port()
    url, clients = f"mqtts://localhost:{port}", folder / "clients"
    released(commit, folder, ["ann", "bob", "cyd", "--port", port, "--auth", auth])
    for name in ("bob", "cyd"):
        (tmp_path / name).mkdir()
        for path in (clients / name).iterdir():
            (tmp_path / name / path.name).write_bytes(path.read_bytes())
    ann = contents(clients / "ann")
    with serving(folder / "broker", port) as server:
        assert train(folder, tmp_path / "before", url, ["ann", "bob", "cyd"]) == (commit == WITH_KEYS)

        done = provision(folder, ["bob", "dan"], revoke=["bob", "cyd"])
        reload(server)
        assert done.resealed.keys() == (
            {COORDINATOR} if commit == WITH_KEYS else {COORDINATOR, "operator", "ann"}
        )
        assert ann.items() <= contents(clients / "ann").items()
        assert train(folder, tmp_path / "after", url, ["ann", "bob", "dan"])
        for name in ("bob", "cyd"):
            echo = [Topics("default").inbox(name, name)]
            with pytest.raises(Error, match=r"revoked|refused|hung up|closed"):
                Party(url, echo, tmp_path / name, echo).connection.open()
            assert commit != WITH_KEYS or is_revoked(folder, load_keys(tmp_path / name, name))
    assert not (folder / "authority" / "seals.json").exists()


def test_a_site_works_unchanged_and_after_an_addition(tmp_path):
    folder, hub, north = tmp_path / "keys", free_port(), free_port()
    url, at_north = f"mqtts://localhost:{hub}", dict.fromkeys(["ann", "bob"], f"mqtts://localhost:{north}")
    released(WITH_KEYS, folder, ["dan", "--port", hub], ["ann", "--site", "north", "--site-port", north])
    for names in (["ann", "dan"], ["ann", "bob", "dan"]):
        with serving(folder / "broker", hub), serving(folder / "sites" / "north", north):
            with (
                Party(at_north["ann"], [], folder / "clients" / "ann") as ann,
                Party(url, [Topics("default").from_sites()], folder / COORDINATOR) as coordinator,
            ):
                await_passage(ann, coordinator, Topics("default", "north").timing("ann"))
            assert train(folder, tmp_path / f"run of {len(names)}", url, names, at_north)
        provision(folder, ["bob"], ["sites/north"], site="north")


@pytest.mark.parametrize("commit", COMMITS)
def test_only_the_users_own_lines_are_carried_over(tmp_path, commit):
    """Apart from those, the files are the ones of a new folder."""
    old, new = tmp_path / "old", tmp_path / "new"
    commands = [
        ["ann", "bob", "--broker-path", "/etc/hub"],
        ["cyd", "--site", "north", "--site-path", "/etc/north"],
    ]
    released(commit, old, *commands[: 1 + (commit == WITH_KEYS)])
    provision(new, ["ann", "bob"], broker_path="/etc/hub")
    if commit == WITH_KEYS:
        provision(new, ["cyd"], site="north", site_settings={"broker_path": "/etc/north"})
    brokers = [path.parent.relative_to(new) for path in new.rglob("mosquitto.conf")]
    for broker in (folder / broker for folder in (old, new) for broker in brokers):
        below(broker / "acl", "user cyd" if broker.name == "north" else "user ann", "topic read plant/#")
        append(broker / "acl", "user grafana", "topic read sdflmq/v1/default/member/cyd")
        append(broker / "passwords", GRAFANA)
        append(broker / "mosquitto.conf", "log_type all")
    for folder in (old, new):
        provision(folder, ["dan"], ["bob"])

    def without_secrets(path):
        lines = path.read_text().splitlines()
        return [line.partition(":$")[0] for line in lines if not line.startswith("remote_password")]

    for broker in brokers:
        for name in ("acl", "passwords", "mosquitto.conf"):
            assert without_secrets(old / broker / name) == without_secrets(new / broker / name)
        found = rights(old / broker / "acl")
        assert "topic read plant/#" in found.get("ann", found.get("cyd"))
        assert found["grafana"] == {"topic read sdflmq/v1/default/member/cyd"}
        assert GRAFANA in (old / broker / "passwords").read_text()
        assert "\nlog_type all\n" in (old / broker / "mosquitto.conf").read_text()


def test_keys_that_either_release_revoked_stay_revoked(tmp_path):
    released(WITH_KEYS, tmp_path, ["ann", "bob", "cyd"])
    keys = {name: load_keys(tmp_path / "clients" / name, name) for name in ("ann", "bob", "cyd")}
    released(WITH_KEYS, tmp_path, ["--revoke", "ann"])
    released(WITHOUT_KEYS, tmp_path, ["bob", "--revoke", "bob"])

    path = tmp_path / "authority" / "seals.json"
    sound = path.read_bytes()
    for harm in (lambda: path.write_text("{}"), path.unlink):
        harm()
        before = contents(tmp_path)
        with pytest.raises(InputError, match=r"seals\.json is (damaged|missing)"):
            provision(tmp_path)
        assert contents(tmp_path) == before
    path.write_bytes(sound)

    assert provision(tmp_path).resealed.keys() == {COORDINATOR, "bob"}
    assert [name for name in keys if is_revoked(tmp_path, keys[name])] == ["ann", "bob"]
    assert not provision(tmp_path).resealed


def test_a_repeat_mends_an_interrupted_migration(tmp_path, monkeypatch):
    released(WITHOUT_KEYS, tmp_path, ["ann"])
    with pytest.raises(InputError, match="has no keys for seal: run provision"):
        load_keys(tmp_path / "clients" / "ann", "ann")
    interrupt(monkeypatch, "acl", tmp_path)
    assert provision(tmp_path).resealed["ann"] == ["seal.key", "seal.json"]
    keys = load_keys(tmp_path / "clients" / "ann", "ann")
    provision(tmp_path, revoke=["ann"])
    assert is_revoked(tmp_path, keys)
