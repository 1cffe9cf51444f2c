"""What `pso` makes of links, where clients pipeline."""

import numpy as np
import pytest

from sdflmq_pso.placement import create_strategy
from sdflmq_pso.placement.simulator import Scenario, simulate
from sdflmq_pso.placement.simulator.pipelined import Links
from sdflmq_pso.placement.simulator.worlds import Timings


class OneProcessor(Links):
    """All transfers share a processor, so a round takes as long as their work and each aggregator's."""

    def play(self, tree, fleet, noise):
        seen = super().play(tree, fleet, noise)
        delay = max(seen.delay, 0.02 * len(fleet) + 0.01 * len(tree.aggregators))
        stretched = (
            {name: end * delay / seen.delay for name, end in times.items()}
            for times in (seen.notices, seen.arrivals)
        )
        return Timings(delay, *stretched)

    def downloads(self, fleet):
        return dict.fromkeys(fleet, 0.12)


class BlindDownloads(Links):
    """Processors limit the transfers, but not the downloads."""

    def downloads(self, fleet):
        return dict.fromkeys(fleet, 0.05)


def play(links, *, world=Links(), clients=10, rounds=14, roots=1, seed=0, **more):  # noqa: B008
    scenario = Scenario(world, clients, rounds, links=links, **{"noise": 0.02, "outliers": 0} | more)
    played = list(simulate(create_strategy("pso", None, rounds, seed, roots=roots), scenario, seed))
    return played, scenario.fleet(seed)


def over_the_bound(played):
    return np.array([one.delay / one.yardstick for one in played])


@pytest.mark.parametrize(
    ("links", "settings", "settled", "most"),
    [
        ("8", {"roots": "auto"}, 1, 1.1),
        ("8", {"roots": 3}, 2, 1.3),
        ("8", {}, 2, 1.7),
        ("7x4,3x40", {}, 2, 1.07),
        ("1/10", {}, 6, 1.15),
        ("40", {"roots": "auto", "world": Links(coordinator_link=10)}, 6, 1.5),
        ("7x4,2x12,1x24", {"world": BlindDownloads()}, 8, 1.4),
        (None, {"sites": 3, "clients": 18}, 1, 1.05),
        ("100", {"sites": 2, "clients": 48}, 5, 1.1),
    ],
)
def test_rounds_settle_near_the_links_bound(links, settings, settled, most):
    played, _ = play(links, **settings)
    assert over_the_bound(played)[settled - 1 :].mean() < most


def test_equal_links_get_a_star_where_that_is_allowed():
    assert not any(one.tree.aggregators for one in play("8", roots="auto")[0])


@pytest.mark.parametrize("seed", range(4))
def test_a_slow_link_never_aggregates(seed):
    played, fleet = play("1x0.256,3x100", clients=4, rounds=30, seed=seed, noise=0.075)
    assert all(fleet[name].down == 100 for one in played for name in one.tree.aggregators)


def test_a_shared_processor_gets_one_aggregator():
    played, _ = play("500", world=OneProcessor(round_trip=0.001))
    assert [len(one.tree.aggregators) for one in played[6:]] == [1] * 8


def test_a_link_that_slows_down_loses_its_children():
    played, _ = play("8x4,2x40", rounds=20, slowdown=True)
    assert over_the_bound(played)[13:].max() < 1.2


@pytest.mark.parametrize("downloads", [{"b": 1, "c": 1}, {"a": 0, "b": 1, "c": 1}, {"a": 30, "b": 1, "c": 1}])
def test_a_download_that_is_unknown_or_slow_earns_no_slot(downloads):
    assert create_strategy("pso").ask("abc", downloads=downloads).root != "a"


def test_a_client_that_timed_out_must_finish_in_time_before_it_gets_a_slot():
    strategy, downloads, roots = create_strategy("pso"), {"a": 1, "b": 2, "c": 2}, []
    tree = strategy.ask("abc", downloads=downloads)
    strategy.tell(tree.without("a"), 60.0, late=["a"])
    for _ in range(4):
        roots.append((tree := strategy.ask("abc", downloads=downloads)).root)
        strategy.tell(tree, np.inf)
    assert roots == ["b", "b", "b", "a"]


def test_a_slow_first_round_does_not_cost_the_star():
    world, strategy = Links(), create_strategy("pso", roots="auto")
    fleet = Scenario(world, links="8").fleet(0)
    for scale in (2.5, *[1] * 7):
        tree = strategy.ask(fleet, downloads=world.downloads(fleet))
        seen = world.play(tree, fleet, [scale] * 10)
        strategy.tell(
            tree, seen.delay, seen.notices, arrivals=seen.arrivals, downloads=world.downloads(fleet)
        )
    assert not tree.aggregators
