"""What a search says of its winner, in the summary and in the report."""

import pytest

from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.api.searching import tuning_of
from sdflmq_pso.report.search import best_so_far, draw_search
from sdflmq_pso.store.trials import Segment, Trial
from sdflmq_pso.tuning import create_search
from sdflmq_pso.tuning.findings import conclude
from sdflmq_pso.tuning.scoring import Objective

RMSE = Objective("rmse", "min")


def trial(number, score, steps, status="finished"):
    stints = [Segment(step=step, first_round=step, rounds=1) for step in steps]
    fields = {"rounds": len(steps), "first_round": steps[0], "curve": [score] * len(steps), "baseline": 2.5}
    return Trial(trial=number, config={"n": number}, score=score, status=status, stints=stints, **fields)


TRIALS = [trial(1, 4.0, [1, 2]), trial(2, 3.0, [3, 5]), trial(3, 1.0, [4], "pruned")]


@pytest.mark.parametrize(
    ("default", "finding"),
    [
        (1, "the winner beats the task's defaults (trial 1): validation rmse 3 against 4"),
        (2, "no trial beat the task's defaults"),
        (3, "since they were not trained in full"),
        (32, "since the space leaves out n=32"),
    ],
)
def test_the_winner_against_the_defaults_and_the_baseline(default, finding):
    found = conclude(create_search("grid", {"n": "1:3"}), TRIALS, TRIALS[1], RMSE, {"n": default})
    _, defaults, baseline = found["findings"]
    assert finding in defaults
    assert baseline == "the winner loses to its baseline: validation rmse 3 against 2.5"


@pytest.mark.parametrize(("given", "rounds"), [({}, 15), ({"budget": 44}, 3), ({"neurons": "4:8"}, 3)])
def test_a_race_begins_with_the_defaults_if_it_has_room_for_them(given, rounds):
    first = tuning_of(resolve(None, {"task": "traffic"} | given, local=True, tune=True)).search.ask()
    assert first.rounds == rounds
    assert (first.config == {"layers": 1, "neurons": 32, "epochs": 1, "lr": 0.015}) == (rounds == 15)


def test_the_report_draws_each_curve_the_baseline_and_the_lead_as_it_was_taken():
    summary = {"objective": {"metric": "rmse", "direction": "min"}, "best": {"trial": 2}}
    race, _ = draw_search(summary, TRIALS).progress
    assert [(line.label, list(line.points)) for line in race.series] == [
        ("baseline", [(1, 2.5), (2, 2.5)]),
        ("stopped early", [(1, 1.0)]),
        ("finished", [(1, 4.0), (2, 4.0)]),
        ("best", [(1, 3.0), (2, 3.0)]),
    ]
    assert best_so_far(summary, TRIALS) == [(1, 4.0), (2, 4.0), (3, 3.0)]
