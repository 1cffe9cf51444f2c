"""A damaged run folder is repaired exactly, or refused by name and left as it is."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sdflmq_pso as fl
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.api.runs import Launch
from sdflmq_pso.store import files
from sdflmq_pso.store.audit import audit
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.kept import BEST, KeptModel
from sdflmq_pso.store.records import Checkpoint, Record, Summary
from sdflmq_pso.tensors.weights import Weights, numpy_dtype
from tests.needs import ROOT

MODEL, CHECKPOINT, JOURNAL = "model.safetensors", "checkpoint-3.safetensors", "rounds.jsonl"
STATE = {"agreed": {}, "synced": ["a"], "strategy": {}}


def record(number, delay=1.0, **fields):
    plain = {"parent": {"a": None}, "contributors": ["a"], "examples": 1, "attempts": 1, "metrics": {}}
    return Record(round=number, delay=delay, **plain | fields)


def write_run(path, seed=0):
    rng = np.random.default_rng(seed)
    settings = resolve(
        None, {"broker": "mqtt://127.0.0.1:1", "min_clients": 1, "best": "loss:min"}, local=False
    )
    folder = RunFolder(path, {"task": None, "params": {}, "settings": settings.stored()})
    folder.write(Summary({}))
    for number in (1, 2, 3):
        model, own = Weights.of({"w": rng.random(50)}), record(number, rng.random())
        folder.write(Checkpoint(model, own, STATE, {"m/w": rng.random(50)}))
        folder.write(own.model_copy(update={"metrics": {"loss": number}}))
        if number == 1:
            folder.write(KeptModel(BEST, model, 1))
    folder.close("stopped")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def resume(folder):
    """As far as it gets without a broker."""
    Launch("coordinator", None, {"out": folder, "resume": True})._folder.release()


def lines(*kept):
    def harm(folder, other):
        own = (folder / JOURNAL).read_bytes().splitlines(keepends=True)
        (folder / JOURNAL).write_bytes(b"".join(own[index] for index in kept))

    return harm


def foreign(*names):
    return lambda folder, other: [shutil.copy(other / name, folder / name) for name in names]


def zeroed(name):
    def harm(folder, other):
        (folder / name).write_bytes((folder / name).read_bytes()[:-400] + bytes(400))

    return harm


def without(*keys):
    def harm(folder, other):
        table = summary = json.loads((folder / "summary.json").read_text())
        for key in keys[:-1]:
            table = table[key]
        del table[keys[-1]]
        (folder / "summary.json").write_text(json.dumps(summary))

    return harm


HARMS = {
    "zeroed model": (zeroed(MODEL), "model.safetensors is damaged"),
    "zeroed optimiser": (zeroed(CHECKPOINT), "checkpoint-3.safetensors is damaged"),
    "zeroed best": (zeroed(BEST), "best.safetensors"),
    "saved anew": (
        lambda f, _: save_file({"w": np.zeros(50)}, f / MODEL, {"round": "3"}),
        "is not the model",
    ),
    "foreign model": (foreign(MODEL), "model.safetensors is not the model"),
    "foreign pair": (foreign(MODEL, CHECKPOINT), "of another run"),
    "foreign journal": (foreign(JOURNAL), "not of the same run"),
    "foreign summary": (foreign("summary.json"), "of another run"),
    "no model": (lambda folder, _: (folder / MODEL).unlink(), "model.safetensors is missing"),
    "no checkpoint": (lambda folder, _: (folder / CHECKPOINT).unlink(), "checkpoint-3.* it is missing"),
    "middle line lost": (lines(0, 2), "line 2 of rounds.jsonl is of round 3"),
    "lines swapped": (lines(1, 0, 2), "line 1 of rounds.jsonl"),
    "line repeated": (lines(0, 1, 2, 2), "line 4 of rounds.jsonl"),
    "two lines lost": (lines(0), "lists 1 rounds"),
    **{f"no {key}": (without(key), key) for key in ("run", "epoch", "rounds", "settings", "status")},
    **{f"no setting {key}": (without("settings", key), f"'{key}' is missing") for key in ("seed", "params")},
}


@pytest.mark.parametrize("name", HARMS)
def test_damage_is_named_and_the_folder_is_untouched(tmp_path, name):
    folder, (harm, cause) = write_run(tmp_path / "own"), HARMS[name]
    harm(folder, write_run(tmp_path / "other", seed=1))
    before = contents(folder)
    with pytest.raises(fl.InputError, match=cause):
        resume(folder)
    assert contents(folder) == before


def test_no_flipped_bit_of_a_model_or_checkpoint_changes_what_is_resumed(tmp_path):
    folder, rng, refused = write_run(tmp_path), random.Random(0), 0

    def resumed():
        saved = audit(folder).checkpoint
        return saved.record, saved.state, saved.model.arrays()["w"].tolist(), saved.arrays["m/w"].tolist()

    sound, whole = resumed(), contents(folder)
    for _ in range(300):
        name = rng.choice([MODEL, CHECKPOINT])
        changed = bytearray(whole[name])
        changed[rng.randrange(len(changed))] ^= 1 << rng.randrange(8)
        (folder / name).write_bytes(changed)
        try:
            assert resumed() == sound
        except fl.InputError:
            refused += 1
        (folder / name).write_bytes(whole[name])
    assert refused > 250


def test_a_folder_without_hashes_opens_but_not_with_a_zeroed_model(tmp_path):
    folder = shutil.copytree(ROOT / "tests/release/stored/1f472e6/run", tmp_path / "run")
    assert audit(folder).round == 2
    save_file(
        {name: 0 * array for name, array in load_file(folder / MODEL).items()}, folder / MODEL, {"round": "2"}
    )
    with pytest.raises(fl.InputError, match="nothing but zeros"):
        audit(folder)


def test_a_large_confusion_matrix_is_stored_once_and_not_for_each_round(tmp_path):
    figures = {"accuracy": 1.0, "confusion": np.eye(1000, dtype=int).tolist()}
    small = {"accuracy": 1.0, "confusion": [[1, 0], [0, 1]]}
    folder = RunFolder(tmp_path, {})
    folder.write(record(1, metrics=small, clients={"a": small}))
    folder.write(record(2, metrics=figures, clients={"b": figures, "c": figures}))
    folder.close("finished")
    run = fl.load_run(tmp_path)
    assert [own.metrics for own in run.rounds] == [small, {"accuracy": 1}]
    assert (run.metrics, run.clients) == (figures, {name: {"accuracy": 1} for name in "abc"})
    assert (tmp_path / JOURNAL).stat().st_size < 2000
    assert (tmp_path / "summary.json").stat().st_size < 2.1e6


def test_a_file_that_a_reader_holds_open_as_on_windows_is_replaced_a_moment_later(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "Access is denied")] * 2

    def held_open(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(files, "_PAUSES", [0, 0])
    monkeypatch.setattr(Path, "replace", held_open)
    files.replace_file(tmp_path / "summary.json", b"new")
    assert contents(tmp_path) == {"summary.json": b"new"}


def test_bfloat16_is_read_by_a_process_that_has_not_met_it(tmp_path):
    save_file({"w": np.full(2, 1.5, numpy_dtype("bfloat16"))}, tmp_path / "model")
    code = (
        "import sys, sdflmq_pso.api.runs, sdflmq_pso.store.tensor_files as files\n"
        "assert 'ml_dtypes' not in sys.modules\n"
        "print(files.read_tensors(sys.argv[1])[0]['w'].sum())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"]).strip() == b"3"


def lower_sums(summary):
    summary["privacy"]["sums"] = 1
    summary["epsilon"] = 1.0


LEDGER_HARMS = {
    "no ledger": lambda summary: summary.pop("privacy"),
    "no trace of it": lambda summary: [summary.pop(key) for key in ("privacy", "epsilon", "delta")],
    "empty": lambda summary: summary.update(privacy={}),
    "null": lambda summary: summary.update(privacy=None, epsilon=None),
    "fewer sums": lower_sums,
    "sums as text": lambda summary: summary["privacy"].update(sums="2"),
    "more noise": lambda summary: summary["privacy"].update(noise=5.0),
    "no noise": lambda summary: summary["privacy"].update(noise=0),
    "a wider delta": lambda summary: summary["settings"].update(delta=0.1),
    "no budget": lambda summary: summary["settings"].update(epsilon=None, delta=None),
}


@pytest.mark.parametrize("name", LEDGER_HARMS)
def test_a_ledger_that_shows_less_than_was_spent_is_damage(tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/release/stored/43cb51b/private", tmp_path / "run")
    summary = json.loads((folder / "summary.json").read_text())
    LEDGER_HARMS[name](summary)
    (folder / "summary.json").write_text(json.dumps(summary))
    before = contents(folder)
    with pytest.raises(fl.InputError, match=r"damaged: .*ledger"):
        fl.run(resume=True, out=folder, rounds=5)
    assert contents(folder) == before


def open_to_others(folder):
    return [path.name for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]


@pytest.fixture
def _no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.usefixtures("clients_on_threads", "_no_umask")
@pytest.mark.parametrize("out", [None, "new/run", "."])
def test_a_run_is_private_whatever_the_umask(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)
    run = fl.run(clients=3, rounds=2, neurons=2, best="loss:min", keep_every=1, mask=True, out=out)
    assert (run.folder / "report.html").exists()
    assert open_to_others(run.folder) == []


@pytest.mark.usefixtures("clients_on_threads", "_no_umask")
@pytest.mark.parametrize("name", ["run", "unfinished"])
def test_a_stored_run_becomes_private_when_it_is_resumed(tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/release/stored/43cb51b" / name, tmp_path / "run")
    (tmp_path / "notes").touch(0o644)
    (folder / "link").symlink_to(tmp_path / "notes")
    for path in (folder, *folder.glob("*.*")):
        path.chmod(0o777)
    assert fl.run(resume=True, out=folder).status == "finished"
    assert open_to_others(folder) == ["link"]


@pytest.mark.usefixtures("_no_umask")
@pytest.mark.parametrize(("mode", "readable"), [(0o770, True), (0o777, False)])
def test_the_owner_of_a_folder_that_is_lent_to_a_container_can_read_it(tmp_path, monkeypatch, mode, readable):
    tmp_path.chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    files.replace_file(tmp_path / "summary.json", b"{}")
    assert (tmp_path / "summary.json").stat().st_mode & 0o777 == (0o644 if readable else 0o600)


def test_a_corrected_command_takes_the_folder_of_a_run_that_never_began(tmp_path):
    (tmp_path / "rows.csv").write_text("at,x\n" + "".join(f"{n},{n * n % 17}\n" for n in range(300)))
    settings = {"data": tmp_path / "rows.csv", "clients": 1, "rounds": 1, "out": tmp_path / "run"}
    with pytest.raises(fl.Error, match="no column 'when'"):
        fl.run("csv", params={"kind": "anomaly", "time": "when"}, **settings)
    failed = fl.load_run(settings["out"])
    run = fl.run("csv", params={"kind": "anomaly", "time": "at"}, **settings)
    assert (failed.status, run.status, len(run.rounds)) == ("failed", "finished", 1)
    assert run.summary["run"] != failed.summary["run"]
    assert "reason" not in run.summary


@pytest.mark.parametrize("worth", ["a round", "privacy", "a user's file", "a live run"])
def test_a_folder_with_anything_to_keep_is_not_taken(tmp_path, worth):
    folder = RunFolder(tmp_path, {})
    folder.write(Summary({"privacy": {"noise": 1.0, "sums": int(worth == "privacy")}}))
    if worth == "a round":
        folder.write(Checkpoint(Weights.of({"w": np.ones(2)}), record(1), STATE, {}))
    if worth == "a user's file":
        (tmp_path / "notes.txt").touch()
    if worth != "a live run":
        folder.close("stopped")
    before = contents(tmp_path)
    with pytest.raises(fl.Error, match=r"is not empty|another coordinator"):
        RunFolder(tmp_path, {}).write(Summary({}))
    assert contents(tmp_path) == before
    folder.release()
