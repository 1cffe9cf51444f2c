"""The factors and weights that the updates of slow clients get."""

import pytest

from sdflmq_pso.aggregation.straggler_rules import MAX_STEP_SCALE, stand_in_weight, step_scales


@pytest.mark.parametrize("steps", [{}, {"a": 7}, {"a": 7, "b": 7}, {"a": 0}, {"a": 0, "b": 7}])
def test_equal_steps_and_no_steps_leave_the_plain_mean(steps):
    assert step_scales(steps) == dict.fromkeys(steps, 1)


def test_clients_that_move_alike_in_each_step_pull_equally():
    steps = {"a": 30, "b": 20, "c": 10}
    assert [steps[name] * scale for name, scale in step_scales(steps).items()] == pytest.approx([20] * 3)


def test_a_few_steps_are_stretched_only_so_far():
    assert step_scales({"fast": 1999, "slow": 1}) == {"fast": 1000 / 1999, "slow": MAX_STEP_SCALE}


def test_a_stand_in_fades_neither_with_age_nor_with_use():
    assert {stand_in_weight(600, behind, uses) for behind, uses in [(1, 0), (20, 0), (39, 19)]} == {600}
