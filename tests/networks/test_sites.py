"""Sites, each with a real bridged broker: what crosses their links, and what their faults cost the others."""

import itertools
import time

import pytest

from tests.faults.rig import BRIEF
from tests.networks.site import Site
from tests.runs.commands import listening

# Large enough that heartbeats are a small share of a link's bytes, however long a round takes.
LARGE = 200_000
MODELS_EACH_WAY = 1.25


def roots(record):
    return [name for name, above in record["parent"].items() if above is None]


def check_subtrees(rig, sites):
    """In every round, each site has one root, and its clients send only to each other."""
    for record, site in itertools.product(rig.rounds, sites):
        above = [parent for name, parent in record["parent"].items() if name in site.names]
        assert above.count(None) == bool(above)
        assert set(above) <= {None, *site.names}


def models_crossing(rig, names, sites, rounds=2):
    """Run, and give the most models that a link carried either way in a round."""
    rig.size, counts = LARGE, []
    for name, round in itertools.product(names, (2, 2 + rounds)):
        rig.hold(name, round)
    rig.start(names, codec="binary", rounds=2 + rounds)
    for round in (2, 2 + rounds):
        rig.reach(round, names)
        counts.append([count for site in sites for count in site.link.bytes.values()])
        for name in names:
            rig.release(name, round)
    rig.finish(names)
    assert rig.contributors == [names] * (2 + rounds)
    return max(after - before for before, after in zip(*counts, strict=True)) / (4 * LARGE * rounds)


def test_one_model_crosses_each_way_and_local_traffic_stays_local(rig):
    sites = a, b = [Site(rig, name, 3, mbit=20, rtt=0.03) for name in "ab"]
    with listening(rig.broker.url, "default") as (_, at_hub), listening(a.url, "default") as (_, at_a):
        assert 1 <= models_crossing(rig, a.names + b.names, sites) <= MODELS_EACH_WAY
    check_subtrees(rig, sites)
    assert any("/local/a/" in topic for topic, _ in at_a)
    assert [topic for topic, _ in at_hub if "/local/" in topic] == []
    assert [topic for topic, _ in at_a if "/b/" in topic] == []
    record = rig.rounds[2]
    assert record["sites"] == {name: name[0] for name in a.names + b.names}
    for site, way in itertools.product("ab", ("up", "down")):
        assert 1 <= record["site_bytes"][site][way] / (4 * LARGE) <= MODELS_EACH_WAY


@pytest.mark.long
def test_a_chunk_that_is_lost_within_a_site_is_sent_again_from_within_it(rig):
    site, delivered = Site(rig, "a", 3), []

    def lose_every_other(packet):
        if b'"kind":"chunk"' not in packet:
            return 1
        delivered.append(len(delivered) % 2)
        return delivered[-1]

    rig.link("a2", packets=True).copies = lose_every_other
    assert models_crossing(rig, site.names, [site]) <= MODELS_EACH_WAY
    assert delivered.count(0) >= 10


def test_sites_of_unequal_size_and_clients_in_none_all_take_part(rig):
    sites = [Site(rig, "a", 4), Site(rig, "b", 1)]
    names = [*sites[0].names, "b1", "free1", "free2"]
    rig.start(names, rounds=4)
    rig.finish(names)
    assert rig.contributors == [names] * 4
    check_subtrees(rig, sites)
    for record in rig.rounds:
        assert {record["parent"][name] for name in ("free1", "free2")} <= {None, "free1", "free2"}
        assert record["sites"].keys() == set(names[:5])


def test_clients_may_name_their_site_themselves(rig):
    names = ["a1", "a2", "b1", "b2"]
    rig.start_broker()
    for name in names:
        rig.start_client(name, site=name[0])
    rig.start(names)
    rig.finish(names)
    assert rig.contributors == [names] * 3
    assert all(sorted(root[0] for root in roots(record)) == ["a", "b"] for record in rig.rounds)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["link reset", "link silent", "broker killed"])
def test_a_site_that_drops_out_is_left_out_and_comes_back_by_itself(rig, fault):
    sites = a, b = Site(rig, "a", 2), Site(rig, "b", 3)
    names, rounds, rig.size = a.names + b.names, 14, 1000
    strike, mend = {
        "link reset": (a.link.sever, a.link.mend),
        "link silent": (a.link.stall, a.link.mend),
        "broker killed": (a.kill, a.start),
    }[fault]
    rig.hold("a1", 2)
    for round in range(4, rounds + 1):
        rig.hold("b1", round)
    rig.start(names, rounds=rounds, round_timeout=BRIEF)
    rig.reach(2, names)
    strike()
    rig.release("a1", 2)
    rig.reach(4, b.names)
    mend()
    for round in range(4, rounds + 1):
        # The bridge may take some seconds to dial again, and the run must not end before that.
        time.sleep(0 if names in rig.contributors[3:] else 3)
        rig.release("b1", round)
    rig.finish(names)
    assert rig.contributors[:3] == [names, b.names, b.names]
    assert rig.contributors[-1] == names
    assert all(set(b.names) <= set(record["contributors"]) for record in rig.rounds)
    assert not any(set(b.names) & set(record["failed"]) for record in rig.rounds)
    check_subtrees(rig, sites)


@pytest.mark.parametrize("moment", ["training", "sending"])
def test_a_site_whose_root_dies_goes_on_under_another(rig, moment):
    sites = a, b = Site(rig, "a", 3), Site(rig, "b", 2)
    names = a.names + b.names
    tree = {"a2": "a1", "a3": "a1", "b2": "b1"}
    rig.hold("a1", 2)
    rig.start(names, linked=["a1"], placement="fixed", tree=tree, roots=2)
    rig.reach(2, names)
    if moment == "sending":
        rig.send_half("a1", 2)
    rig.kill("a1")
    rig.finish(names[1:])
    assert sorted(roots(rig.rounds[0])) == ["a1", "b1"]
    assert rig.contributors == [names, names[1:], names[1:]]
    assert rig.trained_once(names, 2)
    check_subtrees(rig, sites)
