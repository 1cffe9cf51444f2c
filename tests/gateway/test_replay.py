import json
from types import SimpleNamespace

import pytest

import sdflmq_pso as fl
from sdflmq_pso.brokers.local import local_broker
from sdflmq_pso.errors import InputError
from sdflmq_pso.gateway import replay
from tests.brokers.servers import Party
from tests.gateway.rig import unique
from tests.runs.commands import in_process


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "rows.csv").write_text(text, encoding="utf-8")
        return tmp_path / "rows.csv"

    return write


def rows(path, **params):
    return [
        (seconds, topic, json.loads(payload))
        for seconds, topic, payload in replay.read_rows(path, "t", params)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "time,load,state\n2024-01-31 10:00,1.5,open\n2024-01-31 10:05,,shut\n",
        "\ufeffPump\r\n\r\ntime;load;state\r\n31.01.2024 10:05;n/a;shut\r\n31.01.2024 10:00;1,5 kW;open\r\n",
        "Date,Time,load,state\n2024-01-31,10:00,1.5,open\n2024-01-31,10:05,,shut\n",
        "time,load,state\n1706695200,1.5,open\n1706695500,,shut\n",
    ],
)
def test_a_table_is_read_as_the_task_csv_reads_it(file, text):
    assert rows(file(text)) == [
        (0, "t", {"time": "2024-01-31T10:00:00", "load": 1.5, "state": "open"}),
        (300, "t", {"time": "2024-01-31T10:05:00", "load": None, "state": "shut"}),
    ]


def test_series_and_other_columns_of_time(file):
    path = file("at,pump,x\n2024-01-01,b,1\n2024-01-02,a,2\n2024-01-03,b,3\n")
    found = rows(path, time="at", client="pump")
    assert [(topic, own["x"]) for _, topic, own in found] == [("t/b", 1), ("t/a", 2), ("t/b", 3)]
    assert found[0][2] == {"x": 1, "time": "2024-01-01T00:00:00", "at": "2024-01-01T00:00:00"}
    assert rows(file("x\n5\n7\n")) == [(0, "t", {"x": 5}), (1, "t", {"x": 7})]


@pytest.mark.parametrize(
    ("text", "given", "words"),
    [
        ("time,x\n2024-01-01,1\n2024-01-02,ERR\n2024-01-03,1\n", {}, "line 3: x 'ERR' is not a number"),
        ("pump,x\na/#,1\n", {"params": {"client": "pump"}}, "cannot have '#'"),
        ("x\n1\n", {"params": {"lags": 3}}, "no param 'lags'"),
        ("x\n1\n", {"topic": "a/+"}, r"cannot have '\+'"),
        ("x\n1\n", {"speed": 0}, "speed"),
        ("x\n1\n", {"speed": float("nan")}, "speed"),
        ("x\n1\n", {"sensors": "localhost"}, "--sensors: the broker URL"),
    ],
)
def test_bad_input_is_refused_before_a_row_is_sent(file, text, given, words):
    with pytest.raises(InputError, match=words):
        fl.replay(file(text), **{"sensors": "mqtt://127.0.0.1:1", "topic": "t"} | given)


def test_every_row_arrives_in_order_at_the_recorded_pace(broker, file, monkeypatch):
    waits, topic = [], unique()
    monkeypatch.setattr(replay, "time", SimpleNamespace(monotonic=lambda: sum(waits), sleep=waits.append))
    times = [*[0] * 500, 64, 192]
    path = file("ts,x\n" + "".join(f"{1706695200 + time},{row}\n" for row, time in enumerate(times)))
    with Party(broker, [topic]) as party:
        assert "502 rows" in in_process("replay", path, "--sensors", broker, "--topic", topic, "--speed", 32)
        assert [json.loads(party.hear()[1])["x"] for _ in times] == list(range(502))
    assert waits == [2, 4]


def test_rows_that_nobody_listens_for_are_warned_of(file, mosquitto, caplog):
    path, topic = file("x\n1\n2\n"), unique()
    with Party(mosquitto, [topic]):
        fl.replay(path, sensors=mosquitto, topic=topic, speed=1e9)
    assert "nobody listens" not in caplog.text
    with local_broker("mosquitto") as empty:
        fl.replay(path, sensors=empty.url, topic=topic, speed=1e9)
    assert caplog.text.count("nobody listens") == 1
