import pytest

from sdflmq_pso.metrics import Confusion, figures
from sdflmq_pso.tasks.baseline import baselines, losses, untested


def classified(matrix, **more):
    return figures({"confusion": Confusion(matrix)}) | more


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ({"rmse": 8151, "rmse_last": 53.6}, "worse than repeating the last value: rmse 8151 against 53.6"),
        ({"rmse": 2.0, "rmse_mean": 2.0}, "no better than always answering the mean: rmse 2 against 2"),
        ({"mae": 3, "baseline_mae": 2}, "worse than its baseline: mae 3 against 2"),
        ({"auc": 0.4, "baseline_auc": 0.5}, "worse than its baseline: auc 0.4 against 0.5"),
        (
            classified([[97, 0], [3, 0]]),
            "no better than always answering the commonest class: macro_f1 0.4924 against 0.4924",
        ),
        (
            classified([[9, 1], [0, 0]], accuracy_none=1.0),
            "worse than always answering none: accuracy 0.9 against 1",
        ),
    ],
)
def test_a_loss_is_put_in_words(scores, said):
    assert losses(scores) == [f"the model does {said}"]


@pytest.mark.parametrize(
    "scores",
    [
        {"rmse": 1, "rmse_last": 2},
        {"rmse": 0, "rmse_last": 0},
        {"rmse": None, "rmse_last": 2},
        {"loss": 1},
        classified([[93, 4], [0, 3]], accuracy_none=0.97),
        classified([[10, 0], [0, 0]], accuracy_none=1.0),
    ],
)
def test_a_win_or_a_figure_without_a_baseline_is_no_loss(scores):
    assert losses(scores) == []


def test_classes_that_the_test_rows_lack_are_named():
    scores = classified([[0, 0, 0], [0, 0, 0], [0, 0, 9]])
    assert "2 of the 3 classes (busy, fault)" in untested(scores, ["busy", "fault", "idle"])
    assert "(0, 1)" in untested(scores, 3)
    assert untested(classified([[1, 0], [1, 0]])) is None


def test_each_baseline_is_paired_with_its_metric():
    scores = {"rmse": 1, "rmse_last": 2, "mae": 1, "baseline_mae": 2, "baseline_auc": 0.5}
    assert baselines(scores) == {"rmse": "rmse_last", "mae": "baseline_mae"}
