"""`provision` keeps what a user has added to Mosquitto's files, and nothing of an identity that is gone."""

import signal
from pathlib import Path
from random import Random

import pytest

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.errors import InputError
from sdflmq_pso.security.provision import provision
from sdflmq_pso.security.provision.mosquitto import password_hash
from tests.brokers.servers import Party, mosquitto, running, until
from tests.security.test_provision import contents

GRAFANA = f"grafana:{password_hash('hunter2')}"
TLS = "certfile /etc/hub/server.crt\nkeyfile /etc/hub/server.key"


def append(path, *lines):
    path.write_text(path.read_text() + "".join(f"{line}\n" for line in lines))


def below(path, line, *lines):
    assert f"\n{line}\n" in path.read_text()
    path.write_text(path.read_text().replace(f"\n{line}\n", "\n".join(["", line, *lines, ""]), 1))


def rights(path):
    """Each user's `topic` lines, as Mosquitto reads them."""
    found, user = {}, None
    for line in path.read_text().splitlines():
        if line.startswith("user "):
            user = line.removeprefix("user ")
        elif line.startswith("topic "):
            found.setdefault(user, set()).add(line)
    return found


def test_a_running_broker_still_serves_the_users_own_user_and_listener(tmp_path):
    done, port = provision(tmp_path / "keys", ["ann"], port=free_port()), free_port()
    broker, grafana = done.broker_folder(), tmp_path / "grafana"
    append(broker / "acl", "# For the dashboard.", "user grafana", "topic readwrite plant/#")
    append(broker / "passwords", GRAFANA)
    append(broker / "mosquitto.conf", f"listener {port} 127.0.0.1")
    grafana.mkdir()
    (grafana / "username").write_text("grafana")
    (grafana / "password").write_text("hunter2")
    provision(done.folder, ["bob"])
    with running(mosquitto(done.configuration, port)) as server:
        until(lambda: " running" in server.log.read_text())
        provision(done.folder, ["cyd"], ["ann"])
        server.process.send_signal(signal.SIGHUP)
        until(lambda: "Reloading config" in server.log.read_text())
        with (
            Party(server.url, ["plant/#"], grafana) as party,
            Party(done.url, ["t"], done.credentials("cyd")),
        ):
            party.publish("plant/oven", b"hot")
            assert party.hear() == ("plant/oven", b"hot")
    assert "# For the dashboard.\nuser grafana\n" in (broker / "acl").read_text()


@pytest.mark.parametrize("auth", ["password", "certificate"])
@pytest.mark.parametrize("seed", range(3))
def test_lines_stay_with_their_user_through_any_commands(tmp_path, auth, seed):
    random, acl = Random(seed), tmp_path / "broker" / "acl"
    register, own = provision(tmp_path, ["ann", "bob"], auth=auth).register, {}
    acl.write_text("topic read public\n" + acl.read_text())
    append(acl, "pattern read news/%u", "user grafana", "topic read sdflmq/v1/default/coordinator")
    for step in range(12):
        name = random.choice(list(register.identities))
        line = f"topic read sdflmq/v1/{register.federation}/extra/{step}"
        below(acl, f"user {register.identities[name].username}", line)
        own.setdefault(name, set()).add(line)
        add = random.sample(["ann", "bob", "c  d", "é:f"], 2)
        revoke = random.sample(list(register.identities), 1)
        register = provision(tmp_path, add, revoke, federation=random.choice(["default", "plant"])).register
        own = {name: lines for name, lines in own.items() if name in register.identities}

        found = rights(acl)
        assert found.pop(None) == {"topic read public"}
        assert found.pop("grafana") == {"topic read sdflmq/v1/default/coordinator"}
        assert acl.read_text().splitlines().count("pattern read news/%u") == 1
        assert acl.read_text().count("/extra/") == step + 1
        for name, identity in register.identities.items():
            lines = found.pop(identity.username)
            assert {line for line in lines if "/extra/" in line} == own.get(name, set())
            assert all(f"/{register.federation}/" in line for line in lines - own.get(name, set()))
        assert not found
        if auth == "password":
            assert len((acl.parent / "passwords").read_text().splitlines()) == len(register.identities)


def test_edits_of_the_configuration_outlast_a_move_and_a_new_port(tmp_path):
    path = provision(tmp_path / "old").configuration
    own = ["listener 9001", "protocol websockets", "certfile /etc/ssl/web.crt"]
    below(path, f"keyfile {path.parent / 'server.key'}", "max_connections 50", *own)
    path.write_text(path.read_text().replace("persistence false", "persistence true"))
    (tmp_path / "old").rename(tmp_path / "new")
    path = provision(tmp_path / "new", port=9000).configuration
    text = path.read_text()
    ours, _, theirs = text.partition("listener 9001")
    assert "/old/" not in text
    assert "listener 8883" not in text
    assert "max_connections 50\n" in ours
    assert text.count("\nacl_file ") == ours.count("\nacl_file ") == 1
    assert theirs.splitlines()[1:] == [*own[1:], "persistence true"]
    assert provision(tmp_path / "new").configuration.read_text() == text


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("listener 8883 127.0.0.1", "listener 8883 127.0.0.2"),
        ("listener 8883 127.0.0.1", f"listener 8883 127.0.0.2\n{TLS}\n\nlistener 8883 127.0.0.3"),
        ("max_queued_messages 10000", "max_queued_messages 50000"),
        ("certfile /etc/hub/server.crt", "certfile /etc/ssl/public.crt"),
    ],
)
def test_a_changed_value_replaces_the_written_one(tmp_path, ours, theirs):
    path = provision(tmp_path, broker_path="/etc/hub").configuration
    edited = path.read_text().replace(ours, theirs)
    assert theirs in edited
    path.write_bytes(b"\xef\xbb\xbf" + edited.replace("\n", "\r\n").encode())
    for _ in range(2):
        provision(tmp_path, ["ann"])
        assert sorted(path.read_text().splitlines()) == sorted(edited.splitlines())


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("acl", "topic reed plant", r"acl: Mosquitto cannot read line \d+"),
        ("acl", "topic read plant/#/oven", "cannot read line"),
        ("acl", "topic read oven+", "cannot read line"),
        ("acl", "user", "cannot read line"),
        ("acl", "subject x", "cannot read line"),
        ("passwords", "grafana:hunter2", "passwords: Mosquitto cannot read line 4"),
        ("passwords", "hunter2", "cannot read line 4"),
        ("passwords", f"{GRAFANA}\n{GRAFANA}", "'grafana' would be in it twice"),
        ("passwords", GRAFANA.replace("grafana", "bob"), "'bob' would be in it twice"),
        ("mosquitto.conf", "acl_file /etc/other", "revoking needs the line 'acl_file "),
    ],
    ids=range(10),
)
def test_a_line_that_would_end_the_broker_or_defeat_revoking_changes_nothing(tmp_path, file, line, cause):
    append(provision(tmp_path, ["ann"]).broker_folder() / file, line)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=cause) as caught:
        provision(tmp_path, ["bob"], ["ann"])
    assert "hunter2" not in str(caught.value)
    assert contents(tmp_path) == before


def test_a_link_becomes_a_file(tmp_path):
    acl = provision(tmp_path / "keys").broker_folder() / "acl"
    append(acl, "user grafana", "topic read plant/#")
    acl.symlink_to(acl.rename(tmp_path / "acl"))
    provision(tmp_path / "keys")
    assert not acl.is_symlink()
    assert rights(acl)["grafana"] == {"topic read plant/#"}


def interrupt(monkeypatch, file, *arguments, **options):
    replace = Path.replace

    def fail(draft, target):
        if target.name == file:
            raise OSError(28, "No space left on device")
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        with pytest.raises(InputError, match="No space"):
            provision(*arguments, **options)


@pytest.mark.parametrize("auth", ["password", "certificate"])
def test_what_interrupted_commands_wrote_is_not_taken_for_the_users(tmp_path, monkeypatch, auth):
    broker = provision(tmp_path, ["ann"], auth=auth).broker_folder()
    before = {
        path: text for path, text in contents(tmp_path).items() if path.stem not in ("server", "revoked")
    }
    interrupt(monkeypatch, "register.json", tmp_path, ["bob"], port=9000)
    interrupt(monkeypatch, "mosquitto.conf", tmp_path, ["cyd"], federation="plant")
    provision(tmp_path)
    assert before.items() <= contents(tmp_path).items()
    assert len(rights(broker / "acl")) == 3
    assert not list((tmp_path / "authority").glob("pending*"))
