"""The paper's strategies, and `fixed`."""

from collections import Counter

import numpy as np
import pytest

from sdflmq_pso.placement import Shape, create_strategy
from sdflmq_pso.placement.flag_swap import IdSwarm
from sdflmq_pso.placement.simulator import WORLDS, Scenario, simulate

NAMES = list("abcdefghij")


def holders(strategy, rounds):
    for _ in range(rounds):
        tree = strategy.ask(NAMES)
        strategy.tell(tree, 1.0, {})
        yield tree.aggregators


def test_round_robin_gives_each_client_each_slot_once():
    for slot in zip(*holders(create_strategy("round-robin", Shape(2, 2)), 10), strict=True):
        assert sorted(slot) == NAMES


def test_random_is_even():
    roots = Counter(slots[0] for slots in holders(create_strategy("random"), 1000))
    assert all(65 < roots[name] < 135 for name in NAMES)


@pytest.mark.parametrize("root", [{}, {"a": None}, {"a": ""}])
def test_fixed_copes_with_absent_and_unlisted_clients(root):
    strategy = create_strategy("fixed", tree=root | {"b": "a", "c": "a", "d": "b", "e": "b", "f": "c"})
    listed = {"a": None, "b": "a", "c": "a", "d": "b", "e": "b", "f": "c"}
    assert strategy.ask("abcdef").parent == listed
    assert strategy.ask("abcdefz").parent == listed | {"z": "c"}
    assert strategy.ask("acdef").parent == {"a": None, "c": "a", "d": "a", "e": "d", "f": "c"}
    assert strategy.ask("yz").parent == {"y": None, "z": "y"}


def test_ids_wrap_and_clashes_step_up():
    ids, velocity = IdSwarm([0] * 3, [9] * 3).land(np.array([9.0, 1, 0]), np.array([0.6, -1, -1.4]))
    assert (ids.tolist(), velocity.tolist()) == ([0, 1, 9], [1, -1, -1])


def test_flag_swap_settles_on_the_best_placement_that_it_saw():
    scenario = Scenario(WORLDS["levels"], 81, 300, noise=0, outliers=0)
    delays = [one.delay for one in simulate(create_strategy("flag-swap", Shape(3, 5)), scenario)]
    assert min(delays) < min(delays[:5])
    assert np.median(delays[-10:]) == min(delays)


def test_flag_swap_goes_on_learning_when_the_model_grows():
    def best_after(scale):
        strategy, seen = create_strategy("flag-swap", Shape(1, 1), seed=2), []
        for number in range(60):
            tree, size = strategy.ask(NAMES), scale if number >= 5 else 1
            seen.append(tree.root)
            strategy.tell(tree, size * (1.0 + (NAMES.index(tree.root) - 4) ** 2), {}, size=size)
        assert "e" not in seen[:5]
        return Counter(seen[-10:]).most_common(1)[0][0]

    assert best_after(100) == best_after(1) == "e"
