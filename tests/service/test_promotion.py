import math

import pytest

from sdflmq_pso.service.promotion import judge, judge_first
from sdflmq_pso.settings.run import RunSettings

OWN = RunSettings()


@pytest.mark.parametrize(
    ("best", "candidate", "live", "promoted", "reason"),
    [
        ("cost:min", 1.0, 2.0, True, "beats version 4: cost 1 against 2"),
        ("cost:min", 2.0, 1.0, False, "loses to"),
        ("Cost:max", 2.0, 1.0, True, "beats"),
        ("cost:max", 1.0, 2.0, False, "loses to"),
        ("cost:min", 0.0, 0.0, False, "ties with"),
        ("cost:min", 0.3, 0.1 + 0.2, False, "ties with"),
        ("cost:min", math.nan, 1.0, False, "loses to"),
        ("cost:max", math.inf, 1.0, False, "loses to"),
        ("cost:min", 1.0, math.nan, True, "beats"),
        ("cost:max", 1.0, math.inf, True, "beats"),
        ("price:min", 1.0, 2.0, False, "--best names none of the figures 'cost'"),
        (None, 1.0, 2.0, False, "--best has to name one of the figures 'cost'"),
    ],
)
def test_only_a_better_score_goes_live(best, candidate, live, promoted, reason):
    verdict = judge(RunSettings(best=best), {"cost": candidate}, {"cost": live}, 4, same=False)
    assert (verdict.promoted, verdict.compared_with) == (promoted, 4)
    assert reason in verdict.reason


def test_the_same_weights_tie_even_if_the_evaluation_is_random():
    assert not judge(OWN, {"loss": 1.0}, {"loss": 2.0}, 1, same=True).promoted


def test_a_live_version_that_nobody_scored_stays():
    verdict = judge(OWN, {"loss": 1.0}, {}, 1, same=False)
    assert (verdict.promoted, "no client gave a score" in verdict.reason) == (False, True)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["accuracy", "loss"], ("loss", "min")),
        (["train_loss", "val_Accuracy"], ("val_Accuracy", "max")),
        (["baseline_rmse", "rmse"], ("rmse", "min")),
        (["glossy", "macro_f1"], ("macro_f1", "max")),
        (["score"], (None, None)),
    ],
)
def test_without_best_a_figures_name_says_which_way_is_better(names, chosen):
    verdict = judge_first(OWN, dict.fromkeys(names, 0.5))
    assert (verdict.promoted, verdict.metric, verdict.direction) == (True, *chosen)


@pytest.mark.parametrize(
    ("figures", "promoted"),
    [
        ({"rmse": 1.0, "rmse_last": 2.0}, True),
        ({"rmse": 2.0, "rmse_last": 2.0}, False),
        ({"rmse": math.nan, "rmse_last": 2.0}, False),
        ({"loss": 0.1}, False),
        ({}, False),
    ],
)
def test_a_built_in_tasks_first_version_must_beat_its_baseline(figures, promoted):
    assert judge_first(RunSettings(task="traffic"), figures).promoted == promoted
