import json
import re
from contextlib import ExitStack

import pytest

import sdflmq_pso as fl
from sdflmq_pso.brokers.local import find_mosquitto, free_port
from tests.needs import need
from tests.runs.commands import in_process, listening, sdflmq, started

SMALL = ["--task", "mlp", "--neurons", "16", "--param", "steps=10"]

# Every field that a client may send. None is a resource or a time.
CLIENT_FIELDS = {
    "presence": "protocol state session nonce aggregates role phase parent working waiting readiness rival"
    " reason features",
    "update_ready": "session id about bytes steps examples keys metrics excess",
    "offer": "session id manifest sent ack_request subscribe relay examples contributors counts norms"
    " clipped capped metrics odd_metrics clients",
    "credit": "session id upto missing done ack_request reached",
    "chunk": "id index values",
}


@pytest.mark.parametrize(("engine", "name"), [("mosquitto", "Mosquitto"), ("amqtt", "amqtt")])
def test_run_starts_a_broker_learns_and_writes_a_new_folder(engine, name, tmp_path):
    need(engine == "amqtt" or find_mosquitto(), "Mosquitto is not installed")
    earlier = tmp_path / "runs" / "earlier"
    earlier.mkdir(parents=True)
    done = sdflmq("run", *SMALL, "--clients", 5, "--rounds", 4, "--engine", engine, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"started {name} at mqtt://127.0.0.1:" in done.stderr
    assert "generated data" in done.stderr
    assert "round 4/4  delay" in done.stderr
    (folder,) = set(earlier.parent.iterdir()) - {earlier}
    run = fl.load_run(folder)
    assert (run.status, [len(record.contributors) for record in run.rounds]) == ("finished", [5] * 4)
    assert run.metrics["accuracy"] > max(0.5, run.rounds[0].metrics["accuracy"])
    assert (folder / "report.html").stat().st_size > 1000

    again = sdflmq("run", *SMALL, "--out", folder)
    assert (again.returncode, fl.load_run(folder).rounds) == (2, run.rounds)
    assert "is not empty" in again.stderr


@pytest.mark.soak
def test_hundreds_of_local_clients_all_take_part(mosquitto, federation, tmp_path):
    tiny = {"neurons": 2, "layers": 1, "params": {"steps": 1}}
    run = fl.run("mlp", clients=406, rounds=1, broker=mosquitto, federation=federation, out=tmp_path, **tiny)
    assert [(len(record.contributors), record.attempts) for record in run.rounds] == [(406, 1)]


def test_separate_processes_may_start_in_any_order(tmp_path):
    port = free_port()
    broker = ["--broker", f"mqtt://127.0.0.1:{port}"]
    with ExitStack() as stack:

        def start(*words):
            return stack.enter_context(started(*words))

        parties = [
            start("client", *broker, "--name", "a", "--shard", "1/2"),
            start("coordinator", *broker, *SMALL, "--min-clients", 2, "--rounds", 2, "--out", tmp_path),
        ]
        start("broker", "--port", port)
        parties.append(start("client", *broker, "--name", "b", "--shard", "2/2"))
        logs = [party.communicate(timeout=200)[0] for party in parties]
        assert [party.returncode for party in parties] == [0] * 3, logs
    assert [record.contributors for record in fl.load_run(tmp_path).rounds] == [["a", "b"]] * 2


@pytest.mark.usefixtures("clients_on_threads")
def test_every_message_is_json_and_no_client_reports_a_resource_or_a_time(each_broker, federation, tmp_path):
    with listening(each_broker, federation) as (_, heard):
        options = ["--broker", each_broker, "--federation", federation, "--out", tmp_path, "--depth", 2]
        in_process("run", *SMALL, "--clients", 6, "--rounds", 2, *options)
    kinds, models_for_coordinator = set(), set()
    for topic, payload in heard:
        levels = topic.split("/")
        assert len(levels) <= 8
        # An empty message to oneself only tests the broker's ACL.
        if not payload or levels[2] != federation:
            continue
        message = json.loads(payload)
        assert len(payload) <= 120_000 or message["kind"] == "probe"
        if levels[3] in ("role", "trainer") or levels[-1] == "coordinator":
            continue
        kinds.add(kind := message.pop("kind"))
        sometimes = {"ack_request", "digest"} if kind == "chunk" else set()
        assert message.keys() - sometimes <= set(CLIENT_FIELDS[kind].split())
        keys = " ".join(re.findall(r'"(\w+)":', payload.decode()))
        assert not re.search(r"cpu|memory|bandwidth|speed|time|second|elapsed|delay|duration", keys)
        if kind == "chunk" and levels[3:5] == ["inbox", "coordinator"]:
            models_for_coordinator.add((message["id"]["round"], levels[-1]))
    assert kinds == CLIENT_FIELDS.keys()
    assert sorted(round for round, _ in models_for_coordinator) == [0, 1, 2]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("client --broker http://127.0.0.1 --name a", "mqtt://"),
        ("client --broker mqtt://127.0.0.1:1 --name a/b", "'/'"),
        ("client --broker mqtt://127.0.0.1:1 --name a+", "'+'"),
        ("run --federation #", "'#'"),
        ("run --task trafic", "traffic"),
        ("run --placement best", "pso"),
        ("run --codec zip", "codec"),
        ("run --rounds 0", "rounds"),
        ("run --task traffic --data nowhere", "no data at nowhere"),
        ("run --task traffic --data sensors", "vehicleCount"),
        ("coordinator --broker mqtt://127.0.0.1:1", "min-clients"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(words, cause, tmp_path):
    (tmp_path / "sensors").mkdir()
    (tmp_path / "sensors" / "a.csv").write_text("TIMESTAMP,speed\n2014-08-01T07:50:00,3\n")
    done = sdflmq(*words.split(), cwd=tmp_path)
    (line,) = [line for line in done.stderr.splitlines() if not re.match(r"\d\d:\d\d:\d\d ", line)]
    assert done.returncode == 2
    assert line.startswith("error: ")
    assert cause in line


def test_no_broker_is_named(monkeypatch):
    monkeypatch.setattr("sdflmq_pso.transport.connection.CONNECT_SECONDS", 0.5)
    url = f"mqtt://127.0.0.1:{free_port()}"
    with pytest.raises(fl.RunError, match=f"no broker at {url}"):
        fl.coordinate(url, min_clients=1)
