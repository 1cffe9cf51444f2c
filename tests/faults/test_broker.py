"""The broker restarts, stays away, or drops and repeats what it has acknowledged."""

import itertools
import signal

import pytest

from tests.faults.processes import until
from tests.faults.rig import BRIEF, FIXED, NAMES


def test_a_broker_that_stays_away_is_named_by_everyone(rig):
    rig.start_broker()
    rig.hold("right", 2)
    rig.start_client("left", patience=BRIEF / 2)
    rig.start(["left", "right"], round_timeout=BRIEF)
    rig.reach(2, ["left", "right"])
    rig.broker.stop()
    assert "broker" in rig.clients["left"].failure()
    assert f"the broker has been out of reach for {BRIEF} s" in rig.coordinator.failure()
    assert rig.summary["status"] == "failed"
    assert len(rig.rounds) == 1
    rig.check_models()


@pytest.mark.parametrize("persistence", [False, True], ids=["volatile", "persistent"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_the_run_finishes_across_a_restart_in_mid_transfer(rig, number, persistence):
    rig.start_broker(persistence=persistence)
    rig.hold("middle", 2)
    rig.start(**FIXED, linked=["middle"], quorum=len(NAMES))
    rig.reach(2)
    rig.send_half("middle", 2)
    if persistence:
        rig.until((rig.folder / "mosquitto.db").exists, "the broker has saved its state")
    rig.broker.stop(number)
    rig.links["middle"].sever()
    rig.links["middle"].mend()
    rig.broker.start()
    rig.finish()
    assert rig.contributors == [NAMES] * 3
    assert rig.trained_once(NAMES, 2)


def test_a_lost_chunk_is_sent_again_and_a_repeated_one_counts_once(rig):
    rig.hold("left", 1)
    rig.hold("right", 1)
    rig.start(**FIXED, linked=["middle", "coordinator"], rounds=2)
    rig.reach(1)
    delivered = []
    for link in rig.links.values():
        copies = itertools.cycle([0, 2, 1, 3, 1, 1, 1])

        def meddle(packet, copies=copies):
            if b'"kind":"chunk"' not in packet:
                return 1
            delivered.append(count := next(copies))
            return count

        link.copies = meddle
    rig.release("left", 1)
    rig.release("right", 1)
    rig.finish()
    assert rig.contributors == [NAMES] * 2
    assert [record["attempts"] for record in rig.rounds] == [1, 1]
    assert min(delivered.count(0), delivered.count(2)) >= 4


def test_the_first_client_back_from_an_outage_does_not_get_a_round_to_itself(rig):
    rig.hold("side", "evaluation")
    rig.start(**FIXED, linked=NAMES, rounds=2)
    rig.see("side", "evaluating")
    for link in rig.links.values():
        link.sever()
    until(lambda: all(f"lost {name}:" in rig.coordinator.log for name in NAMES), "all are missed")
    rig.release("side", "evaluation")
    for name in ("left", "middle", "right"):
        with rig.admitting(name):
            rig.links[name].mend()
    rig.finish(["left", "middle", "right"])
    assert rig.contributors == [NAMES, ["left", "middle", "right"]]
