"""A version as bytes, and as the file that a client keeps."""

import stat
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

from sdflmq_pso.client.commands import Installed
from sdflmq_pso.errors import InputError
from sdflmq_pso.runtime.live_keeper import LiveKeeper
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tensors.schema import WIRE_DTYPES


def version(number=7):
    weights = {"w": np.arange(6, dtype=np.float32).reshape(2, 3) * number, "steps": np.array(5)}
    return LiveVersion(number, "csv", {"target": "Süd", "lr": 0.1}, {"mean": 1 / 3}, weights)


def content(number=7):
    return np.frombuffer(version(number).dump(), np.uint8)


def keeper(state, used, federation="default"):
    settings = ClientSettings(broker="mqtt://127.0.0.1:1", name="a", state=state, federation=federation)
    return LiveKeeper(settings, lambda own: used.append(own.number))


def test_every_dtype_comes_back_as_it_was():
    weights = {name: np.arange(3).astype(getattr(ml_dtypes, name, name)) for name in WIRE_DTYPES}
    back = LiveVersion.parse(LiveVersion(1, None, {}, {}, weights).dump()).weights
    assert {name: (own.dtype.name, own.tobytes()) for name, own in back.items()} == {
        name: (name, own.tobytes()) for name, own in weights.items()
    }


@given(st.integers(0, len(content()) - 1), st.integers(0, 255), st.booleans())
def test_damaged_bytes_never_give_another_version(at, byte, cut):
    whole = version().dump()
    damaged = whole[:at] + (b"" if cut else bytes([byte]) + whole[at + 1 :])
    try:
        parsed = LiveVersion.parse(damaged)
    except InputError:
        return
    assert parsed.digest() == version().digest()


def test_a_file_of_format_1_opens_whole():
    stored = LiveVersion.parse(Path(__file__).with_name("format-1.safetensors").read_bytes())
    assert (stored.number, stored.task, stored.params) == (7, "csv", {"target": "Süd", "lr": 0.1})
    assert (stored.agreed, stored.weights["w"].tolist()) == ({"mean": 1 / 3}, [[0, 7, 14], [21, 28, 35]])


def test_the_next_process_has_the_version_and_nobody_else_can_read_it(tmp_path):
    installed = keeper(tmp_path, first := [], "..").install(content())
    assert keeper(tmp_path, second := [], "..").restore() == installed == Installed(version().digest(), 7)
    assert first == second == [7]
    assert keeper(tmp_path, [], "another").restore() is None
    [file] = (tmp_path / "live").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert load_file(file)["steps"] == 5


def test_half_a_version_replaces_nothing_and_the_same_one_is_no_change(tmp_path, caplog):
    own = keeper(tmp_path, used := [])
    installed = own.install(content())
    assert own.install(content(8)[:-4]) == own.install(content()) == installed
    assert keeper(tmp_path, used).restore() == installed
    assert used == [7, 7]
    assert "damaged" in caplog.text


@pytest.mark.parametrize("trouble", ["a damaged file", "a file in the folder's place"])
def test_trouble_with_the_disk_does_not_keep_a_version_from_being_used(tmp_path, caplog, trouble):
    file = tmp_path / ("live/default.safetensors" if trouble == "a damaged file" else "live")
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"\0" * 100)
    own = keeper(tmp_path, used := [])
    assert own.restore() is None
    assert (own.install(content()).live, used) == (7, [7])
    assert str(file) in caplog.text


def test_a_version_that_on_live_refuses_is_held_but_not_said_to_be_in_use(caplog):
    own = LiveKeeper(
        ClientSettings(broker="mqtt://127.0.0.1:1", name="a"), lambda live: 1 / (live.number - 8)
    )
    own.install(content(7))
    assert own.install(content(8)) == Installed(version(8).digest(), 7)
    assert "ZeroDivisionError" in caplog.text
