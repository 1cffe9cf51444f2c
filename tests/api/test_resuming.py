"""What a resume may take away, and which federation a run joins."""

import json
import shutil
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdflmq_pso as fl
from sdflmq_pso.api.protections import weakens
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.security.seal import key_files
from sdflmq_pso.transport.credentials import SEAL_CERTIFICATE, SEAL_KEY
from tests.needs import ROOT
from tests.runs.commands import in_process, listening

REMOTE = {"broker": "mqtt://127.0.0.1:1", "min_clients": 3}
GUARDED = {"seal": True, "mask": True, "clip": 2.0, "max_examples": 100, "aggregators": ["gate-*", "hub"]}
TINY = {"clients": 3, "rounds": 1, "neurons": 2}


@pytest.fixture
def stored(tmp_path):
    """Gives a copy of a stored run, with other settings."""

    def copy(name="unfinished", **settings):
        folder = shutil.copytree(ROOT / "tests/release/stored/43cb51b" / name, tmp_path / name)
        summary = json.loads((folder / "summary.json").read_text())
        summary["settings"] |= settings
        (folder / "summary.json").write_text(json.dumps(summary))
        return folder

    return copy


def resume(folder, config=None, **given):
    return resolve(config, {"resume": True, "out": folder} | given, local=False)


@pytest.mark.parametrize("source", ["keyword", "variable", "config"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("seal", False), ("mask", False), ("clip", 2.5), ("max_examples", 101)],
        *[("aggregators", "*"), ("aggregators", "hub,gate*"), ("aggregators", "hub,press")],
        *[("unset", name) for name in GUARDED if name != "seal"],
    ],
)
def test_no_source_weakens_a_protection(stored, tmp_path, monkeypatch, source, name, value):
    folder, config = stored(staleness=None, **GUARDED), tmp_path / "run.toml"
    config.write_text(f"{name} = {json.dumps(value)}" if source == "config" else "")
    if source == "variable":
        monkeypatch.setenv(f"SDFLMQ_{name.upper()}", str(value))
    with pytest.raises(fl.InputError, match=f"{value if name == 'unset' else name} cannot be weakened"):
        resume(folder, config, **({name: value} if source == "keyword" else {}))


def test_protections_stay_or_rise(stored):
    folder = stored(staleness=None, **GUARDED)
    assert resume(folder).stored().items() >= GUARDED.items()
    tighter = {"clip": 1.0, "max_examples": 10, "aggregators": ["gate-a*", "gate-7"]}
    assert resume(folder, **tighter).stored().items() >= (GUARDED | tighter).items()
    for change in ({"clip": None}, {"unset": "seal"}):
        with pytest.raises(fl.InputError, match="cannot be weakened"):
            resume(folder, **change)


def test_epsilon_may_change_but_not_go(stored):
    folder = stored("private")
    assert [resume(folder, epsilon=budget).epsilon for budget in (4, 12)] == [4, 12]
    for change in ({"unset": "epsilon,delta"}, {"epsilon": None, "delta": None}):
        with pytest.raises(fl.InputError, match="epsilon and delta cannot be weakened"):
            resume(folder, **change)
    assert resume(folder, mask=False).masked


PATTERNS = st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]"]), min_size=1, max_size=3).map(
    "".join
)


@given(st.lists(st.tuples(PATTERNS, PATTERNS), min_size=30, max_size=30))
def test_patterns_that_are_let_through_admit_nobody_new(pairs):
    names = [a + b + c for a in "ab" for b in ("", *"abc") for c in ("", *"abc")]
    for old, new in pairs:
        if not weakens("aggregators", [old], [new]):
            assert all(fnmatchcase(name, old) for name in names if fnmatchcase(name, new))


def test_a_run_with_keys_is_sealed_unless_told_otherwise(stored, tmp_path):
    (keys := tmp_path / "keys").mkdir()
    assert not resolve(None, REMOTE | {"credentials": keys}, local=False).seal
    for name in (SEAL_KEY, SEAL_CERTIFICATE):
        (keys / name).touch()
    assert key_files.has_keys(keys)
    assert resolve(None, REMOTE | {"credentials": keys}, local=False).stored()["seal"] is True
    assert resolve(None, REMOTE | {"credentials": keys, "seal": False}, local=False).stored()["seal"] is False
    folder = stored(**REMOTE, credentials=str(keys))
    assert (resume(folder).seal, resume(folder, seal=False).seal) == (True, False)


def test_any_other_setting_can_be_unset(stored):
    folder = stored(grace=1.0, quorum=2, codec="binary")
    assert (
        resume(folder, staleness=None, clients=None, rounds=None).stored().items()
        >= {"staleness": None, "grace": 1.0, "clients": 3, "rounds": 4}.items()
    )
    now = resume(folder, unset=["--grace", "Quorum, codec"])
    assert (now.staleness, now.grace, now.quorum, now.codec) == (2, None, None, "auto")
    with pytest.raises(fl.InputError, match="'stale' is not a known setting"):
        resume(folder, unset="stale")


@pytest.mark.usefixtures("clients_on_threads")
def test_the_command_unsets_and_records_it(stored):
    in_process(
        "run", "--resume", "--out", folder := stored(), "--unset", "staleness", "--unset", "emulate-slow"
    )
    summary = fl.load_run(folder).summary
    assert (summary["status"], summary["settings"]["staleness"]) == ("finished", None)
    assert {"after_round": 2, "setting": "staleness", "from": 2, "to": None} in summary["changes"]


def test_a_resume_never_swaps_real_and_generated_data(stored, tmp_path):
    for folder, change in ((stored("table"), {"unset": "data"}), (stored(), {"data": tmp_path})):
        with pytest.raises(fl.InputError, match="never mix"):
            resume(folder, **change)


@pytest.mark.usefixtures("clients_on_threads")
@pytest.mark.parametrize("call", [fl.run, fl.tune], ids=["run", "tune"])
def test_a_local_run_joins_no_federation_of_the_environment(broker, federation, tmp_path, monkeypatch, call):
    ambient = {"broker": broker, "federation": federation, "credentials": tmp_path / "none", "min_clients": 5}
    for name, value in (ambient | {"username": "plant", "password": "secret"}).items():
        monkeypatch.setenv(f"SDFLMQ_{name.upper()}", str(value))
    with listening(broker, federation) as (_, heard):
        run = call(**TINY, **({"trials": 1} if call is fl.tune else {}), out=tmp_path / "run")
    assert (run.status, heard) == ("finished", [])
    assert [run.summary["settings"][name] for name in ambient] == [None, "default", None, None]


def test_a_config_that_only_the_environment_names_leads_no_local_run_elsewhere(tmp_path, monkeypatch):
    (config := tmp_path / "plant.toml").write_text('broker = "mqtt://127.0.0.1:1"\nrounds = 7')
    assert resolve(config, {}, local=True).broker
    monkeypatch.setenv("SDFLMQ_CONFIG", str(config))
    assert [(own.broker, own.rounds) for own in [resolve(config, {}, local=True)]] == [(None, 7)]
    assert resolve(config, {}, local=False).broker


def test_a_search_takes_the_environments_broker_only_to_wait_for_clients(stored, monkeypatch):
    monkeypatch.setenv("SDFLMQ_BROKER", url := "mqtt://127.0.0.1:2")
    assert resolve(None, {}, local=False, tune=True).broker is None
    assert resolve(None, {"min_clients": 2}, local=False, tune=True).broker == url
    given = {"resume": True, "out": (folder := stored("search"))}
    assert resolve(None, given, local=False, tune=True).broker is None
    shutil.rmtree(folder)
    stored("search", **REMOTE)
    assert resolve(None, given, local=False, tune=True).broker == url


def test_run_does_not_take_over_a_coordinators_folder(stored):
    with pytest.raises(fl.InputError, match="are elsewhere"):
        fl.run(resume=True, out=stored(**REMOTE))


@pytest.mark.parametrize("call", [fl.run, fl.tune], ids=["run", "tune"])
def test_a_local_run_refuses_credentials(tmp_path, call):
    with pytest.raises(fl.InputError, match="have no credentials"):
        call(**TINY, credentials=tmp_path)


def test_best_under_epsilon_needs_the_coordinators_own_figures():
    with pytest.raises(fl.InputError, match="need the coordinator's own evaluate="):
        fl.run(**TINY, epsilon=8, delta=1e-5, clip=1, best="loss:min")
