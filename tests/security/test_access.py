"""Who gets into a provisioned Mosquitto, and what a member can do there."""

import logging
import re
import shutil

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.functions import coordinate
from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.protocol.wire import MAX_MESSAGE_BYTES
from sdflmq_pso.runtime import watch
from sdflmq_pso.security.provision import provision
from sdflmq_pso.transport import link
from sdflmq_pso.transport.address import Address
from tests.brokers.servers import Party, background, federate, until

T = Topics("default")
REFUSED = "refused the connection|does not accept this client|refuse this certificate"


def join(site, name, credentials, **options):
    model = {"w": np.zeros(3, np.float32)}
    with fl.join(site.url, name=name, model=model, credentials=credentials, patience=20, **options) as member:
        list(member.rounds())


def test_a_run_finishes_and_no_secret_is_written(site, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    clients = {name: {"credentials": site.of(name)} for name in ("ann", "bob", "cyd")}
    run = federate(tmp_path / "run", site.url, clients, size=100_000, credentials=site.of("coordinator"))
    written = caplog.text.encode() + site.server.log.read_bytes()
    written += b"".join(path.read_bytes() for path in run.folder.rglob("*") if path.is_file())
    passwords = [path.read_bytes().strip() for path in site.folder.rglob("password")]
    keys = [
        path.read_bytes().splitlines()[1 if "seal" in path.name else 2] for path in site.folder.rglob("*.key")
    ]
    assert len(passwords + keys) == 12
    assert not [secret for secret in passwords + keys if secret in written]


def test_the_operator_can_watch_and_stop_a_run(password_site, tmp_path):
    site = password_site
    options = {"min_clients": 1, "out": tmp_path / "run", "credentials": site.of("coordinator")}
    with site.party("operator", T.coordinator) as listener:
        run = background(coordinate, site.url, start_timeout=60, **options)
        listener.hear()
    assert watch.stop(Address.parse(site.url, site.of("operator")), "default").state == "stopped"
    assert run.result(30).status == "stopped"


@pytest.mark.parametrize("has", ["nothing", "another federation's identity"])
def test_a_stranger_cannot_connect(site, tmp_path, impatient, has):
    folder = provision(tmp_path / "other", ["ann"], auth=site.auth).credentials("ann")
    if has == "nothing":
        folder = tmp_path
    shutil.copy(site.of("ann") / "ca.crt", folder)
    with pytest.raises(Error, match=REFUSED):
        join(site, "ann", folder)


def test_a_wrong_password_is_named_but_not_shown(password_site):
    (password_site.of("ann") / "password").write_text("hunter2")
    with pytest.raises(InputError, match="the password of user 'ann' is wrong") as caught:
        join(password_site, "ann", password_site.of("ann"))
    assert "hunter2" not in str(caught.value)


def test_a_broker_from_another_authority_is_not_trusted(password_site, tmp_path):
    for folder in (provision(tmp_path / "other", ["ann"]).credentials("ann"), None):
        with pytest.raises(InputError, match="cannot trust the broker"):
            join(password_site, "ann", folder)


def test_the_host_name_is_checked(password_site):
    site = password_site
    provision(site.folder, hosts=["127.0.0.1"])
    site.reload()
    with pytest.raises(InputError, match="not valid for 'localhost'"):
        join(site, "ann", site.of("ann"))
    with Party(site.url.replace("localhost", "127.0.0.1"), [T.coordinator], site.of("ann")):
        pass


def test_the_wrong_scheme_is_named(password_site, mosquitto, impatient):
    with pytest.raises(Error, match="may need mqtts://"):
        Party(password_site.url.replace("mqtts", "mqtt"), ["t"]).connection.open()
    with pytest.raises(Error, match="may have no TLS"):
        Party(mosquitto.replace("mqtt", "mqtts"), ["t"]).connection.open()


def test_nobody_can_speak_as_another(site):
    others = [T.member("bob"), T.timing("bob"), T.inbox("coordinator", "bob"), T.aggregator(0, "cyd", "bob")]
    coordinators = [T.coordinator, T.model, T.role("cyd"), T.inbox("cyd", "coordinator")]
    elsewhere = [Topics("other").member("ann"), "anything"]
    forbidden = {
        "ann": [*others, *coordinators, T.control("ann"), T.control("operator"), *elsewhere],
        "operator": [*others, *coordinators, T.member("operator")],
        "coordinator": [*others, T.control("operator")],
    }
    with site.party("cyd", "#") as cyd:
        for name, topics in forbidden.items():
            with site.party(name, "unused") as party:
                for topic in topics:
                    party.publish(topic, b"forged")
                    assert f"publish on {topic}:" in str(party.errors.get(timeout=30))
        with site.party("ann", "unused") as ann:
            ann.publish(T.aggregator(0, "cyd", "ann"), b"true")
        assert cyd.hear() == (T.aggregator(0, "cyd", "ann"), b"true")


def test_nobody_can_read_what_is_for_another(site):
    updates = [T.aggregator(0, "cyd", "bob"), T.inbox("coordinator", "bob"), T.inbox("cyd", "bob")]
    with (
        site.party("ann", "#", "$SYS/#", "$share/all/#", *updates) as ann,
        site.party("operator", "#", *updates) as operator,
        site.party("cyd", *T.of_client("cyd")) as cyd,
        site.party("bob", "unused") as bob,
    ):
        # One sender's messages keep their order, so the last ones prove that the first will not come.
        for topic in (*updates, T.timing("bob"), T.member("bob"), T.inbox("ann", "bob")):
            bob.publish(topic, b"x")
        assert cyd.hear()[0] == updates[0]
        assert ann.hear()[0] == T.inbox("ann", "bob")
        assert [operator.hear()[0] for _ in range(2)] == [T.timing("bob"), T.member("bob")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "bob"}, "are those of 'ann', not of 'bob'"),
        ({"name": "bob", "seal": False}, "does not let user 'ann' publish on"),
        ({"name": "ann", "federation": "other"}, "does not let user 'ann' publish on"),
    ],
)
def test_credentials_under_another_name_are_an_error(password_site, options, cause):
    with pytest.raises(InputError, match=cause):
        join(password_site, credentials=password_site.of("ann"), **options)


@pytest.mark.parametrize("right", ["read", "write"])
def test_a_denying_acl_is_an_error(password_site, impatient, tmp_path, right):
    site, acl = password_site, password_site.folder / "broker" / "acl"
    acl.write_text(re.sub(rf"topic {right} .*\n", "", acl.read_text()))
    site.reload()
    with pytest.raises(InputError, match="ACL"):
        coordinate(site.url, min_clients=1, out=tmp_path / "run", credentials=site.of("coordinator"))
    with pytest.raises(InputError, match="ACL"):
        join(site, "ann", site.of("ann"))


def test_a_denied_publish_is_an_error_in_mqtt_3_too(password_site, impatient):
    topic = T.inbox("ann", "bob")
    party = password_site.party("ann", topic, echoes=[topic])
    party.connection._versions = party.connection._versions[::-1]
    with pytest.raises(InputError, match=f"passes nothing on {topic}"):
        party.connection.open()


def test_a_revoked_client_is_out_at_once_and_a_new_one_is_in(site, tmp_path, impatient):
    stolen = shutil.copytree(site.of("ann"), tmp_path / "stolen")
    topic = T.inbox("bob", "ann")
    with Party(site.url, ["unused"], stolen) as old, site.party("bob", topic) as bob:
        provision(site.folder, ["ann", "dan"], revoke=["ann"])
        site.reload()
        old.publish(topic, b"old")
        assert re.search("revoked|does not let", str(old.errors.get(timeout=30)))
        with site.party("ann", "unused") as new:
            new.publish(topic, b"new")
        assert bob.hear() == (topic, b"new")
        assert bob.states.empty()
    with pytest.raises(Error, match=REFUSED):
        join(site, "ann", stolen)
    with site.party("dan", T.inbox("dan", "+"), echoes=[T.inbox("dan", "dan")]):
        pass


@pytest.mark.parametrize("name", ["..", "Zürich Süd", "a:b", "%u", "%c", 'x "y"', "user bob", "é" * 64])
def test_any_name_gets_its_own_rights_and_folder(site, name):
    folder = provision(site.folder, [name]).credentials(name)
    assert folder.resolve().parent == site.folder / "clients"
    site.reload()
    with site.party(name, *T.of_client(name), echoes=[T.inbox(name, name)]) as party:
        party.publish(T.member("bob"), b"forged")
        assert "does not let" in str(party.errors.get(timeout=30))


def test_the_broker_refuses_an_oversized_message(password_site):
    topic = T.inbox("bob", "ann")
    with password_site.party("bob", topic) as bob, password_site.party("ann", "unused") as ann:
        ann.connection._link.limit *= 2
        ann.publish(topic, bytes(link.MAX_PACKET_BYTES), qos=0)
        until(lambda: ann.states.qsize() == 2)
        ann.publish(topic, bytes(MAX_MESSAGE_BYTES))
        assert len(bob.hear()[1]) == MAX_MESSAGE_BYTES


def test_an_open_broker_is_asked_to_hold_back_an_oversized_message(mosquitto, federation):
    with Party(mosquitto, [federation]) as receiver, Party(mosquitto, ["unused"]) as sender:
        sender.connection._link.limit *= 2
        sender.publish(federation, bytes(link.MAX_PACKET_BYTES))
        sender.publish(federation, b"small")
        assert receiver.hear()[1] == b"small"
