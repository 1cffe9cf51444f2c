"""Slow, unequal and resetting links, and sites, on the virtual clock. Every commit is checked on the way."""

from itertools import pairwise

import pytest

from sdflmq_pso.placement import Shape
from sdflmq_pso.protocol.events import Quit
from sdflmq_pso.protocol.topics import COORDINATOR
from tests.simulation.fleet import Fleet

MEGABYTE = {"size": 250_000}


def link(megabits, round_trip=0.03, up=None):
    return {"down": megabits * 125_000, "up": (up or megabits) * 125_000, "latency": round_trip / 2}


def alike(count, *arguments, prefix="c"):
    return {f"{prefix}{index}": link(*arguments) for index in range(count)}


def fixed(**parents):
    return {"name": "fixed", "tree": parents}


def periods(fleet):
    return [later - earlier for earlier, later in pairwise(fleet.commits)]


def assert_all_counted(fleet):
    assert fleet.finished, fleet.failure
    assert {(tuple(r.contributors), r.attempts) for r in fleet.journal} == {(tuple(sorted(fleet.names)), 1)}


@pytest.mark.parametrize("slow", [link(0.064, 0.8), link(0.256), link(50, up=0.064)], ids=str)
def test_a_slow_client_counts_in_every_round_near_its_links_bound(slow):
    fleet = Fleet(
        alike(3, 100) | {"slow": slow}, ledger=MEGABYTE, placement=fixed(c0="", c1="c0", c2="c0", slow="c0")
    ).run()
    assert_all_counted(fleet)
    assert max(periods(fleet)) < 1.15 * (1e6 / slow["up"] + 1e6 / slow["down"])
    assert fleet.links["slow"].up.bytes < 3 * 1.15e6
    assert fleet.links["slow"].down.bytes < 4 * 1.15e6


def test_fast_clients_get_the_model_at_their_own_pace():
    fleet = Fleet(alike(3, 100) | {"slow": link(0.256)}, ledger=MEGABYTE).run()
    assert_all_counted(fleet)
    assert not any("slow" in record.parent.values() for record in fleet.journal)
    waits = [
        loaded - commit for loaded, commit in zip(fleet.party("c0").loaded_at[1:], fleet.commits, strict=True)
    ]
    assert max(waits) < 1


@pytest.mark.parametrize("unwilling", [(), ("c1", "c2")])
def test_transfers_go_on_over_links_that_keep_resetting(unwilling):
    fleet = Fleet(alike(3, 2), ledger={"size": 500_000}, unwilling=unwilling)
    for index, name in enumerate(fleet.names):
        fleet.clock.later(2 + index, fleet.every, 6, fleet.reset, name)
    assert_all_counted(fleet.run())
    assert max(periods(fleet)) < 40


def test_a_slow_downloader_costs_nobody_else_its_round():
    fleet = Fleet(alike(3, 100) | {"slow": link(0.064, up=100)}, ledger=MEGABYTE, round_timeout=30).run()
    assert [record.contributors for record in fleet.journal] == [["c0", "c1", "c2"]] * 3
    assert max(periods(fleet)) < 5


def test_a_slow_aggregator_loses_its_slot_and_nobody_is_left_out():
    tree = fixed(slow="", c0="slow", c1="slow", c2="slow")
    fleet = Fleet(
        alike(3, 100) | {"slow": link(0.5)}, ledger=MEGABYTE, round_timeout=30, placement=tree, rounds=1
    ).run()
    (record,) = fleet.journal
    assert (record.contributors, list(record.failed)) == (["c0", "c1", "c2", "slow"], ["slow"])


def test_the_slot_of_a_slow_aggregator_does_not_pass_to_another_as_slow():
    tree = fixed(slow0="", slow1="slow0", x0="slow0", x1="slow0", x2="slow0")
    links = alike(2, 0.5, prefix="slow") | alike(3, 100, prefix="x")
    (record,) = Fleet(links, ledger=MEGABYTE, round_timeout=40, placement=tree, rounds=1).run().journal
    assert (record.contributors, list(record.failed)) == (sorted(links), ["slow0"])


def test_a_slow_uploader_is_blamed_and_not_its_parent():
    tree = fixed(c0="", c1="c0", c2="c0", slow="c0")
    links = alike(3, 100) | {"slow": link(100, up=0.064)}
    (record,) = Fleet(links, ledger=MEGABYTE, round_timeout=30, placement=tree, rounds=1).run().journal
    assert (record.contributors, list(record.failed)) == (["c0", "c1", "c2"], ["slow"])


def test_a_half_open_link_of_the_coordinator_costs_no_client():
    fleet = Fleet(alike(4, 8), ledger=MEGABYTE, round_timeout=60, rounds=6)
    fleet.clock.later(12, lambda: setattr(fleet.party(COORDINATOR).link, "cut_until", 57))
    assert_all_counted(fleet.run())
    assert max(periods(fleet)) > 45


def test_training_that_holds_the_interpreter_is_not_a_death():
    class Holding(Fleet):
        def work_seconds(self, party, phase):
            if phase == "train" and party.name == "c0":
                party.frozen_until = self.clock.now + 35
            return 0.001

    assert_all_counted(Holding(alike(3, 100)).run())


def test_a_long_schema_travels_once():
    fleet = Fleet(alike(4, 2), ledger={"tensors": 1000}).run()
    assert_all_counted(fleet)
    schema, model = 1000 * 110, 34_000
    assert (
        sum(own.up.bytes for name, own in fleet.links.items() if name != COORDINATOR)
        < schema + 13 * 1.2 * model
    )
    assert fleet.links[COORDINATOR].up.bytes < 4 * 1.2 * model


def test_levels_overlap():
    chain = fixed(c0="", c1="c0", c2="c1", c3="c2", c4="c3")
    fleet = Fleet(alike(5, 8), ledger=MEGABYTE, placement=chain).run()
    assert max(record.delay for record in fleet.journal[1:]) < 1.4


@pytest.mark.parametrize(("depth", "trips"), [(1, 3), (2, 4), (3, 5)])
def test_round_trips_of_a_round(depth, trips):
    placement = {"name": "random", "shape": Shape(depth, 2)}
    fleet = Fleet(alike(15, 1000, 0.4), ledger={"size": 5000}, placement=placement).run()
    assert [round(period / 0.4) for period in periods(fleet)] == [trips] * 2


def sites(sizes, **options):
    at = {f"{site}{index}": site for site, size in sizes.items() for index in range(size)}
    links = {name: link(1000, 0.001) for name in at} | options.pop("others", {})
    return Fleet(links, at=at, sites=dict.fromkeys(sizes, link(10)), ledger=MEGABYTE, **options)


@pytest.mark.parametrize(("size", "models"), [(6, 1.15), (24, 1.3)])
def test_a_sites_link_carries_one_model_each_way(size, models):
    fleet = sites({"a": size, "b": 2}, others=alike(2, 100)).run()
    assert_all_counted(fleet)
    assert fleet.broker.sites["a"].up.bytes < 3 * models * 1e6 + 1e6 * (fleet.links["a0"].up.bytes > 4e6)
    assert fleet.broker.sites["a"].down.bytes < 4 * models * 1e6
    for record in fleet.journal:
        assert sorted(record.sites.get(name, "") for name, above in record.parent.items() if not above) == [
            "",
            "a",
            "b",
        ]
        assert record.site_bytes["a"] == {"up": 1_000_016, "down": 1_000_016}
    assert max(periods(fleet)) < 2


@pytest.mark.parametrize("codec", ["binary", "int8"])
def test_a_resend_is_served_within_the_site(codec):
    fleet = sites({"a": 4}, codec=codec, rounds=6)
    fleet.links["a3"].down.rate = 500_000
    fleet.clock.later(2, fleet.every, 1.3, fleet.reset, "a3")
    assert_all_counted(fleet.run())
    assert fleet.links["a3"].down.bytes > 1.1 * fleet.links["a2"].down.bytes / 3
    assert max(record.site_bytes["a"]["down"] for record in fleet.journal) < 1.1e6


def test_a_site_that_drops_for_minutes_comes_back_by_itself():
    class Working(Fleet):
        def work_seconds(self, party, phase):
            return 20 * (phase == "train")

    at = {f"{site}{index}": site for site in "abc" for index in range(2)}
    fleet = Working({name: {} for name in at}, at=at, sites=dict.fromkeys("abc", link(10)), rounds=14)
    fleet.clock.later(30, fleet.cut_site, "b", 180)
    counts = [len(record.contributors) for record in fleet.run().journal]
    assert (counts[0], min(counts), counts[-1]) == (6, 4, 6)


def test_a_fraction_that_loses_a_client_takes_only_one_more():
    fleet = Fleet(alike(40, 1000), fraction=0.05, rounds=6, placement={"name": "random"})
    work, killed = fleet.work_seconds, []

    def kill_the_first(party, phase):
        if phase == "train" and not killed:
            killed.append(party.kill())
        return work(party, phase)

    fleet.work_seconds = kill_the_first
    assert [len(record.contributors) for record in fleet.run().journal] == [2] * 6


def test_a_client_that_leaves_after_training_still_counts():
    fleet = Fleet(alike(3, 8), ledger=MEGABYTE, rounds=2, placement=fixed(c0="", c1="c0", c2="c1"))
    fleet.work_seconds = lambda party, phase: (
        (phase == "train" and party.name == "c1" and fleet.clock.later(0.002, party.hear, Quit(finish=True)))
        or 0.001
    )
    first, second = fleet.run().journal
    assert (first.contributors, first.attempts, second.contributors) == (["c0", "c1", "c2"], 1, ["c0", "c2"])
