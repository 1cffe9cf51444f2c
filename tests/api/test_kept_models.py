"""Which model a run starts from, and which ones it keeps."""

import json
import logging
import threading

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import sdflmq_pso as fl
from sdflmq_pso.store import files, held
from tests.api.clients import LOSSES, add_lr

KEEPING = {"best": "loss:min", "early_stop": 3, "keep_every": 2, "rounds": 9}


def kept(run):
    names = sorted(path.name for path in run.folder.glob("model-*"))
    return run.weights()["w"][0], run.best_round, run.weights("best")["w"][0], names


def test_the_best_and_every_nth_model_are_kept_and_the_run_stops_early(plant):
    run = plant.run(**KEEPING)
    assert kept(run) == (5, 2, 2, ["model-2.safetensors", "model-4.safetensors"])
    assert (run.status, run.summary["stopped_early"], run.weights(4)["w"][0]) == ("finished", True, 4)
    assert plant.alone(resume=True) == run
    with pytest.raises(fl.InputError, match=r"no model-3\.safetensors: a run keeps it with --keep-every"):
        run.weights(3)

    longer = plant.run(resume=True, rounds="+4")
    assert kept(longer)[:3] == (9, 8, 8)
    assert "stopped_early" not in longer.summary


def test_only_evaluations_count_and_no_name_changes_its_meaning(plant):
    run = plant.run(best="LOSS:max", early_stop=1, evaluate_every=3, rounds=30)
    assert (len(run.rounds), run.best_round) == (12, 9)
    assert [r.metrics.get("loss") for r in run.rounds[:6]] == [None, None, LOSSES[3], None, None, LOSSES[6]]
    assert {record.metrics["train_loss"] for record in run.rounds} == {100}


def test_a_figure_that_does_not_exist_is_named_and_can_be_put_right(plant):
    with pytest.raises(fl.InputError, match="by 'acc': the figures are 'loss', 'train_loss'"):
        plant.run(best="acc:max", rounds=3)
    assert kept(plant.run(resume=True, best="loss:max"))[:3] == (3, 1, 1)


def test_a_diverged_model_is_never_the_best(plant):
    scores = iter([float("-inf"), 3.0, float("nan")])
    run = plant.run(best="error:min", rounds=3, evaluate=lambda weights: {"error": next(scores)})
    assert run.best_round == 2


def test_a_kill_after_any_write_resumes_to_the_same_end(plant, monkeypatch):
    states = []

    def copying(write):
        def written(path, *arguments):
            write(path, *arguments)
            state = {own.name: own.read_bytes() for own in path.parent.iterdir() if own.name[0] != "."}
            if state not in states and json.loads(state["summary.json"])["status"] == "running":
                states.append(state)

        return written

    def outcome(run):
        return kept(run), [record.metrics for record in run.rounds], run.metrics["loss"], run.clients

    save_file({"w": np.array([1.0])}, plant.folder / "first.safetensors")
    settings = KEEPING | {"early_stop": 1, "init": plant.folder / "first.safetensors", "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr(files, "replace_file", copying(files.replace_file))
        patch.setattr(files, "append_line", copying(files.append_line))
        whole = plant.run("whole", **settings)
    assert kept(whole) == (3, 1, 2, ["model-2.safetensors"])
    assert len(states) > 10
    # The first is what a kill during the very first write leaves.
    for number, state in enumerate([{"rounds.jsonl": b"", ".summary.json.partial": b"{"}, *states]):
        (folder := plant.folder / str(number)).mkdir()
        for name, content in state.items():
            (folder / name).write_bytes(content)
        assert outcome(plant.run(folder.name, **settings)) == outcome(whole), sorted(state)


def test_a_round_whose_evaluation_failed_is_evaluated_on_resume(plant):
    def evaluate(weights):
        return {"inverse": 1 / int(weights["w"][0] - 2)}

    with pytest.raises(fl.RunError, match="ZeroDivisionError"):
        plant.run(best="loss:min", rounds=3, evaluate=evaluate)
    run = plant.run(resume=True)
    assert [record.metrics["loss"] for record in run.rounds] == LOSSES[1:4]
    assert (run.best_round, run.summary["total_delay"]) == (2, sum(record.delay for record in run.rounds))


def test_a_finished_run_that_lost_its_last_line_is_refused_or_made_whole(plant):
    first = plant.run(rounds=2)
    journal = first.folder / "rounds.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    with pytest.raises(fl.InputError, match="lacks the last round"):
        plant.alone(resume=True)
    restored = plant.run(resume=True, rounds="+1").rounds[1]
    assert (restored.delay, restored.metrics) == (first.rounds[1].delay, first.rounds[1].metrics)


def test_a_resume_may_change_the_learning_rate_and_says_so(plant):
    plant.run(rounds=2, params={"lr": 1, "neurons": 4, "note": "kept"})
    with pytest.raises(fl.InputError, match=r"params and seed cannot change.*neurons is 4, not 5") as refusal:
        plant.alone(resume=True, rounds="+1", params={"lr": 0.5, "neurons": 5}, seed=1)
    assert "lr" not in str(refusal.value).replace(str(plant.folder), "")
    run = plant.run(resume=True, rounds="+2", params={"lr": 0.5})
    assert run.weights()["w"][0] == 3
    assert run.summary["params"] == {"lr": 0.5, "neurons": 4, "note": "kept"}
    assert {"after_round": 2, "setting": "params.lr", "from": 1, "to": 0.5} in run.summary["changes"]


def test_first_weights_come_from_a_run_or_from_part_of_a_file(plant):
    first = plant.run("first", rounds=2)
    assert plant.run("second", rounds=1, init=first.folder).weights()["w"][0] == 3

    path = plant.folder / "wrapped.safetensors"
    save_file({"module.w": np.array([10], np.float16), "module.base": np.ones(3)}, path)
    assert plant.run("third", rounds=1, init=path).weights() == {"w": 11}
    path.unlink()
    assert plant.run("third", rounds="+1", init=path, resume=True).weights() == {"w": 12}


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"v": np.zeros(1)}, "tensor 'w' is missing"),
        ({"w": np.zeros(2)}, r"shape \(2,\), not \(1,\)"),
        ({"w": np.zeros(1, np.int8)}, "dtype int8"),
        ({"w": np.full(1, np.nan)}, "holds NaN"),
    ],
)
def test_first_weights_that_do_not_fit_are_named(plant, tensors, cause):
    save_file(tensors, plant.folder / "odd.safetensors")
    with pytest.raises(fl.InputError, match=cause):
        plant.run(init=plant.folder / "odd.safetensors")


@pytest.mark.parametrize("limit", [0, held.MAX_HELD_BYTES], ids=["on disk", "in memory"])
def test_on_round_reads_its_own_rounds_weights_however_far_the_run_is_ahead(plant, monkeypatch, limit):
    monkeypatch.setattr(held, "MAX_HELD_BYTES", limit)
    ahead, seen = threading.Event(), []

    def train(name, step):
        if step.round == 4:
            ahead.set()
        add_lr(name, step)

    def on_round(record):
        assert ahead.wait(30)
        seen.append(fl.load_run(plant.folder / "run").weights()["w"][0])

    plant.run(rounds=4, train=train, on_round=on_round)
    assert seen == [1, 2, 3, 4]


def test_a_large_json_model_and_one_that_does_not_learn_are_pointed_out_once(plant, caplog):
    caplog.set_level(logging.INFO, "sdflmq_pso")
    plant.run("small", rounds=2)
    assert "the model has 1 values" in caplog.text
    assert "unchanged" not in caplog.text
    assert "--codec binary" not in caplog.text

    large = {"model": lambda: {"w": np.ones(500_000, np.float32)}, "train": lambda _, step: step.submit(1)}
    plant.run("large", rounds=2, codec="json", **large)
    assert caplog.text.count("left the model unchanged") == caplog.text.count("--codec binary") == 1
    assert "500,000 values, 2 MB" in caplog.text


def test_the_summary_has_each_clients_figures(plant):
    run = plant.run(rounds=2, names="ab")
    assert run.summary["clients"] == {"a": {"loss": 2}, "b": {"loss": 2}}


def test_after_the_test_data_has_changed_the_best_model_is_scored_again(plant):
    """The old best has 2.0 on the old data and 12.0 on the new, where the third model has 3.5."""
    new_data = {2: 12.0, 3: 3.5, 4: 5.0}
    assert plant.run(best="loss:min", rounds=2).best_round == 2
    run = plant.run(resume=True, rounds="+2", score=lambda model: {"loss": new_data[int(model["w"][0])]})
    assert (run.best_round, run.weights("best")["w"][0], run.weights()["w"][0]) == (3, 3, 4)
    assert [record.best_score for record in run.rounds] == [None, None, 12.0, None]
    assert plant.alone(resume=True).best_round == 3


@pytest.mark.parametrize("mask", [False, True])
def test_test_data_that_grows_within_a_run_is_noticed(plant, mask):
    grown = threading.Event()

    def train(name, step):
        if step.round == 3:
            grown.set()
        add_lr(name, step)

    def score(model):
        number = round(model["w"][0])
        return (20, {"loss": 10.0 - number}) if grown.is_set() else (10, {"loss": float(number)})

    run = plant.run(best="loss:min", rounds=3, names="abc", train=train, score=score, mask=mask)
    assert (run.best_round, [record.best_score for record in run.rounds]) == (3, [None, None, 9.0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("codec", ["json", "int8"])
def test_steps_below_a_half_floats_last_digit_add_up_across_a_resume(plant, dtype, codec):
    """A client with a sixteenth of the weight moves by one last digit in each round."""
    digit = float(ml_dtypes.finfo(dtype).eps)

    def train(name, step):
        step.model["w"] += np.array(digit * (name == "a"), dtype)
        step.submit(1 if name == "a" else 15)

    given = {"names": "ab", "train": train, "score": None, "model": lambda: {"w": np.ones((2, 2), dtype)}}
    plant.run(rounds=6, codec=codec, **given)
    weights = plant.run(resume=True, rounds=12, **given).weights()["w"]
    assert (weights.dtype.name, weights.astype(float).tolist()) == (dtype, [[1 + digit] * 2] * 2)


def test_a_stored_model_without_running_statistics_gains_them_on_a_resume(plant):
    def train(name, step):
        for values in step.model.values():
            values += 1
        step.submit(1)

    plant.run(rounds=2, train=train)
    whole = {"w": np.zeros(1), "bn.running_var": np.full(2, 7.0)}
    weights = plant.run(resume=True, rounds=3, train=train, model=lambda: whole).weights()
    assert {name: values.tolist() for name, values in weights.items()} == {"w": [3], "bn.running_var": [8, 8]}
