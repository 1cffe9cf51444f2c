"""Runs finish on links that are slow, that reset, or that are half open, and nobody else is blamed."""

import time

import pytest

from tests.faults.processes import until
from tests.faults.rig import BRIEF, FIXED, NAMES, without

THREE = ["left", "right", "root"]
STAR = {"placement": "fixed", "tree": {"left": "root", "right": "root"}, "codec": "binary"}


def blamed(rig):
    return {name for record in rig.rounds for name in record["failed"]}


@pytest.mark.long
@pytest.mark.parametrize("mbit", [0.064, (0.064, 8)], ids=["both ways", "up"])
def test_a_client_at_64_kbit_and_800_ms_takes_part_with_default_settings(rig, mbit):
    # A transfer takes 22 s, which is longer than a client may be silent.
    rig.size = 44_000
    rig.start_broker()
    rig.link("right", mbit=mbit, rtt=0.8)
    rig.start(THREE, **STAR, rounds=1)
    rig.see("right", "began", 1)
    rig.finish(THREE)
    assert rig.contributors == [THREE]
    assert rig.rounds[0]["attempts"] == 1
    assert rig.links["right"].bytes["up"] < 1.5 * 4 * rig.size


@pytest.mark.long
def test_links_that_reset_in_every_transfer_still_commit(rig):
    # A transfer takes 4 s, and the aggregator's two take 8.
    rig.size = 250_000
    rig.start_broker()
    links = [rig.link(name, mbit=2, rtt=0.03) for name in THREE]
    rig.start(THREE, **STAR, rounds=2, quorum=3)
    rig.reach(1, THREE)

    def reset_unless_done():
        for link in links:
            link.reset()
        time.sleep(3)
        return len(rig.rounds) == 2 or rig.coordinator.status is not None

    until(reset_unless_done, "both rounds are committed")
    rig.finish(THREE)
    assert rig.contributors == [THREE] * 2
    assert rig.trained_once(THREE, 2)


@pytest.mark.parametrize("moment", ["training", "sending"])
def test_the_only_aggregator_may_reconnect(rig, moment):
    rig.start_broker()
    for name in ("left", "right"):
        rig.start_client(name, aggregates=False)
    rig.hold("root", 2)
    rig.start(THREE, linked=["root"])
    rig.reach(2, THREE)
    if moment == "sending":
        rig.send_half("root", 2)
    rig.links["root"].sever()
    rig.links["root"].mend()
    if moment == "training":
        rig.release("root", 2)
    rig.finish(THREE)
    assert rig.contributors == [THREE] * 3
    assert [record["attempts"] for record in rig.rounds] == [1, 1, 1]


def test_fast_clients_get_the_global_model_at_their_own_pace(rig):
    # It is more chunks than are ever in flight, so a shared window would hold the others back.
    rig.size = 1_000_000
    rig.hold("root", 1)
    rig.start(THREE, **STAR, linked=["right"], rounds=1)
    rig.reach(1, THREE)
    before = rig.count("left", "evaluating")
    rig.links["right"].stall_after(rig.size // 4, "down")
    rig.release("root", 1)
    rig.until(lambda: rig.count("left", "evaluating") > before, "a fast client has the model")
    assert "lost right" not in rig.coordinator.log
    rig.links["right"].mend()
    rig.finish(THREE)


@pytest.mark.long
def test_a_downloader_too_slow_for_any_round_gets_nobody_else_barred(rig):
    rig.size = 600_000
    rig.start_broker()
    rig.link("right", mbit=(8, 0.25))
    rig.start(**FIXED, codec="binary", rounds=2, round_timeout=BRIEF)
    rig.until(lambda: rig.rounds, "a round is committed")
    rig.finish(without("right"))
    assert rig.contributors == [without("right")] * 2
    assert blamed(rig) <= {"right"}
    assert rig.rounds[1]["parent"]["left"] == "middle"


@pytest.mark.long
def test_an_aggregator_too_slow_for_its_children_gets_none_of_them_barred(rig):
    # One model comes down in 14 s, so two children's miss the timeout.
    rig.size = 110_000
    rig.start_broker()
    rig.link("middle", mbit=(8, 0.25))
    rig.start(**FIXED, codec="binary", rounds=2, round_timeout=BRIEF)
    rig.until(lambda: rig.rounds, "a round is committed")
    rig.finish(without("middle"))
    assert all(set(without("middle")) <= set(names) for names in rig.contributors)
    assert blamed(rig) <= {"middle"}


@pytest.mark.parametrize("fault", ["up", "down", "forgotten"])
def test_a_half_open_link_of_the_coordinator_blames_no_client(rig, fault):
    rig.hold("left", 2)
    rig.start(**FIXED, linked=["coordinator"], round_timeout=2 * BRIEF)
    rig.reach(2)
    link = rig.links["coordinator"]
    link.forget() if fault == "forgotten" else link.stall(fault)
    rig.release("left", 2)
    # Longer than the five heartbeats, of 3.2 s here, for which a client may be silent.
    time.sleep(18)
    link.mend()
    rig.finish()
    assert rig.contributors == [NAMES] * 3
    assert blamed(rig) == set()
    assert rig.trained_once(NAMES, 2)


def test_the_schema_of_5000_tensors_crosses_a_link_once(rig):
    rig.size, tensors, rounds = 100, 5000, 4
    model, schema = 32 * tensors, 80 * tensors
    rig.start_broker()
    link = rig.link("right", mbit=1, rtt=0.03)
    for name in THREE:
        rig.start_client(name, more_tensors=tensors)
    rig.start(THREE, **STAR, rounds=rounds)
    rig.finish(THREE)
    assert rig.contributors == [THREE] * rounds
    assert max(link.bytes.values()) < schema + 1.25 * model * (rounds + 1)


@pytest.mark.parametrize("busy", ["left", "root"])
def test_a_step_that_holds_the_gil_does_not_evict_its_client(rig, busy):
    rig.start_broker()
    # That is over six heartbeats, of 2.1 s here.
    rig.start_client(busy, holds_gil=14)
    rig.start(THREE, **STAR, rounds=1, round_timeout=32)
    rig.finish(THREE)
    assert rig.contributors == [THREE]
    assert rig.rounds[0]["attempts"] == 1


def test_one_of_several_roots_may_die(rig):
    for name in NAMES:
        rig.hold(name, 2)
    rig.start(placement="round-robin", roots=len(NAMES), linked=["middle"])
    rig.reach(2)
    rig.send_half("middle", 2)
    rig.kill("middle")
    for name in without("middle"):
        rig.release(name, 2)
    rig.finish(without("middle"))
    assert rig.rounds[0]["parent"] == dict.fromkeys(NAMES)
    assert rig.contributors == [NAMES, without("middle"), without("middle")]
    assert rig.trained_once(NAMES, 2)
