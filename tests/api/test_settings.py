"""Settings as users type them, and the options that are made of them."""

import os
import subprocess
import sys
from functools import reduce

import pytest
from typer.testing import CliRunner

import sdflmq_pso as fl
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.cli import app

DEEP = reduce(lambda inner, _: [inner], range(5000), [])
REMOTE = {"broker": "mqtt://127.0.0.1:1", "min_clients": 1}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"params": {"steps": [2**70]}}, r"params\.steps\.0 does not fit in 64 bits"),
        ({"params": {"clip": float("inf")}}, "params.clip must be a finite number"),
        ({"params": {"name": "\udce9"}}, "params.name is not UTF-8"),
        ({"params": {"deep": DEEP}}, "params is nested more than"),
        ({"rounds": DEEP}, "rounds is nested more than"),
        ({"rounds": "+2"}, "needs --resume"),
        ({"rounds": "+2", "resume": True, "out": "typo"}, "there is no run in typo"),
        ({"roots": 0}, "roots must be auto or a number"),
        ({"grace": float("nan")}, "grace: Input should be a finite number"),
        ({"clip": float("inf")}, "clip: Input should be a finite number"),
        ({"codec": "zip"}, "codec must be auto, json, base64, binary"),
        ({"best": "loss"}, "METRIC:min or METRIC:max"),
        ({"early_stop": 2}, "early_stop needs best"),
        ({"init": "nowhere"}, "there is no .*nowhere"),
        ({"init": __file__}, "not a safetensors file"),
        ({"optimiser": fl.Optimiser}, "an instance of"),
        ({"optimiser": "nowhere:Nothing"}, "cannot make the optimiser"),
        ({"evaluate": 3}, "evaluate must be a function"),
        ({"on_round": 3}, "on_round must be a function"),
        ({"config": 3}, "config must be the path"),
        ({"out": "a\0b"}, "out is not a path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_is_named(tmp_path, monkeypatch, settings, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fl.InputError, match=cause):
        fl.coordinate(**REMOTE, **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "value", [2**70, -(2**70), 10**5000, "5", "five", True, 1e400, [], {}, b"\xff"], ids=type
)
def test_any_value_of_any_setting_is_refused_or_can_be_stored(value):
    import orjson

    for name in Settings.model_fields.keys() - {"resume"}:
        try:
            settings = resolve(None, {name: value}, local=False)
        except fl.InputError as error:
            message = str(error)
        else:
            message = orjson.dumps(settings.stored()).decode()
        assert len(message.splitlines()) == 1


@pytest.mark.parametrize(
    "text", ["params.x = " + "[" * 5000 + "]" * 5000, "params" + ".x" * 500 + " = 1"], ids=["arrays", "keys"]
)
def test_a_deeply_nested_config_is_refused(tmp_path, text):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(fl.InputError, match=r"nested more than|not TOML"):
        resolve(tmp_path / "run.toml", {}, local=False)


def test_new_settings_are_keys_and_variables_too(tmp_path, monkeypatch):
    (tmp_path / "run.toml").write_text('best = "Loss : MIN"\nearly-stop = 4\nroots = 3\n')
    for name, value in {"ROOTS": "Auto", "KEEP_EVERY": "5", "PARAMS": '{"lr": 1}', "SEED": ""}.items():
        monkeypatch.setenv(f"SDFLMQ_{name}", value)
    found = resolve(tmp_path / "run.toml", {}, local=False).stored()
    wanted = {"best": "Loss:min", "early_stop": 4, "roots": "auto", "keep_every": 5, "params": {"lr": 1}}
    assert found.items() >= wanted.items()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8_are_stored_and_resumed(plant):
    out, data = os.fsdecode(b"\xe9t\xe9"), plant.folder / os.fsdecode(b"relev\xe9.csv")
    plant.run(out, rounds=1, data=data)
    assert resolve(None, {"out": plant.folder / out, "resume": True}, local=False).data == data
    assert plant.run(out, rounds="+1", resume=True).weights() == {"w": 2}


def test_every_setting_is_an_option_under_a_topic():
    helps = "".join(CliRunner().invoke(app, [name, "--help"]).output for name in ("run", "coordinator"))
    lacking = [name for name in Settings.model_fields if f"--{name.replace('_', '-')} " not in helps]
    assert lacking == ["params", "tree"]
    assert helps.index("Placement:") < helps.index("  --depth ") < helps.index("Run folder:")


@pytest.mark.parametrize(
    ("words", "heavy"), [("--help", "pydantic"), ("--version", "pydantic"), ("run --help", "numpy")]
)
def test_help_is_light(words, heavy):
    command = [sys.executable, "-X", "importtime", "-m", "sdflmq_pso", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "sdflmq-pso" in done.stdout
    assert "typer" in done.stderr
    assert heavy not in done.stderr
