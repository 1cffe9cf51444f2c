import os
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.security.provision import provision
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.credentials import Credentials
from tests.brokers.servers import Party


def load(url="mqtts://localhost", folder=None):
    return Credentials.load(Address.parse(url, folder))


def test_variables_stand_in_for_a_folder(site, monkeypatch):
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


def test_another_password_does_so_with_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("SDFLMQ_USERNAME", "ann")
    monkeypatch.setenv("SDFLMQ_PASSWORD", "hunter2")
    load("mqtt://127.0.0.1")
    assert not caplog.text
    load("mqtt://broker.invalid")  # Loading connects to nothing.
    assert "unencrypted" in caplog.text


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
