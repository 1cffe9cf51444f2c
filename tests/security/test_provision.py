import shutil
import ssl
import subprocess

import pytest
from typer.testing import CliRunner

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.cli import app
from sdflmq_pso.errors import InputError
from sdflmq_pso.security.provision import provision
from tests.brokers.servers import Party, mosquitto, running
from tests.needs import need


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_adds_and_revokes_and_remembers_its_options(tmp_path):
    def command(*arguments):
        result = CliRunner().invoke(app, ["provision", str(tmp_path), *arguments], catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    first = command("ann", "bob", "--host", "Bröker.example", "--port", "9000", "--federation", "plant")
    ann = contents(tmp_path / "clients" / "ann")
    assert ann[tmp_path / "clients" / "ann" / "password"].decode().strip() not in first
    second = command("ann", "cyd", "--revoke", "bob")
    assert "federation 'plant' at mqtts://xn--brker-kua.example:9000; clients: 2" in second
    assert contents(tmp_path / "clients" / "ann") == ann
    assert sorted(path.name for path in (tmp_path / "clients").iterdir()) == ["ann", "cyd"]
    assert "bob" not in (tmp_path / "broker" / "acl").read_text()
    assert "\nlistener 9000\n" in (tmp_path / "broker" / "mosquitto.conf").read_text()


@pytest.mark.parametrize("auth", ["password", "certificate"])
def test_secrets_are_private_and_each_is_in_one_file(tmp_path, auth):
    provision(tmp_path, ["ann"], auth=auth)
    files = contents(tmp_path)
    secrets = [path for path in files if path.name == "password" or path.suffix == ".key"]
    assert len(secrets) == 8
    for path in secrets:
        assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
        assert [other for other in files if files[path].strip() in files[other]] == [path]


def test_revoking_the_coordinator_renews_it(tmp_path):
    password = provision(tmp_path).credentials("coordinator") / "password"
    before = password.read_text()
    assert provision(tmp_path, revoke=["coordinator"]).issued == ["coordinator"]
    assert password.read_text() != before


def test_only_the_brokers_certificate_is_good_for_a_server(tmp_path):
    need(shutil.which("openssl"), "openssl is not installed")
    provision(tmp_path, ["localhost"], auth="certificate")
    verify = ["openssl", "verify", "-x509_strict", "-CAfile", "broker/ca.crt", "-purpose"]

    def good(purpose, path):
        return subprocess.run([*verify, purpose, path], cwd=tmp_path, capture_output=True).returncode == 0

    assert good("sslserver", "broker/server.crt")
    assert good("sslclient", "clients/localhost/client.crt")
    assert not good("sslserver", "clients/localhost/client.crt")
    assert not good("sslclient", "broker/server.crt")


def test_the_brokers_folder_works_alone_where_it_was_meant_to_go(tmp_path):
    done = provision(tmp_path / "site", port=free_port(), broker_path=str(tmp_path / "moved"))
    moved = done.configuration.parent.rename(tmp_path / "moved")
    server = mosquitto(moved / "mosquitto.conf", done.register.port)
    with running(server), Party(done.url, ["t"], done.credentials("operator")) as party:
        assert isinstance(party.connection._link._pump.socket(), ssl.SSLSocket)


BAD = [
    ({"add": ["a/b"]}, "meaning in MQTT"),
    ({"add": ["a\ntopic readwrite x"]}, "control character"),
    ({"add": ["coordinator"]}, "reserved"),
    ({"add": ["operator"]}, "is taken"),
    ({"add": ["dan", "Dan"]}, "ignore case"),
    ({"add": [f"c{number}" for number in range(20_001)]}, "at most 20,000"),
    ({"revoke": ["nobody"]}, "no such identity"),
    ({"hosts": ["mqtts://a:1"]}, "without scheme or port"),
    ({"hosts": ["a\nallow_anonymous true"]}, "without scheme or port"),
    ({"broker_path": "/a\nallow_anonymous true"}, "cannot hold"),
    ({"federation": "#"}, "meaning in MQTT"),
    ({"port": 70_000}, "65535"),
    ({"site": "north plant"}, "space"),
    ({"site": ""}, "1 to"),
    ({"site_settings": {"port": 1}}, "need --site"),
    ({"site": "a", "site_settings": {"hosts": ["a.example"]}}, "cannot reach a hub"),
    ({"site": "a", "hosts": ["a.example"], "site_settings": {"hosts": ["a.example"]}}, "both called"),
    ({"revoke": ["sites/nowhere"]}, "no such identity"),
]


@pytest.mark.parametrize(("arguments", "cause"), BAD)
def test_bad_input_changes_nothing(tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        provision(tmp_path / "site", **arguments)
    assert not (tmp_path / "site").exists()
    provision(tmp_path / "site", ["ann"])
    before = contents(tmp_path)
    with pytest.raises(InputError, match=cause):
        provision(tmp_path / "site", **{"revoke": ["ann"]} | arguments)
    assert contents(tmp_path) == before


def test_a_folder_of_something_else_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for folder, cause in ((tmp_path, "not empty"), (tmp_path / "notes.txt", "Not a directory")):
        with pytest.raises(InputError, match=cause):
            provision(folder)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


@pytest.mark.parametrize("name", ["register.json", "ca.key", "ca.crt"])
@pytest.mark.parametrize("harm", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_a_damaged_authority_is_never_replaced(tmp_path, name, harm):
    provision(tmp_path, ["ann"])
    harm(tmp_path / "authority" / name)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=name):
        provision(tmp_path, ["bob"], revoke=["ann"])
    assert contents(tmp_path) == before
