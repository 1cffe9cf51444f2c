"""A gateway's store of each format opens whole, and takes more readings."""

import shutil
from contextlib import closing
from pathlib import Path

from tests.gateway.rig import NOW, Bench, at


def test_format_1(tmp_path):
    with closing(
        Bench(shutil.copytree(Path(__file__).parent / "stored" / "readings-1", tmp_path / "state"))
    ) as bench:
        assert bench.store.session() == ("sdflmq0addc43ff8264edd", ["tele/#", "attic/#"])
        assert not bench.hear("tele/plug/SENSOR", {"Time": at(2), "ENERGY": {"Power": 42}}, after=240)
        assert bench.hear("tele/plug/SENSOR", {"Time": at(3), "ENERGY": {"Power": 43}, "Mode": "max"})
        attic, plug = bench.series(kind="anomaly").values()
    assert (attic.name, attic.columns["heat"].tolist()) == ("attic/+", [20.5, 21.5, 22.5])
    assert (plug.times - NOW.timestamp()).tolist() == [0, 60, 120, 180]
    assert plug.columns["ENERGY.Power"].tolist() == [40, 41, 42, 43]
    assert plug.columns["Mode"].tolist() == ["eco", "eco", "eco", "max"]
    assert plug.alarms.tolist() == [False, False, True, False]
