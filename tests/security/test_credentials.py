import os
import select
import socket
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from typer.testing import CliRunner

from sdflmq_pso.cli import app
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.security.provision import provision
from sdflmq_pso.transport import credentials
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.credentials import Credentials
from tests.brokers.servers import Party


def load(url="mqtts://localhost", folder=None):
    return Credentials.load(Address.parse(url, folder))


def test_variables_replace_a_folder(site, monkeypatch):
    variables = {"ca.crt": "CA", "client.crt": "CERT", "client.key": "KEY", "password": "PASSWORD"}
    for path in site.of("ann").iterdir():
        if path.name == "username":
            monkeypatch.setenv("SDFLMQ_USERNAME", "ann")
        elif not path.name.startswith("seal."):
            monkeypatch.setenv(f"SDFLMQ_{variables[path.name]}_FILE", str(path))
    topic = Topics("default").inbox("ann", "ann")
    with Party(site.url, [topic]) as party:
        party.publish(topic, b"mine")
        assert party.hear() == (topic, b"mine")


@pytest.mark.parametrize("saved", ["p w#ü", "p w#ü\n", "p w#ü\r\n\r\n", "\ufeffp w#ü\r\n"])
def test_a_password_file_as_editors_save_it(tmp_path, monkeypatch, saved):
    (tmp_path / "password").write_bytes(saved.encode())
    monkeypatch.setenv("SDFLMQ_USERNAME", "ann")
    monkeypatch.setenv("SDFLMQ_PASSWORD", "the folder beats this")
    credentials = load("mqtt://localhost", tmp_path)
    assert (credentials.username, credentials.password) == ("ann", "p w#ü")
    assert "p w" not in repr(credentials)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "holds none of"),
        ({"password": b"hunter2"}, "no user name"),
        ({"username": b"ann", "password": b""}, "1 to 65,535 bytes"),
        ({"username": b"ann", "password": b"hunter2" * 10_000}, "1 to 65,535 bytes"),
        ({"username": b"ann", "password": "hunter2".encode("utf-16")}, "not UTF-8"),
        ({"ca.crt": b"hunter2"}, "PEM text is expected"),
        ({"client.key": b"hunter2"}, "has no certificate"),
        ({"client.crt": b"hunter2"}, "PEM text is expected"),
    ],
    ids=range(8),
)
def test_a_bad_folder_is_explained_without_its_contents(tmp_path, files, cause):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as caught:
        load(folder=tmp_path)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"PASSWORD": "a", "PASSWORD_FILE": "b"}, "keep one"),
        ({"PASSWORD_FILE": "absent"}, "absent: No such file"),
        ({"CA_FILE": "absent"}, "absent as a CA certificate: No such file"),
    ],
)
def test_bad_variables_are_explained(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"SDFLMQ_{name}", value)
    with pytest.raises(InputError, match=cause):
        load()


def test_a_foreign_or_locked_key_is_explained(tmp_path):
    done = provision(tmp_path, ["ann", "bob"], auth="certificate")
    path = done.credentials("ann") / "client.key"
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    path.write_bytes((done.credentials("bob") / "client.key").read_bytes())
    with pytest.raises(InputError, match="do not belong together"):
        load(folder=path.parent)
    lock = serialization.BestAvailableEncryption(b"phrase")
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    with pytest.raises(InputError, match="has a passphrase"):
        load(folder=path.parent)


def test_a_provisioned_password_never_travels_unencrypted(tmp_path):
    with pytest.raises(InputError, match="use mqtts://"):
        load("mqtt://localhost", provision(tmp_path).credentials("coordinator"))


@pytest.fixture(params=["variable", "named file", "folder"])
def password_folder(request, tmp_path, monkeypatch):
    (tmp_path / "password").write_text("hunter2")
    monkeypatch.setenv("SDFLMQ_USERNAME", "ann")
    if request.param == "variable":
        monkeypatch.setenv("SDFLMQ_PASSWORD", "hunter2")
    elif request.param == "named file":
        monkeypatch.setenv("SDFLMQ_PASSWORD_FILE", str(tmp_path / "password"))
    return tmp_path if request.param == "folder" else None


@pytest.mark.parametrize(
    "url", ["mqtt://broker.invalid", "ws://broker.invalid", "mqtt://localhost,mqtt://localhost.invalid"]
)
def test_a_password_leaves_the_machine_without_tls_only_when_told_to(password_folder, monkeypatch, url):
    """Loading connects to nothing."""
    for safe in ("mqtt://127.0.0.1", "mqtt://[::1]", "mqtts://broker.invalid", "wss://broker.invalid"):
        assert load(safe, password_folder).password == "hunter2"
    for word in ("", "0", "false"):
        monkeypatch.setenv("SDFLMQ_INSECURE_PASSWORD", word)
        with pytest.raises(InputError, match=r"unencrypted.*SDFLMQ_INSECURE_PASSWORD=1"):
            load(url, password_folder)
    monkeypatch.setenv("SDFLMQ_INSECURE_PASSWORD", "1")
    assert load(url, password_folder).password == "hunter2"


def test_nor_does_it_pass_a_proxy_on_its_way_to_loopback(password_folder, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", "http://proxy.invalid")
    with pytest.raises(InputError, match="unencrypted"):
        load("ws://localhost", password_folder)


@pytest.mark.parametrize(
    "words",
    [
        ["client", "--name", "ann", "--broker"],
        ["coordinator", "--min-clients", "1", "--broker"],
        ["status", "--broker"],
        ["broker", "--site", "north", "--hub"],
    ],
    ids=lambda words: words[0],
)
def test_every_party_refuses_before_it_connects(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDFLMQ_USERNAME", "ann")
    monkeypatch.setenv("SDFLMQ_PASSWORD", "hunter2")
    # The test's own listener counts as another machine.
    monkeypatch.setattr(credentials, "is_loopback", lambda _: False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = CliRunner().invoke(app, [*words, f"mqtt://127.0.0.1:{listener.getsockname()[1]}"])
        assert "unencrypted" in f"{result.exception} {result.output}"
        assert not select.select([listener], [], [], 0)[0]


def test_the_client_command_exits_with_one_line(password_site):
    variables = {"SDFLMQ_CA_FILE": str(password_site.of("ann") / "ca.crt"), "SDFLMQ_USERNAME": "ann"}
    done = subprocess.run(
        [sys.executable, "-m", "sdflmq_pso", "client", "--broker", password_site.url, "--name", "ann"],
        env={**os.environ, **variables, "SDFLMQ_PASSWORD": "hunter2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.startswith("error: ")
    assert done.stderr.endswith("the password of user 'ann' is wrong, or the user is unknown or revoked\n")
    assert "hunter2" not in done.stdout + done.stderr
