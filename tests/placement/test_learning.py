"""What `pso` and `pso-total` find out. benchmarks/placement has the full measurements."""

import numpy as np
import pytest

from sdflmq_pso.placement import Shape, Tree, create_strategy
from sdflmq_pso.placement.pso.search import Search
from sdflmq_pso.placement.simulator import WORLDS, Scenario, simulate
from sdflmq_pso.placement.simulator.pipelined import Links, Stream
from sdflmq_pso.placement.simulator.worlds import Device, Timings, World

THREE = Shape(2, 2)
learners = pytest.mark.parametrize(
    ("name", "world", "rounds"), [("pso", "stream", 10), ("pso-total", "levels", 50)]
)


class Bench:
    """The Docker fleet: `h` is fast, `c` and `e` are middling."""

    def __init__(self, name, world, shape=THREE, rounds=50):
        self.fleet = {client: Device({"h": 6, "c": 2.5, "e": 2.5}.get(client, 1)) for client in "abcdefghij"}
        self.strategy = create_strategy(name, shape, rounds)
        self.world, self.rng, self.delays = WORLDS.get(world, world), np.random.default_rng(0), []

    def run(self, rounds, scale=1.0, **more):
        for _ in range(rounds):
            downloads = {name: scale * took for name, took in self.world.downloads(self.fleet).items()}
            tree = self.tree = self.strategy.ask(self.fleet, downloads=downloads)
            delay, *times = self.world.play(tree, self.fleet, self.rng.lognormal(0, 0.05, len(self.fleet)))
            notices, arrivals = ({name: scale * end for name, end in ends.items()} for ends in times)
            self.strategy.tell(tree, delay * scale, notices, arrivals=arrivals, downloads=downloads, **more)
            self.delays.append(delay)
        return set(tree.aggregators)


@pytest.mark.parametrize(
    ("name", "world", "clients", "rounds", "most"),
    [
        ("pso", "path", 10, 50, 1.1),
        ("pso", "path", 81, 200, 1.05),
        ("pso", "levels", 10, 50, 1.75),
        ("pso-total", "levels", 10, 50, 1.75),
        ("pso-total", "levels", 81, 500, 1.33),
    ],
)
def test_regret(name, world, clients, rounds, most):
    scenario = Scenario(WORLDS[world], clients, rounds)
    played = list(simulate(create_strategy(name, scenario.yardstick_shape, rounds), scenario))
    assert sum(one.delay for one in played) / sum(one.yardstick for one in played) < most


class Withholding(World):
    """`path`, of which the strategy hears only the `kept` timings."""

    def __init__(self, *kept):
        self.withheld = {label: {} for label in ("notices", "arrivals") if label not in kept}

    def play(self, tree, fleet, noise):
        return WORLDS["path"].play(tree, fleet, noise)._replace(**self.withheld)


@pytest.mark.parametrize("kept", [("notices", "arrivals"), ("notices",)])
def test_pso_finds_the_fast_clients_with_or_without_arrivals(kept):
    bench = Bench("pso", Withholding(*kept))
    assert bench.run(10) == set("hce")
    assert bench.strategy.beliefs()["h"]["receive"] == pytest.approx(5 / 6, rel=0.15)


def test_pso_gains_on_random_from_the_delay_alone():
    def total(name):
        runs = (simulate(create_strategy(name, THREE), Scenario(Withholding()), seed) for seed in range(4))
        return sum(one.delay for run in runs for one in run)

    assert total("pso") < 0.9 * total("random")


def test_a_lucky_round_does_not_flatter_the_clients_without_a_slot():
    scenario = Scenario(clients=81, noise=0, outliers=0)
    fleet, strategy, idle = scenario.fleet(0), create_strategy("pso", scenario.yardstick_shape), []
    for luck in [1] * 8 + [0.7]:
        tree = strategy.ask(fleet)
        delay, notices, _ = scenario.world.play(tree, fleet, [luck] * 81)
        strategy.tell(tree, delay, notices)
        idle.append(strategy.beliefs()[min(fleet, key=lambda name: fleet[name].speed)]["receive"])
    assert idle[-1] > 0.9 * idle[-2]


def test_a_first_round_without_arrivals_does_not_rule_out_pipelining():
    world, strategy = WORLDS["links"], create_strategy("pso")
    fleet = Scenario(world, links="8").fleet(0)
    for number in range(5):
        tree = strategy.ask(fleet, downloads=(downloads := world.downloads(fleet)))
        delay, notices, arrivals = world.play(tree, fleet, [1.0] * 10)
        strategy.tell(tree, delay, notices, arrivals=arrivals if number else {}, downloads=downloads)
    assert len(tree.aggregators) == 9


def test_an_aggregator_that_is_last_to_train_is_not_blamed_for_receiving():
    world, strategy = Links(training=1.0), create_strategy("pso", THREE)
    fleet = {name: Device(1, up=100, down=100) for name in "abcdefghij"}
    for number in range(4):
        tree = strategy.ask(fleet, downloads=world.downloads(fleet))
        if not number:
            fleet[slow := tree.root].data = 3
        delay, notices, arrivals = world.play(tree, fleet, [1.0] * 10)
        strategy.tell(tree, delay, notices, arrivals=arrivals)
    assert strategy.beliefs()[slow]["train"] == pytest.approx(3, rel=0.1)
    assert strategy.beliefs()[slow]["receive"] < 0.2


def test_brief_rounds_get_a_smaller_search_and_the_same_aggregators(monkeypatch):
    tries, build = [], Search.build
    monkeypatch.setattr(Search, "build", lambda *given: tries.append(1) or build(*given))
    assert Bench("pso", "stream").run(20) == {"h", "c", "e"}
    whole = len(tries)
    tries.clear()
    assert Bench("pso", "stream").run(20, scale=0.001) == {"h", "c", "e"}
    assert len(tries) < whole / 2


def test_pso_settles_on_the_fast_clients_and_learns_their_costs():
    bench = Bench("pso", "stream")
    assert bench.run(10) == set("hce")
    beliefs = bench.strategy.beliefs()
    for name in "hca":
        speed = bench.fleet[name].speed
        costs = {"train": 15 / speed, "receive": 5 / speed, "send": 4 / speed}
        if name in "hc":
            del costs["train"]  # These have never been a trainer.
        assert beliefs[name] == pytest.approx(costs, rel=0.35)


def test_with_a_free_shape_pso_finds_the_star():
    bench = Bench("pso", "stream", shape=None)
    assert "h" in bench.run(10)
    star = bench.world.play(Tree.balanced("habcdefgij", 9), bench.fleet, [1] * 10)[0]
    assert np.mean(bench.delays[5:]) < 1.08 * star


class Containers(Stream):
    """As measured on the Docker fleet: the coordinator's pace hides how fast the quick clients download."""

    def downloads(self, fleet):
        return {name: max(0.43, self.receive / device.speed) for name, device in fleet.items()}


@pytest.mark.parametrize("seed", range(5))
def test_a_client_that_held_up_its_own_download_is_not_tried_in_a_slot(seed):
    bench = Bench("pso", Containers(train=0.24, receive=0.72, send=0.9))
    bench.rng = np.random.default_rng(seed)
    assert [bench.run(1) for _ in range(12)] == [set("hce")] * 12


def test_pso_is_not_misled_when_slow_trainers_aggregate_fast():
    class MoreDataOnFastMachines(World):
        def play(self, tree, fleet, noise):
            ends = {}
            for name, factor in zip(reversed(tree.order), noise, strict=True):
                end = fleet[name].speed * factor
                for ready in sorted(ends[kid] for kid in tree.children[name]):
                    end = max(end, ready) + 10 * factor / fleet[name].speed
                ends[name] = end
            return Timings(ends[tree.root], ends, {})

    assert Bench("pso", MoreDataOnFastMachines()).run(12) == set("hce")


@learners
def test_an_outlier_changes_nothing(name, world, rounds):
    bench = Bench(name, world)
    before = bench.run(rounds)
    bench.run(1, scale=3)
    assert bench.run(1) == before


@learners
def test_a_slowed_aggregator_loses_its_slot(name, world, rounds):
    bench = Bench(name, world)
    assert "h" in bench.run(rounds)
    bench.fleet["h"].speed = 0.3
    bench.run(rounds // 4 + 1)
    assert all("h" not in bench.run(1) for _ in range(4))


@learners
def test_a_client_that_comes_back_is_remembered(name, world, rounds):
    bench = Bench(name, world)
    bench.run(rounds)
    fast = bench.fleet.pop("h")
    bench.run(3)
    bench.fleet["h"] = fast
    assert "h" in bench.run(1)


def test_pso_gives_a_fast_newcomer_a_slot():
    bench = Bench("pso", "stream")
    bench.run(10)
    bench.fleet["new"] = Device(12)
    assert "new" in bench.run(3)


@learners
def test_another_workload_is_not_mistaken_for_slower_clients(name, world, rounds):
    bench = Bench(name, world)
    before = bench.run(rounds)
    for job, (size, scale) in enumerate([(20, 20), (20, 60), (0.5, 0.3)], 1):
        assert [bench.run(1, scale, size=size, job=job) for _ in range(3)] == [before] * 3


def test_pso_total_forgets_a_client_that_has_left():
    strategy = create_strategy("pso-total")
    for number in range(200):
        # The large fleet of the first round makes it drop its covariances, which have to come back.
        names = [f"c{i}" for i in range(number, number + (6 if number else 130))]
        strategy.tell(strategy.ask(names), 1.0)
        strategy.restore(strategy.state())
    assert set(names) < strategy.beliefs().keys() <= {f"c{i}" for i in range(150, 205)}
