"""`serve` and `models` as a user runs them, on a real broker."""

import json
import shutil
import signal
from functools import partial

import pytest

import sdflmq_pso as fl
from sdflmq_pso.store.reading import read_checkpoint
from tests.faults.processes import die_at_sync, until
from tests.runs.commands import in_process


def test_only_better_versions_go_live_and_an_operator_can_overrule_that(plant):
    service = plant.serve("--min-clients", 2, "--keep-runs", 2)
    for name in "ab":
        plant.client(name)
    assert plant.version(1)["promoted"]
    plant.await_live("ab", 1, 2)

    # A better model on a harder night, the same model on an easier one, and a worse one on an easier still.
    nights = [plant.train(gain=gain, weather=weather) for gain, weather in ((1, 100), (0, 50), (-1, 0))]
    seen = [(own["started_from"], own["score"], own["live_score"], own["promoted"]) for own in nights]
    assert seen == [(1, 96, 98, True), (2, 46, 46, False), (2, -2, -4, False)]
    plant.await_live("ab", 2, 4)
    assert (fl.load_run(plant.out).weights()["w"] == 4).all()
    assert in_process("report", plant.out).strip() == str(plant.out / "report.html")
    assert (plant.out / "runs/4/report.html").exists()
    assert read_checkpoint(plant.out / "runs/4").state["strategy"]["round"] == 8

    plant.train(gain=0)
    until(lambda: not plant.listed["versions"][2]["folder"], "version 3 is pruned")
    until(lambda: not (plant.out / "runs/3").exists(), "its folder is removed, which follows the commit")
    assert sorted(path.name for path in (plant.out / "runs").iterdir()) == ["1", "2", "4", "5"]
    listed = json.loads(plant.models("--json"))
    assert (listed["live"], [own["version"] for own in listed["versions"]]) == (2, [1, 2, 3, 4, 5])
    assert [line.split()[5] for line in plant.models().splitlines()[1:]] == [
        *("previous", "LIVE", "pruned", "kept", "kept")
    ]

    for number, cause in ((3, "has been pruned"), (6, "there is no version 6")):
        with pytest.raises(fl.InputError, match=cause):
            plant.models("--promote", number)
    for words, version, weight in ((["--promote", 4], 4, 2), (["--rollback"], 2, 4), (["--rollback"], 1, 2)):
        plant.models(*words)
        assert plant.listed["live"] == version
        plant.await_live("ab", version, weight)
    with pytest.raises(fl.InputError, match="choose one with --promote"):
        plant.models("--rollback")
    assert plant.train(gain=3)["started_from"] == 1
    plant.await_live("ab", 6, 8)
    assert [version for version, _ in plant.used("a")] == [1, 2, 4, 2, 1, 6]
    assert service.status is None


def test_a_second_service_is_refused_and_a_stopped_one_still_takes_a_rollback(plant, monkeypatch):
    service = plant.serve("--min-clients", 1)
    plant.client("a")
    plant.version(1)
    rivals = plant.serve("--federation", "other"), plant.serve("--out", plant.folder / "other")
    assert "another service is running in" in rivals[0].failure()
    assert "already has a live coordinator" in rivals[1].failure()
    plant.train()
    plant.await_live("a", 2, 4)

    service.signal(signal.SIGTERM)
    assert service.wait() == 130
    assert "no service is running" in plant.models("--rollback")
    monkeypatch.setattr("sdflmq_pso.api.models._START_SECONDS", 0)
    with pytest.raises(fl.RunError, match="no service is running"):
        plant.models("--train")
    plant.serve("--min-clients", 1)
    plant.await_live("a", 1, 2)
    assert (len(plant.listed["versions"]), plant.listed["current"]) == (2, None)


def test_a_run_waits_for_a_usual_client_goes_on_without_it_and_a_failed_one_is_recorded(plant):
    service = plant.serve("--min-clients", 2)
    clients = {name: plant.client(name) for name in "ab"}
    plant.version(1)
    clients["b"].kill()
    plant.client("c")
    plant.models("--train")
    until(lambda: "run 2 waits for 2 clients, and for b" in service.log, "it waits")
    clients["b"] = plant.client("b")
    assert "b" in fl.load_run(plant.version(2)["folder"]).rounds[0].contributors

    service.kill()
    clients["b"].kill()
    service = plant.serve("--min-clients", 2, "--wait", "0.2s", "--start-timeout", 20)
    until(lambda: "serving" in service.log, "it serves")
    assert fl.load_run(plant.train()["folder"]).rounds[0].contributors == ["a", "c"]

    service.kill()
    service = plant.serve("--min-clients", 3, "--start-timeout", 0.5, "--every", "1s")
    (failure, *_) = until(lambda: plant.listed["failures"][1:], "two runs fail")
    assert "of 3 clients were there" in failure["reason"]
    assert fl.load_run(failure["folder"]).status == "failed"
    assert "failed" in plant.models()
    plant.client("b")
    assert plant.version(4)["promoted"]


def test_a_changed_model_is_trained_afresh_and_a_damaged_run_is_replaced(plant):
    service, client = plant.serve("--min-clients", 1), plant.client("a")
    plant.version(1)
    client.kill()
    plant.models("--train")
    until(lambda: (plant.out / "runs/2/summary.json").exists(), "the run has a folder")
    service.kill()
    (plant.out / "runs/2/summary.json").write_text("{")
    plant.serve("--min-clients", 1)
    plant.night(gain=5)
    plant.client("a", size=7)
    version = plant.version(2)
    assert (version["run"], version["started_from"], version["promoted"]) == (3, None, True)
    assert "damaged" in plant.listed["failures"][0]["reason"]
    plant.await_live("a", 2, 10)


def test_a_run_that_cannot_be_stored_fails_alone(plant):
    service = plant.serve("--min-clients", 1)
    plant.client("a", size=20_000)
    plant.version(1)
    service.limit_file_size(50_000)
    plant.models("--train")
    (failure,) = until(lambda: plant.listed["failures"], "the run fails")
    assert "File too large" in failure["reason"]
    plant.models("--train")
    until(lambda: plant.listed["failures"][1:], "the service goes on")
    assert (plant.listed["live"], plant.used("a"), service.status) == (1, [(1, 2)], None)


@pytest.mark.parametrize("syncs", [[9, 14], pytest.param(range(3, 40), marks=pytest.mark.soak)], ids=len)
def test_a_kill_at_any_write_costs_no_round_and_leaves_one_live_version(plant, syncs):
    service = plant.serve("--min-clients", 1)
    plant.client("a")
    plant.version(1)
    for sync in syncs:
        service.kill()
        doomed = plant.serve("--min-clients", 1, "--every", "0.01s", prepare=partial(die_at_sync, sync))
        assert doomed.wait() == -signal.SIGKILL
        listed = plant.listed
        assert (fl.load_run(plant.out).weights()["w"] == 2 * listed["live"]).all()
        service = plant.serve("--min-clients", 1)
        until(lambda: not plant.listed["current"], "the run is finished")
        plant.await_live("a", live := plant.listed["live"], 2 * live)
        assert live == listed["live"] + bool(listed["current"]) == plant.listed["versions"][-1]["run"]
    assert plant.listed["live"] > 1


def test_epsilon_is_one_budget_for_the_life_of_the_folder(plant):
    def serve(*words):
        noise = ["--delta", 1e-5, "--clip", 1, "--epsilon-runs", 2]
        return plant.serve("--every", "0.01s", "--keep-runs", 1, "--min-clients", 3, *noise, *words)

    service = serve("--epsilon", 4)
    for name in "abc":
        plant.client(name)
    until(lambda: "budget is spent" in service.log, "training stops")
    first, second = plant.listed["versions"]
    assert first["epsilon"] < second["epsilon"] == pytest.approx(4, rel=1e-4)
    assert plant.listed["epsilon"] <= 4
    assert (second["promoted"], "under --epsilon" in second["reason"]) == (False, True)
    service.kill()

    shutil.rmtree(plant.out / "runs/2")
    assert "give it --epsilon again" in plant.serve().failure(2)
    service = serve("--epsilon", 4)
    until(lambda: "budget is spent" in service.log, "it knows what it has spent")
    with pytest.raises(fl.InputError, match="budget is spent"):
        plant.models("--train")
    service.kill()
    service = serve("--epsilon", 4.7)
    until(lambda: "budget is spent" in service.log, "the higher budget is spent")
    assert [own["rounds"] for own in plant.listed["versions"]] == [2, 2, 1]
    assert 4 < plant.listed["epsilon"] <= 4.7


def serve_from_python(**settings):
    def evaluate(weights):
        return {"distance": abs(float(weights["w"][0]) - 5.5)}

    def on_round(record):
        print("heard of round", record.round, flush=True)

    fl.serve(evaluate=evaluate, best="distance:min", on_round=on_round, every="0.01s", rounds=2, **settings)


def test_from_python_the_hubs_own_data_can_decide(plant):
    place = {"broker": plant.broker, "federation": plant.federation, "out": plant.out}
    service = plant.start(serve_from_python, min_clients=1, **place)
    plant.client("a")
    assert [plant.version(number)["promoted"] for number in (1, 2, 3, 4)] == [True, True, True, False]
    assert "version 3 is live" in service.log
    assert "heard of round 2" in service.log


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"out": None}, "needs --out"),
        ({"broker": None}, "needs --broker"),
        ({"rounds": "+1"}, "takes no"),
        ({"mask": True, "min_clients": 2}, "raise --min-clients"),
        ({"out": "."}, "is not empty"),
        ({"out": "notes.txt"}, "cannot write"),
        ({"init": "notes.txt"}, "cannot start from"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(tmp_path, monkeypatch, broker, settings, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(fl.InputError, match=cause):
        fl.serve(**{"broker": broker, "out": "plant"} | settings)
    assert (tmp_path / "notes.txt").read_text() == "mine"
