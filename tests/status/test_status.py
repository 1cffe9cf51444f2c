"""`sdflmq-pso status` on a real broker, beside a real run."""

import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from typer.testing import CliRunner

import sdflmq_pso as fl
from sdflmq_pso.cli import app
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Status
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime import watch
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from tests.brokers.relay import Hosted
from tests.brokers.servers import Party

TREE = {"top": "", "quick": "top", "slow": "top"}


def status(broker, *arguments):
    return CliRunner().invoke(app, ["status", "--broker", broker, *arguments], catch_exceptions=False).stdout


@contextmanager
def held_run(broker, federation, out):
    """A run of three rounds, whose second waits for the client `slow` until that is let go."""
    holding, let_go = threading.Event(), threading.Event()

    def client(name):
        with fl.join(broker, federation=federation, name=name, model={"w": np.zeros(3)}) as member:
            for step in member.rounds():
                if (name, step.round) == ("slow", 2):
                    holding.set()
                    let_go.wait()
                step.submit(examples=1)

    settings = {"min_clients": 3, "rounds": 3, "placement": "fixed", "tree": TREE, "round_timeout": 30}
    with (
        ThreadPoolExecutor(3) as pool,
        fl.start_coordinator(broker, federation=federation, out=out, **settings) as run,
    ):
        clients = [pool.submit(client, name) for name in TREE]
        try:
            assert holding.wait(60)
            yield run, let_go.set
        finally:
            let_go.set()
    for one in clients:
        one.result()


def leave_status(broker, federation, **fields):
    message = Status(session="c", run="run", epoch=1, **fields)
    ignore = dict.fromkeys(("on_message", "on_state", "on_error"), lambda *_: None)
    with closing(Connection(Address.parse(broker), [Topics(federation).coordinator], **ignore)) as connection:
        connection.open()
        connection.publish(Topics(federation).coordinator, wire.dump(message), retain=True)


def test_a_run_is_listed_seen_in_mid_round_and_stopped(
    each_broker, federation, tmp_path, monkeypatch, caplog
):
    heard, parse = set(), wire.parse

    def overhear(payload):
        message = parse(payload)
        if threading.current_thread() is threading.main_thread():
            heard.add(type(message).__name__)
        return message

    def listing():
        return {one["federation"]: one for one in json.loads(status(each_broker, "--json"))}[federation]

    monkeypatch.setattr(wire, "parse", overhear)
    with held_run(each_broker, federation, tmp_path) as (run, _):
        # The retained status may be a heartbeat old.
        listed = next(one for one in (listing() for _ in range(20)) if one["round"])
        picture = json.loads(status(each_broker, "--federation", federation, "--json"))
        assert (picture["round"], picture["phase"], picture["waiting_for"]) == (2, "train", ["slow"])
        assert picture["parent"] == {"top": None, "quick": "top", "slow": "top"}
        assert picture["members"] == {"top": "waiting", "quick": "sent", "slow": "working"}
        assert (listed["state"], listed["round"], listed["clients"]) == ("running", 1, 3)
        assert picture["started"] == listed["started"] <= picture["round_began"] <= picture["updated"]
        assert status(each_broker, "--federation", federation, "--stop").startswith(f"{federation}: stopped")
    assert (run.result().status, len(run.result().rounds)) == ("stopped", 1)
    assert heard == {"Status", "Presence"}
    assert "quick: the run was stopped after round 1" in caplog.text


def test_following_ends_with_the_run_and_takes_no_model(broker, federation, tmp_path, monkeypatch):
    topics, listen = set(), watch._Line.listen
    monkeypatch.setattr(
        watch._Line, "listen", lambda *given: (topics.add(e.topic.split("/")[3]) or e for e in listen(*given))
    )
    with held_run(broker, federation, tmp_path) as (_, let_go):
        for picture in watch.follow(Address.parse(broker), federation):
            if picture.waiting_for == ["slow"]:
                let_go()
    assert (picture.state, picture.round) == ("finished", 3)
    assert topics == {"coordinator", "member", "role", "timing"}


def test_following_a_failed_run_says_why_and_exits_with_1(broker, federation):
    leave_status(broker, federation, state="failed", round=4, reason="the disk is full")
    command = ["status", "--broker", broker, "--federation", federation, "--follow", "--json"]
    done = subprocess.run([sys.executable, "-m", "sdflmq_pso", *command], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: the run failed: the disk is full\n")
    assert json.loads(done.stdout)["round"] == 4
    assert any(line.split()[:2] == [federation, "failed"] for line in status(broker).splitlines())


def test_ended_federations_come_last_and_the_latest_of_them_first(broker, federation):
    ends = {"a": ("finished", 10), "b": ("failed", 70), "c": ("gone", 0), "d": ("running", 5)}
    for letter, (state, uptime) in ends.items():
        leave_status(broker, federation + letter, state=state, started=1.7e9, uptime=uptime)
    rows = [line.split() for line in status(broker, "--client-id", "my-desk").splitlines()]
    assert [(row[0][-1], " ".join(row[6:])) for row in rows if row[0].startswith(federation)] == [
        ("d", "5 s"),
        ("c", ""),
        ("b", "1 min 10 s"),
        ("a", "10 s"),
    ]


def test_all_live_federations_are_listed_where_a_wildcard_gets_no_retained_status(mosquitto, federation):
    names, stopped = [federation + letter for letter in "ab"], threading.Event()
    beat = wire.dump(Status(state="running", session="c", run="run", epoch=1))

    def beat_in_turn(party):
        for name in itertools.cycle(names):
            if stopped.wait(1.8):
                return
            party.publish(Topics(name).progress, beat)

    with Hosted(mosquitto) as hosted, Party(mosquitto, []) as party, ThreadPoolExecutor(1) as pool:
        pool.submit(beat_in_turn, party)
        try:
            listed = {one.federation for one in watch.federations(Address.parse(hosted.url))}
        finally:
            stopped.set()
    assert listed >= set(names)


def test_what_cannot_be_shown_or_stopped_is_named(broker, federation):
    with pytest.raises(fl.RunError, match=f"has no federation '{federation}'"):
        status(broker, "--federation", federation)
    with pytest.raises(fl.RunError, match="has no run to stop: it is absent"):
        status(broker, "--federation", federation, "--stop")
    for name in ("", "+"):
        with pytest.raises(fl.InputError, match="federation"):
            status(broker, "--federation", name, "--stop")
    leave_status(broker, federation, state="running", heartbeat=0.1)
    with pytest.raises(fl.RunError, match="does not answer"):
        status(broker, "--federation", federation, "--stop")
