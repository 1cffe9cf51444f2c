import json
from itertools import permutations

import pytest
import typer
from typer.testing import CliRunner

from benchmarks.placement.figure3 import exact_optimum
from sdflmq_pso.cli.simulate import simulate as command
from sdflmq_pso.errors import InputError
from sdflmq_pso.placement import Tree, create_strategy
from sdflmq_pso.placement.simulator import WORLDS, Scenario, simulate
from sdflmq_pso.placement.simulator.pipelined import Links
from sdflmq_pso.placement.simulator.worlds import Device

TREE = Tree({"r": None, "a": "r", "b": "r", "x": "a", "y": "a", "z": "b"})
FLEET = {name: Device(speed) for name, speed in zip("rabxyz", (15, 5, 10, 10, 5, 1), strict=True)}


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


@pytest.mark.parametrize(
    ("world", "delay", "notice_of_b"),
    [
        ("levels", 15 / 15 + 15 / 5, 10 / 10),
        ("path", 15 / 5 + 15 / 15, 10 / 10),
        ("edge", 30 + 1 + 10 / 10 + 1 + 15 / 15 + 1, 30 + 1 + 10 / 10),
        ("stream", 15 + 4 + (9 / 10 + 7 / 15 + 4 / 10 + 4 / 15) / 64, 15 + 4 + 9 / 10 / 64),
    ],
)
def test_worlds_against_sums_by_hand(world, delay, notice_of_b):
    found, notices, _ = WORLDS[world].play(TREE, FLEET, [1.0] * 6)
    assert (found, notices.get("b")) == pytest.approx((delay, notice_of_b))


@pytest.mark.parametrize(
    ("tree", "site", "delay"),
    [
        (Tree.star("abc"), None, 1),
        (Tree.balanced("abc", 1), None, 1 + 4 / 64),
        (Tree.balanced("abc", 2), None, 2 + 2 / 64),
        (Tree.star("abc"), "x", 3 * 0.8 + 1 / 64),
    ],
)
def test_links_against_sums_by_hand(tree, site, delay):
    fleet = {name: Device(1, up=8, down=8, site=site) for name in "abc"}
    assert Links(round_trip=0).play(tree, fleet, [1.0] * 3)[0] == pytest.approx(delay)


def test_links_are_dealt_out_by_their_shares():
    fleet = Scenario(WORLDS["links"], 20, links="7x4, 3 X 10/40").fleet(0)
    assert sorted((device.up, device.down) for device in fleet.values()) == [(4, 4)] * 14 + [(10, 40)] * 6


@pytest.mark.parametrize(
    ("arguments", "roots"), [(("--sites", "3"), 3), (("--links", "8", "--roots", "Auto"), 10)]
)
def test_the_command_takes_sites_links_and_roots(arguments, roots):
    last = invoke("--rounds", "2", "--placement", "pso", "--json", *arguments).splitlines()[-1]
    assert list(json.loads(last)["parent"].values()).count(None) == roots


def test_an_aggregator_past_its_memory_is_slower():
    assert (Device(5, memory=15).work(2), Device(5, memory=14).work(2)) == (3, 12)


@pytest.mark.parametrize("seed", range(5))
def test_the_exact_optimum_agrees_with_brute_force(seed):
    fleet = Scenario(clients=9).fleet(seed)
    trees = (Tree.layered([*top, *(fleet.keys() - top)], (1, 2)) for top in permutations(fleet, 3))
    best = min(WORLDS["levels"].play(tree, fleet, [])[0] for tree in trees)
    assert exact_optimum(fleet, (1, 2)) == pytest.approx(best)


def test_slowdown_and_churn_happen():
    quiet = {"noise": 0, "outliers": 0}
    slowed = list(simulate(create_strategy("random"), Scenario(rounds=4, slowdown=True, **quiet)))
    assert [one.yardstick for one in slowed] == pytest.approx([5 + 25 / 1.5] * 2 + [10 + 40] * 2)
    *_, last = simulate(create_strategy("random"), Scenario(churn=0.5))
    assert last.tree.parent.keys() - Scenario().fleet(0).keys()
    assert Scenario().fleet(0).keys() - last.tree.parent.keys()


def test_the_command_prints_a_table_that_agrees_with_its_json():
    arguments = ("--rounds", "8", "--placement", "pso", "--placement", "random", "--world", "Edge")
    table = [line.split() for line in invoke(*arguments).splitlines()[1:]]
    rows = [json.loads(line) for line in invoke(*arguments, "--json").splitlines()]
    assert [line[0] for line in table] == ["pso", "random"]
    for name, total, *_ in table:
        assert float(total) == round(sum(row["delay"] for row in rows if row["placement"] == name), 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--world", "moon"), "choose from levels, path"),
        (("--clients", "0"), "clients must be"),
        (("--clients", "1000000"), "clients must be"),
        (("--depth", "0"), "depth must be"),
        (("--noise", "nan"), "noise must be"),
        (("--speeds", "fast"), "unknown speeds"),
        (("--links", "fast"), "links must be"),
        (("--links", "3x0"), "links must be"),
        (("--links", "8", "--world", "edge"), "needs the world 'links'"),
        (("--sites", "11"), "sites must be"),
        (("--model-mb", "nan"), "model_mb must be"),
        (("--roots", "0"), "roots must be"),
        (("--placement", "best"), "unknown placement"),
    ],
)
def test_the_command_names_bad_input(arguments, cause):
    with pytest.raises(InputError, match=cause):
        invoke(*arguments)
