"""Sealed runs on a Mosquitto that lets anyone read everything, and the files that they need."""

import json
import re
import shutil
import time
import zlib

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.runtime import watch
from sdflmq_pso.security.provision import provision
from sdflmq_pso.security.seal.envelope import Envelope
from sdflmq_pso.security.seal.key_files import load_keys
from sdflmq_pso.transport.address import Address
from tests.brokers.servers import Party, background, federate, plain, running, until

NAMES = ["ann", "bob", "cyd"]
SIZE = 40_000
TREE = {"depth": 2, "width": 1, "placement": "round-robin"}


class Open:
    """Identities that have their seal files alone, and a broker without passwords."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.hand_out(provision(folder / "all", NAMES), [*NAMES, COORDINATOR, "operator"])

    def hand_out(self, done, names):
        for name in names:
            self.of(name).mkdir(exist_ok=True)
            for path in done.credentials(name).glob("seal.*"):
                shutil.copy(path, self.of(name))

    def of(self, name):
        return self.folder / name

    def train(self, name, change=lambda step: 1, **options):
        model = {"hidden.weight": np.zeros(SIZE, np.float32)}
        with fl.join(self.url, name=name, model=model, credentials=self.of(name), **options) as member:
            for step in member.rounds():
                model["hidden.weight"] += change(step)
                step.submit(271_828)
        return model["hidden.weight"]

    def coordinate(self, **settings):
        settings = {"min_clients": 3, "out": self.folder / "run"} | settings
        return fl.coordinate(self.url, credentials=self.of(COORDINATOR), **settings)


@pytest.fixture
def open_(tmp_path):
    with running(plain(tmp_path)) as server:
        yield Open(tmp_path, server.url)


def record(open_, federation, change, **settings):
    options = {"federation": federation, "evaluate": lambda _: {"recall": 0.314159}}
    with Party(open_.url, [f"sdflmq/v1/{federation}/#"]) as stranger:
        clients = [background(open_.train, name, change, seal=settings["seal"], **options) for name in NAMES]
        run = open_.coordinate(federation=federation, rounds=1, out=open_.of(federation), **TREE, **settings)
        [client.result(60) for client in clients]
        stranger.publish(f"sdflmq/v1/{federation}/end", b"end")
        assert run.rounds[0].contributors == NAMES
        # What a party sends itself only tries out its connection.
        own = tuple(f"/inbox/{name}/{name}" for name in (*NAMES, COORDINATOR))
        return [message for message in stranger.hear_up_to(b"end") if not message[0].endswith(own)]


def looks_random(data):
    """Chi-square of the bytes has 255 degrees of freedom, and passes 450 once in 10^12 times."""
    counts, even = np.bincount(np.frombuffer(data, np.uint8), minlength=256), len(data) / 256
    return ((counts - even) ** 2 / even).sum() < 450 and len(zlib.compress(data)) >= len(data)


@pytest.mark.parametrize("codec", ["json", "binary"])
def test_a_reader_cannot_tell_a_constant_update_from_noise(open_, codec):
    def noise(_):
        return np.random.default_rng().standard_normal(SIZE, np.float32)

    runs = [
        background(record, open_, name, change, codec=codec, seal=False if name == "bare" else None)
        for name, change in {"zero": lambda _: 0, "wild": noise, "bare": lambda _: 0}.items()
    ]
    constant, wild, bare = (run.result(60) for run in runs)
    assert not any(looks_random(payload) for _, payload in bare if len(payload) > 10_000)
    for messages in (constant, wild):
        boxes = [bytes(one.secret) for message in messages if (one := Envelope.parse(*message))]
        chunks = [box for box in boxes if len(box) > 10_000]
        assert sum(map(len, chunks)) > 5 * 4 * SIZE
        assert all(map(looks_random, chunks))
        assert looks_random(b"".join(boxes))
        assert codec != "json" or all(isinstance(json.loads(payload), dict) for _, payload in messages)
        unsealed = [json.loads(payload) for topic, payload in messages if not Envelope.parse(topic, payload)]
        assert {(one["kind"], one.get("readiness"), one.get("role")) for one in unsealed} == {
            ("presence", None, None)
        }
        seen = b"".join(payload for _, payload in messages) + b"".join(boxes)
        for word in (b"recall", b'"total":', b":271828", b"hidden.weight"):
            assert word not in seen
            assert any(word in payload for _, payload in bare)


def test_a_run_survives_a_restart_a_revocation_a_stop_and_a_resume(open_):
    rounds, address = [], Address.parse(open_.url)

    def leave(step):
        raise KeyboardInterrupt

    def pace(step):
        time.sleep(0.05)
        return 1

    clients = {name: background(open_.train, name, pace) for name in NAMES[:2]}
    first = background(open_.train, "cyd", leave)
    run = background(open_.coordinate, rounds=10_000, quorum=2, round_timeout=15, on_round=rounds.append)
    assert isinstance(first.exception(60), KeyboardInterrupt)
    clients["cyd"] = background(open_.train, "cyd", pace)
    until(lambda: rounds and rounds[-1].contributors == NAMES)

    done = provision(open_.folder / "all", revoke=["ann"])
    assert done.resealed == {COORDINATOR: ["seal.json"]}
    open_.hand_out(done, [COORDINATOR])
    with pytest.raises(InputError, match="'ann' was refused: its key was revoked"):
        clients.pop("ann").result(60)
    until(lambda: rounds[-1].contributors == NAMES[1:])

    picture = watch.look(address, "default")
    assert (picture.state, picture.sealed, picture.round > 0) == ("running", True, True)
    assert picture.parent.keys() == picture.members.keys() == {"bob", "cyd"}
    with pytest.raises(InputError, match="only the operator can stop a sealed run"):
        watch.stop(address, "default")
    watch.stop(Address.parse(open_.url, open_.of("operator")), "default")
    assert run.result(60).status == "stopped"
    [client.result(60) for client in clients.values()]

    total = len(run.result().rounds) + 2
    clients = {name: background(open_.train, name) for name in NAMES}
    resumed = fl.coordinate(
        open_.url, credentials=open_.of(COORDINATOR), resume=True, out=open_.of("run"), rounds=total
    )
    assert resumed.rounds[-1].contributors == NAMES[1:]
    np.testing.assert_allclose(clients["bob"].result(60), total, rtol=1e-5)
    assert "its key was revoked" in str(clients["ann"].exception(60))


@pytest.mark.parametrize("options", [{}, {"require": "seal", "seal": False}], ids=str)
def test_a_client_with_keys_sends_nothing_to_a_job_without_the_seal(open_, options):
    client = background(open_.train, "ann", lambda _: pytest.fail("it trained"), **options)
    others = {name: {"credentials": open_.of(name), "seal": False} for name in NAMES[1:]}
    federate(open_.of("run"), open_.url, others, rounds=1, credentials=open_.of(COORDINATOR), seal=False)
    assert re.search("requires seal.*--no-seal", str(client.exception(60)))


def test_a_coordinator_with_keys_refuses_a_client_without_but_takes_one_that_does_not_insist(open_):
    run = background(open_.coordinate, min_clients=1, rounds=1)
    with (
        pytest.raises(InputError, match="'eve' was refused: this job needs seal"),
        fl.join(open_.url, name="eve", model={"w": np.zeros(3)}) as member,
    ):
        next(iter(member.rounds()))
    open_.train("ann", seal=False)
    assert run.result(60).rounds[0].contributors == ["ann"]


def test_a_run_that_was_not_sealed_is_sealed_when_it_resumes_with_keys_and_then_stays_so(open_):
    for rounds, seal in ((1, False), (2, None)):
        client = background(open_.train, "ann", seal=seal)
        open_.coordinate(min_clients=1, rounds=rounds, seal=seal, resume=rounds > 1)
        client.result(60)
    with pytest.raises(InputError, match="seal"):
        open_.coordinate(min_clients=1, rounds=3, seal=False, resume=True)
    (open_.folder / "keyless").mkdir()
    (open_.folder / "keyless" / "username").write_text(COORDINATOR)
    with pytest.raises(InputError, match="has no keys for seal"):
        fl.coordinate(
            open_.url, credentials=open_.folder / "keyless", rounds=3, resume=True, out=open_.of("run")
        )


@pytest.mark.parametrize("harm", ["garbage", "missing", "broken links"])
def test_damaged_keys_are_an_error_and_no_reason_to_go_unsealed(open_, harm):
    for folder in map(open_.of, ("ann", COORDINATOR)):
        (folder / "username").write_text(folder.name)
        (folder / "seal.key").unlink()
        if harm == "garbage":
            (folder / "seal.key").write_text("garbage")
        elif harm == "broken links":
            (folder / "seal.json").unlink()
            (folder / "seal.key").symlink_to(folder / "absent")
    for start in (lambda: open_.train("ann"), open_.coordinate):
        with pytest.raises(InputError, match=r"seal\.(key|json)"):
            start()


def test_a_replaced_coordinator_is_revoked_in_each_clients_folder(tmp_path):
    ann = provision(tmp_path, ["ann"]).credentials("ann")
    old = load_keys(tmp_path / COORDINATOR, COORDINATOR).signer()
    assert provision(tmp_path, revoke=[COORDINATOR]).resealed == {"ann": ["seal.json"]}
    keys = load_keys(ann, "ann")
    keys.check_signer(load_keys(tmp_path / COORDINATOR, COORDINATOR).signer(), COORDINATOR, COORDINATOR)
    with pytest.raises(InputError, match="its key was revoked"):
        keys.check_signer(old, COORDINATOR, COORDINATOR)


@pytest.mark.parametrize("file", ["seal.key", "seal.json"])
def test_files_that_are_damaged_missing_or_anothers_are_named(tmp_path, file):
    done = provision(tmp_path, ["ann", "bob"])
    path = done.credentials("ann") / file
    sound = path.read_bytes()
    others = [(done.credentials("bob") / file).read_bytes(), (tmp_path / "authority" / "ca.key").read_bytes()]
    for content in (b"", b"\xff", sound[:70], *others):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"damaged|those of 'bob'"):
            load_keys(path.parent, "ann")
    path.unlink()
    with pytest.raises(InputError, match=f"cannot read .*{file}"):
        load_keys(path.parent, "ann")
    path.write_bytes(b"\xef\xbb\xbf" + sound.replace(b"\n", b"\r\n"))
    assert load_keys(path.parent, "ann").name == "ann"
