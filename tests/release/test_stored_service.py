"""The folder of a service of release 0.2.0 keeps working. The files under `stored/` never change.

It has a pruned version, a failed run, a promotion by hand, and a run that was killed after its first round.
`models.json` and `predictions.json` are what that release printed for it.
"""

import csv
import json
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import sdflmq_pso as fl
from tests.runs.commands import in_process
from tests.service.plant import Plant
from tests.service.test_tasks import NAMES, joined

STORED = Path(__file__).parent / "stored" / "0.2.0"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    return Path("plant")


def predicted(folder):
    return [
        float(row[-1]) for row in list(csv.reader(in_process("predict", folder, "new.csv").splitlines()))[1:]
    ]


def test_it_lists_and_predicts_what_it_did(stored):
    listed, expected = (
        json.loads(in_process("models", stored, "--json")),
        json.loads(Path("models.json").read_text()),
    )
    assert (listed["live"], listed["previous"]) == (expected["live"], expected["previous"])
    for kind in ("versions", "failures"):
        for now, then in zip(listed[kind], expected[kind], strict=True):
            # Times are shown in the machine's zone.
            assert {key: then[key] for key in then.keys() - {"started", "finished"}}.items() <= now.items()
    answers = json.loads(Path("predictions.json").read_text())
    assert predicted(stored) == pytest.approx(answers["live"], abs=2e-3)
    in_process("models", stored, "--rollback")
    assert predicted(stored) == pytest.approx(answers["previous"], abs=2e-3)


def test_its_service_goes_on_with_the_run_that_was_killed(stored, broker):
    before = json.loads(Path("models.json").read_text())
    (first,) = fl.load_run(before["current"]["folder"]).rounds
    with closing(Plant(broker, "stored-service", Path.cwd())) as plant, ExitStack() as stack:
        plant.serve("--config", "service.toml")
        for name in NAMES:
            stack.enter_context(joined(plant, name))
        version = plant.version(len(before["versions"]) + 1)
    assert (version["run"], version["compared_with"]) == (before["current"]["run"], before["live"])
    assert fl.load_run(version["folder"]).rounds[0] == first


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "service.json is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "needs a newer sdflmq-pso"),
        (lambda text: text.replace('"spent"', '"spnt"'), "it lacks 'spent'"),
        (lambda text: text.replace('"live": ', '"live": 9'), "does not list its live version"),
        (lambda text: text.replace('"hash": "', '"hash": "0'), "is not the model that version"),
    ],
)
def test_a_damaged_folder_is_refused_and_left_as_it_is(stored, broker, damage, cause):
    file = stored / "service.json"
    file.write_text(text := damage(file.read_text()))
    with pytest.raises(fl.InputError, match=cause):
        fl.serve(broker, out=stored)
    assert file.read_text() == text
