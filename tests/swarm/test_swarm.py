import json
import math

import numpy as np
import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.swarm import Swarm

LOW, HIGH = [1, 1, -50], [5, 200, 50]


def bowl(position):
    return float((((position - [2, 150, -20]) / np.subtract(HIGH, LOW)) ** 2).sum())


def fly(swarm, turns, cost=bowl):
    visited = []
    for _ in range(turns):
        visited.append(swarm.ask())
        swarm.tell(cost(visited[-1]))
    return np.array(visited)


def test_it_finds_the_bottom_of_a_bowl():
    swarm = Swarm(LOW, HIGH)
    fly(swarm, 600)
    assert swarm.best_position == pytest.approx([2, 150, -20], rel=0.01)
    assert swarm.best_cost == bowl(swarm.best_position)


def test_each_dimension_keeps_its_own_bounds_and_speed_limit():
    limits = np.array([0.4, 20, 1])
    visited = fly(Swarm(LOW, HIGH, 5, max_velocity=limits, moving_start=True), 200, lambda x: -x.sum())
    assert ((visited >= LOW) & (visited <= HIGH)).all()
    assert np.abs(visited[5:] - visited[:-5]).max(axis=0) == pytest.approx(limits)


@pytest.mark.parametrize("bad", [math.inf, -math.inf, math.nan])
def test_a_first_generation_of_infinities_still_gives_valid_candidates(bad):
    swarm = Swarm(LOW, HIGH, 5)
    first = fly(swarm, 5, lambda _: bad)
    assert swarm.best_cost == math.inf
    json.dumps(swarm.state(), allow_nan=False)
    later = fly(swarm, 300)
    assert ((later >= LOW) & (later <= HIGH)).all()
    assert (later[0] != first[0]).all()
    assert swarm.best_cost < 1e-3


@pytest.mark.parametrize("stop", [0, 3, 10, 13])
def test_a_restored_swarm_carries_on_as_if_never_stopped(stop):
    first, second = Swarm(LOW, HIGH, 5, seed=7), Swarm(LOW, HIGH, 5, seed=8)
    fly(first, stop)
    second.restore(json.loads(json.dumps(first.state())))
    assert (fly(second, 20) == fly(Swarm(LOW, HIGH, 5, seed=7), stop + 20)[stop:]).all()


def test_the_state_of_another_swarm_is_refused():
    with pytest.raises(InputError, match="particles"):
        Swarm(LOW, HIGH, 5).restore(Swarm(LOW, HIGH, 6).state())
