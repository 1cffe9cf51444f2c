"""A client is killed, frozen, cut off or late."""

import signal
from functools import partial

import pytest

from tests.faults.processes import set_keepalive
from tests.faults.rig import BRIEF, FIXED, HALF_AN_UPDATE, NAMES, without

PLACES = ["left", "middle", "root"]


def test_training_for_three_keepalive_periods_stays_connected(rig):
    rig.start_broker()
    rig.start_client("slow", seconds=16, prepare=partial(set_keepalive, 5))
    rig.start(["slow", "quick"], rounds=1)
    rig.finish(["slow", "quick"])
    assert rig.contributors == [["quick", "slow"]]
    assert rig.rounds[0]["attempts"] == 1
    assert ", k5" in rig.broker.log, "the short keepalive must be in force"
    assert "lost" not in rig.clients["slow"].log + rig.coordinator.log


@pytest.mark.parametrize("late", PLACES)
def test_a_straggler_is_left_out_and_its_late_update_enters_no_round(rig, late):
    rig.hold(late, 2)
    rig.hold("side", 3)
    rig.start(**FIXED, round_timeout=BRIEF)
    rig.reach(3, without(late))
    rig.release(late, 2)
    rig.see(late, "submitted", 2)
    rig.release("side", 3)
    rig.finish()
    assert rig.contributors == [NAMES, without(late), without(late)]
    assert rig.rounds[1]["failed"] == {late: f"it missed the round timeout of {BRIEF} s"}
    assert rig.trained_once(NAMES, 2)


def test_a_lost_quorum_fails_clearly_and_the_run_can_be_resumed(rig):
    dead = ["left", "middle", "root"]
    for name in dead:
        rig.hold(name, 2)
    rig.start(**FIXED, round_timeout=BRIEF)
    rig.reach(2)
    for name in dead:
        rig.clients[name].kill()
        rig.release(name, 2)
    reason = "round 2 has 2 of the 3 clients that its quorum needs"
    assert reason in rig.coordinator.failure()
    assert all(reason in rig.clients[name].failure() for name in without(*dead))
    assert rig.summary["status"] == "failed"
    assert reason in rig.summary["reason"]
    assert rig.contributors == [NAMES]
    rig.check_models()

    for name in NAMES:
        rig.start_client(name)
    rig.resume()
    rig.finish()
    assert rig.contributors == [NAMES] * 3


@pytest.mark.parametrize("victim", PLACES)
@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_a_silent_client_is_left_out_and_comes_back(rig, fault, victim):
    rig.hold(victim, 2)
    rig.hold("side", 3)
    rig.start(**FIXED, linked=[victim], rounds=4, round_timeout=BRIEF)
    rig.reach(2)
    if fault == "frozen":
        rig.clients[victim].signal(signal.SIGSTOP)
    else:
        rig.links[victim].stall()
    rig.release(victim, 2)
    rig.reach(3, without(victim))
    with rig.admitting(victim):
        rig.clients[victim].signal(signal.SIGCONT)
        rig.links[victim].mend()
    rig.release("side", 3)
    rig.finish()
    assert rig.contributors == [NAMES, without(victim), without(victim), NAMES]
    assert "silent" in rig.rounds[1]["failed"][victim]
    assert rig.trained_once(NAMES, 2)


@pytest.mark.parametrize("victim", PLACES)
@pytest.mark.parametrize("moment", ["training", "sending"])
def test_a_killed_client_is_left_out_and_nobody_trains_again(rig, moment, victim):
    rig.hold(victim, 2)
    rig.start(**FIXED, linked=[victim])
    rig.reach(2)
    if moment == "sending":
        rig.send_half(victim, 2)
    rig.kill(victim)
    rig.finish(without(victim))
    assert rig.contributors == [NAMES, without(victim), without(victim)]
    assert rig.rounds[1]["attempts"] == 2
    assert list(rig.rounds[1]["failed"]) == [victim]
    assert rig.trained_once(NAMES, 2)


def test_a_client_killed_in_its_download_does_not_hold_up_the_others(rig):
    victim = "left"
    rig.hold("side", 2)
    rig.start(**FIXED, linked=[victim])
    rig.reach(2)
    rig.links[victim].stall_after(HALF_AN_UPDATE, "down")
    rig.release("side", 2)
    rig.until(lambda: rig.links[victim].stalled, "half the model has come")
    rig.kill(victim)
    rig.finish(without(victim))
    assert rig.contributors == [NAMES, NAMES, without(victim)]


def test_a_round_without_quorum_goes_on_when_a_client_returns(rig):
    rig.hold("middle", 2)
    rig.start(**FIXED, quorum=len(NAMES))
    rig.reach(2)
    rig.kill("middle")
    rig.release("middle", 2)
    rig.start_client("middle")
    rig.finish()
    assert rig.contributors == [NAMES] * 3
    assert rig.trained_once(without("middle"), 2)
