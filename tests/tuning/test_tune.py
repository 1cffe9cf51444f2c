"""Searches over a real broker, on a model whose every score can be worked out by hand."""

import json

import pytest

import sdflmq_pso as fl
from sdflmq_pso.api.functions import tune
from sdflmq_pso.api.results import load_run
from sdflmq_pso.placement import Strategy
from sdflmq_pso.store import files as store
from tests.tuning.plant import learned, outcome


@pytest.mark.parametrize("factory", [True, False])
def test_trials_are_ordinary_runs_and_only_the_winner_is_tested(plant, factory):
    plant.factory, rates, heard = factory, [0.1, 0.5, 0.9], []
    run = plant.tune(search="grid", space={"lr": rates}, on_round=heard.append, on_trial=heard.append)

    for trial, lr in zip(run.trials, rates, strict=True):
        assert (trial.config, trial.status, trial.rounds) == ({"lr": lr}, "finished", 3)
        assert trial.curve == pytest.approx([abs(learned(lr, rounds) - 1.5) for rounds in (1, 2, 3)])
        assert trial.score == trial.curve[-1]
    assert [(r.round, r.trial) for r in run.rounds] == [(n + 1, n // 3 + 1) for n in range(9)]
    assert heard == [news for t in run.trials for news in (*run.rounds[t.first_round - 1 :][:3], t)]
    winner = pytest.approx(learned(0.5, 3))
    assert (run.status, run.summary["rounds"], run.summary["trials"]) == ("finished", 9, 3)
    assert run.best.config == run.summary["params"] == {"lr": 0.5}
    assert run.metrics == {"weight": winner}
    assert run.weights()["w"][0] == winner
    assert plant.tests == {"a": 1, "b": 1}
    for member in (future.result() for future in plant.members.values()):
        assert (member.config, member.model["w"][0]) == ({"lr": 0.5}, winner)
    assert "lr" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("space", "reasons"),
    [
        (
            {"fault": ["build", "raise", "nan", "none"]},
            [("b: it raised MemoryError", 0), ("a: it raised ZeroDivisionError", 1), ("holds NaN", 0)],
        ),
        ({"size": [7, 13, 2]}, [("its mae is nan", 1), ("it raised ValueError", 1)]),
    ],
)
def test_a_trial_that_fails_scores_worst_and_keeps_the_clients(plant, space, reasons):
    run = plant.tune(search="grid", space=space)
    *failed, last = run.trials
    for trial, (reason, rounds) in zip(failed, reasons, strict=True):
        assert (trial.status, trial.score, trial.rounds) == ("failed", None, rounds)
        assert reason in trial.reason
        assert "secret" not in trial.reason
    assert run.best == last
    assert last.score == pytest.approx(1.5 - learned(0.5, 3))
    assert [r.round for r in run.rounds] == list(range(1, 1 + sum(t.rounds for t in run.trials)))
    assert all(record.contributors == ["a", "b"] for record in run.rounds)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"space": {"fault": "build,nan"}}, fl.RunError, "none of the 2 trials worked"),
        ({"space": {"lr": 1}, "objective": "dice:max"}, fl.InputError, "the clients report 'mae'"),
    ],
)
def test_a_search_without_a_score_fails_and_says_why(plant, settings, error, message):
    with pytest.raises(error, match=message):
        plant.tune(search="grid", **settings)
    assert load_run(plant.folder / "run").status == "failed"


def test_pruning_ends_only_hopeless_trials(plant):
    space = {"lr": [0.2, 0.3, 0.4, 0.1, 0.45]}
    run = plant.tune(search="grid", space=space, rounds=6, evaluate_every=2, prune=True)
    assert [trial.rounds for trial in run.trials] == [6, 6, 6, 2, 6]
    assert (run.trials[3].status, run.trials[3].curve) == ("pruned", [None, pytest.approx(1.21)])
    assert run.best.trial == 5


@pytest.mark.parametrize("search", ["pso", "random"])
def test_ten_trials_and_ten_resumed_equal_twenty_in_one_go(plant, search):
    settings = {"search": search, "space": {"lr": "0.01:0.99", "size": "1:3"}, "rounds": 1, "stall": 0}
    settings |= {"placement": "random", "seed": 3}
    whole = plant.tune("whole", trials=20, **settings)
    assert len(plant.tune("halves", trials=10, **settings).trials) == 10
    assert len(whole.trials) == 20
    assert outcome(plant.tune("halves", resume=True, trials=20, rounds=1)) == outcome(whole)
    # Nothing is left to do, so no clients are needed.
    assert outcome(tune(resume=True, out=whole.folder)) == outcome(whole)


@pytest.mark.parametrize(
    "search",
    [
        {"search": "grid", "space": {"fault": ["raise", "none", "same"], "lr": [0.2]}},
        {"space": {"lr": [0.1, 0.6]}},
    ],
    ids=["grid", "race"],
)
def test_a_kill_after_any_write_resumes_to_the_same_end(plant, monkeypatch, search):
    """The folder is copied after each of its writes, which is what a kill there would leave."""
    states = {}

    def copying(write):
        def written(path, *arguments):
            write(path, *arguments)
            files = {own.name: own.read_bytes() for own in path.parent.iterdir() if own.name[0] != "."}
            # A resume counts these up again, so folders that differ only in them need no second try.
            summary = json.loads(files["summary.json"])
            key = (
                summary["objective"] is None,
                *sorted((n, c) for n, c in files.items() if n != "summary.json"),
            )
            states.setdefault(key, files)

        return written

    settings = search | {"rounds": 2, "optimiser": "fedadam", "server_lr": 0.3, "placement": "round-robin"}
    with monkeypatch.context() as patch:
        patch.setattr(store, "replace_file", copying(store.replace_file))
        patch.setattr(store, "append_line", copying(store.append_line))
        whole = plant.tune("whole", **settings)
    assert len(states) > 15

    for number, files in enumerate(states.values()):
        folder = plant.folder / str(number)
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        with (folder / "trials.jsonl").open("ab") as torn:
            torn.write(b'{"trial":')
        assert outcome(plant.tune(folder.name, resume=True, rounds=2)) == outcome(whole), sorted(files)


def test_one_strategy_serves_all_trials_and_hears_of_each_workload(plant):
    told = []

    class Listening(Strategy):
        def propose(self, context):
            self.round = context.round
            return context.fill(context.eligible)

        def learn(self, outcome):
            told.append((self.round, outcome.job, outcome.size, outcome.clean))

    plant.tune(search="grid", space={"size": [2, 500]}, rounds=2, placement=Listening)
    # A new model's first round holds its warm-up, so its times say nothing.
    assert told == [(0, 1, 2, False), (1, 1, 2, True), (2, 2, 500, False), (3, 2, 500, True)]
