"""From what sensors publish to the series that are trained on."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sdflmq_pso.gateway import history, intake
from sdflmq_pso.gateway.payloads import parse
from sdflmq_pso.gateway.rejects import MAX_DEPTH, MAX_FIELDS, MAX_PAYLOAD_BYTES
from tests.gateway.rig import NOW, at

OLD = datetime(2014, 8, 1, tzinfo=UTC)


def table(series):
    return {name: column.tolist() for name, column in series.columns.items()}


def test_tasmota(bench):
    energy = {"Total": 1.5, "Power": [45, 7]}
    bench.hear("tele/plug/SENSOR", {"Time": at(0), "Switch1": "ON", "ENERGY": energy, "TempUnit": "C"})
    bench.hear("tele/plug/LWT", b"Online")
    bench.hear("cmnd/plug/POWER", b"ON")
    (series,) = bench.series().values()
    assert (series.name, series.times.tolist()) == ("tele/plug/SENSOR", [NOW.timestamp()])
    assert table(series) == {
        "Switch1": [1],
        "ENERGY.Total": [1.5],
        "ENERGY.Power.0": [45],
        "ENERGY.Power.1": [7],
        "TempUnit": ["C"],
    }
    assert not bench.counts


def test_zigbee2mqtt(bench):
    for topic in ("bridge/state", "bridge/devices", "hall/door/set", "hall/door/availability"):
        bench.hear(f"zigbee2mqtt/{topic}", {"state": "online", "count": 1})
    for _ in range(2):
        bench.hear("zigbee2mqtt/hall/door", {"contact": False, "state": "OFF", "battery": "97"}, after=5)
    bench.hear("road/bridge/strain", {"value": 3})
    found = bench.series()
    assert list(found) == ["road/bridge/strain", "zigbee2mqtt/hall/door"]
    door = found["zigbee2mqtt/hall/door"]
    assert table(door) == {"contact": [0, 0], "state": [0, 0], "battery": [97, 97]}
    assert (door.times - NOW.timestamp()).tolist() == [5, 10]


def test_esphome_values_are_joined_at_the_pace_of_the_target(bench):
    bench.hear("attic/status", b"online")
    bench.hear("attic/debug", b"[D][sensor:094]: Sending state")
    bench.hear("attic/binary_sensor/window/state", b"ON")
    for second in range(6):
        bench.hear("attic/sensor/light/state", str(second).encode(), after=1)
        if second % 3 == 2:
            bench.hear("attic/sensor/heat/state", f"2{second}.5".encode())
    assert table(bench.series(target="Heat")["attic/+"]) == {
        "window": [1, 1],
        "heat": [22.5, 25.5],
        "light": [2, 5],
    }
    assert bench.column("attic/+", "light", kind="anomaly") == list(range(6))
    assert not bench.series(target="absent")
    assert not bench.counts


def test_a_value_to_regress_on_may_come_just_after_its_target(bench):
    for number in range(4):
        bench.hear("line/y", 2 * number, after=60)
        bench.hear("line/x", number, after=0.1)
    assert table(bench.series(target="y", kind="regress")["line/+"]) == {"x": [0, 1, 2, 3], "y": [0, 2, 4, 6]}


@pytest.mark.parametrize(
    "stamp",
    [
        {"time": "2026-06-01T14:00:00+02:00"},
        {"Time": "2026-06-01 12:00:00"},
        {"timestamp": 1780315200},
        {"timestamp": "1780315200"},
        {"ts": 1780315200_000},
        {"ts": 1780315200_000_000_000},
    ],
)
def test_a_reading_has_its_own_time(bench, stamp):
    bench.hear("a", stamp | {"x": 1}, after=999)
    series = bench.series()["a"]
    assert (series.times.tolist(), list(series.columns)) == ([NOW.timestamp()], ["x"])


def test_the_param_time_also_holds_for_readings_from_before_it_was_known(bench):
    for minute in (0, 1, 1, 3, 2, 4):
        bench.hear("a", {"meta": {"at": at(minute, OLD)}, "x": minute})
    assert len(bench.series()["a"].times) == 6
    series = bench.series(time="meta.at")["a"]
    assert ((series.times - OLD.timestamp()) / 60).tolist() == [0, 1, 3, 4]
    assert table(series) == {"x": [0, 1, 3, 4]}


def test_other_formats_of_time(new_bench):
    bench = new_bench(time_format="%d/%m/%Y %H:%M")
    assert (
        bench.hear("a", {"time": "01/06/2026 12:00", "x": 1}, after=9).reading.time == NOW.timestamp() * 1e6
    )
    bench = new_bench(time_format="arrival")
    assert bench.hear("b", {"ts": 17, "x": 1}, after=20).reading.time == bench.now
    assert table(bench.series()["b"]) == {"x": [1]}


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        *[
            (junk, "junk")
            for junk in (b"", b"ERR", b"\xff\xfe", b"[1]", b'{"x":', b"null", b"nan", b"1e999", b"42")
        ],
        *[(junk, "junk") for junk in (b"{}", b'{"x":NaN}', {"x": 1e300}, {"time": at(1), "x": "ERR"})],
        ({"time": at(0), "x": 9}, "repeat"),
        ({"time": at(-1), "x": 9}, "late"),
        *[
            ({"time": time, "x": 9}, "wrong_clock")
            for time in ("1970-01-01T00:00:07", "2000-01-01", "2099-01-01")
        ],
        *[
            ({"time": time, "x": 9}, "wrong_clock")
            for time in ("soon", 17, -1, True, "0001-01-01T00:00+23:00")
        ],
        (None, "too_large"),
        ({"x": "a" * MAX_PAYLOAD_BYTES}, "too_large"),
        (nested(MAX_DEPTH + 1), "too_deep"),
        (nested(5000), "too_deep"),
        (dict.fromkeys(range(MAX_FIELDS + 1), 1), "too_many_fields"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_what_is_no_reading_is_counted_and_changes_nothing(bench, caplog, payload, reason):
    for minute in range(-4, 1):
        bench.hear("a", {"time": at(2 * minute), "x": 1})
    assert bench.hear("a", payload) is None
    bench.hear("a", {"time": at(2), "x": 2})
    assert bench.counts == {reason: 1}
    assert f"({reason}: 1 so far)" in caplog.text
    assert bench.column("a", "x") == [1] * 5 + [2]


def test_what_is_just_within_the_limits_is_read():
    assert parse(nested(MAX_DEPTH)) == ({".".join("a" * MAX_DEPTH): 1}, False)
    assert len(parse(json.dumps(dict.fromkeys(range(MAX_FIELDS), 1)).encode())[0]) == MAX_FIELDS
    assert parse(b"21.5\r\n\0") == (21.5, False)


@pytest.mark.parametrize(("usual", "other"), [({"x": 1}, 2), (2, {"x": 1})])
def test_a_topic_changes_its_kind_only_for_good(bench, usual, other):
    taken = [bool(bench.hear("a/x", own)) for own in [usual, usual, other, usual, *[other] * 21]]
    assert taken == [True, True, False, True, *[False] * 19, True, True]
    assert list(bench.series()) == ["a/+" if other == 2 else "a/x"]


def test_fields_come_and_go(bench):
    for minute in range(30):
        fields = {
            "x": minute,
            "y": {5: "ERR", 6: None}.get(minute, 1),
            **({"once": 1} if minute == 20 else {}),
        }
        bench.hear("a", {"time": at(minute)} | fields)
    assert bench.counts == {"bad_value": 1, "missing_field": 2, "new_field": 2}
    columns = bench.series()["a"].columns
    assert list(columns) == ["x", "y"]
    assert np.flatnonzero(np.isnan(columns["y"])).tolist() == [5, 6]
    assert "once" in bench.series(target="once")["a"].columns


def test_the_limit_on_series_is_said_and_silent_ones_make_room(bench, monkeypatch, caplog):
    monkeypatch.setattr(intake, "MAX_SERIES", 2)
    assert [bool(bench.hear(topic, {"x": 1}, after=1)) for topic in "abca"] == [True, True, False, True]
    assert bench.counts == {"too_many_series": 1}
    assert "limit" in caplog.text
    assert bench.intake.forget(bench.now) == ["b"]
    assert bench.hear("c", {"x": 1})


def test_own_answers_and_the_federation_are_no_readings(new_bench):
    bench = new_bench(filters=("+/a/#", "sdflmq-like"))
    for topic in ("answers/a", "sdflmq/a", "plant/b", "plant/ab", "plant/a", "plant/a/b"):
        bench.hear(topic, {"x": 1})
    assert list(bench.series()) == ["plant/a", "plant/a/b"]
    assert list(new_bench(filters=("plant/a",)).series()) == ["plant/a"]


@pytest.mark.parametrize("payload", [{"x": 1}, b"1"])
def test_a_retained_or_redelivered_message_counts_once_also_after_a_restart(new_bench, payload):
    first = new_bench().hear("a/x", payload, retained=True, number=7)
    new_bench().hear("a/x", {"x": 2} if isinstance(payload, dict) else 2, after=1)
    bench = new_bench()
    assert bench.hear("a/x", payload, after=9, retained=True, number=8) is None
    assert bench.hear("a/x", payload, number=7, duplicate=True) == (first.reading, False, False)
    assert bench.counts == {"repeat": 2}
    # The broker had sent this one too, but it never arrived. And an equal value is no repeat.
    assert bench.hear("a/x", payload, number=9, duplicate=True).new
    assert bench.hear("a/x", payload, number=7).new


@pytest.mark.parametrize("start", [NOW, OLD])
@pytest.mark.parametrize("place", [0, 1, 20])
def test_a_clock_that_was_ahead_for_a_moment_is_overruled(bench, start, place):
    for minute in range(30):
        if minute == place:
            bench.hear("a", {"time": at(600) if start == NOW and place else at(99_999, start), "x": -1})
        assert bench.hear("a", {"time": at(minute, start), "x": minute}, after=60)
    assert bench.column("a", "x") == list(range(30))
    assert sum(bench.counts.values()) == 1


def test_a_clock_that_is_set_back_costs_a_minute(bench):
    for step in range(60):
        bench.hear("a", {"time": at(step / 6 + 120 * (step < 30)), "x": step}, after=10)
    assert bench.counts == {"late": 6, "clock_corrected": 1}
    assert bench.column("a", "x") == list(range(36, 60))


def test_a_recording_may_have_gaps_run_into_the_future_and_come_twice(bench):
    hours = [*range(100), *range(110, 200)]
    for hour in hours * 2:
        bench.hear("a", {"time": at(60 * hour), "x": hour}, after=0.001)
    assert bench.column("a", "x") == hours
    assert sum(bench.counts.values()) == len(hours)


def test_the_gateways_own_clock_may_be_set_back(bench):
    for value, after in enumerate([0, 0, -1, 3600, -3000, 1]):
        bench.hear("a", {"x": value}, after)
    assert bench.column("a", "x") == [0, 1, 2, 4, 5]


def test_training_takes_the_newest_readings_of_each_series(bench, monkeypatch):
    monkeypatch.setattr(history, "MAX_VALUES", 10_000)
    for number in range(3000):
        for topic in "ab":
            bench.hear(topic, {"x": number})
    assert bench.column("b", "x") == list(range(500, 3000))


_LEAVES = (
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3) | st.datetimes().map(str)
)
_KEYS = st.sampled_from(["time", "ts", "x", "y", ""])
_JSON = st.recursive(
    _LEAVES, lambda own: st.dictionaries(_KEYS, own, max_size=3) | st.lists(own), max_leaves=5
)


@settings(suppress_health_check=list(HealthCheck), max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["a", "a/x", "a/y"]), _JSON | st.binary(), st.integers(-99, 99))))
def test_nothing_stops_the_intake_and_times_always_rise(bench, messages):
    for topic, payload, after in messages:
        bench.hear(topic, payload, after)
    for series in bench.series(kind="anomaly").values():
        assert (np.diff(series.times) > 0).all()
        assert not any(np.isinf(own).any() for own in series.columns.values() if own.dtype.kind == "f")
