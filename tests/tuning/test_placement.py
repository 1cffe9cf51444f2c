"""Trials of very different cost, played in the simulator and told to the strategy as a search tells them."""

import numpy as np
import pytest

from sdflmq_pso.placement import create_strategy
from sdflmq_pso.placement.simulator import WORLDS, Scenario


@pytest.mark.parametrize("seed", range(4))
def test_a_larger_model_is_not_taken_for_slower_clients(seed):
    scenario, rng = Scenario(world=WORLDS["path"]), np.random.default_rng(seed)
    fleet, strategy = scenario.fleet(seed), create_strategy("pso", scenario.yardstick_shape, 60, seed)
    fast, held = {name for name, machine in fleet.items() if machine.speed > 1}, []
    # A model's size and its cost go together only loosely: more epochs change the cost alone.
    trials = [(1, 1), (1, 1), (50, 30), (50, 200), (2, 0.5), (400, 100)]
    for job, (size, cost) in enumerate(trials, 1):
        for _ in range(10):
            tree = strategy.ask(fleet)
            delay, notices, *_ = scenario.world.play(tree, fleet, rng.lognormal(0, 0.075, len(fleet)))
            notices = {name: cost * end for name, end in notices.items()}
            strategy.tell(tree, cost * delay, notices, size=1000 * size, job=job)
            held.append(set(tree.aggregators) == fast)
    assert sum(held[20:]) >= 36
