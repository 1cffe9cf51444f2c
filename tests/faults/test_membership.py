"""Clients join, leave, come back, decline to aggregate, and exit."""

import signal

import pytest

from tests.faults.rig import BRIEF, FIXED, NAMES, without


@pytest.mark.parametrize("absence", ["frozen", "cut off"])
def test_a_client_that_was_offline_at_the_end_exits_when_it_is_back(rig, absence):
    rig.hold("left", 2)
    rig.start(**FIXED, linked=["left"], rounds=2, round_timeout=BRIEF)
    rig.reach(2)
    if absence == "frozen":
        rig.clients["left"].signal(signal.SIGSTOP)
    else:
        rig.links["left"].sever()
    rig.release("left", 2)
    rig.finish(without("left"))
    assert rig.clients["left"].status is None
    rig.clients["left"].signal(signal.SIGCONT)
    rig.links["left"].mend()
    assert rig.clients["left"].wait() == 0
    if absence == "cut off":  # A frozen one still finds a model this small in its socket.
        assert "the run finished before its last model arrived here" in rig.clients["left"].log


def test_clients_give_up_on_a_coordinator_that_never_returns(rig):
    rig.start_broker()
    rig.hold("right", 2)
    # It has to outlast the five heartbeats that a loaded machine may miss.
    rig.start_client("left", patience=BRIEF / 2)
    rig.start(["left", "right"], round_timeout=BRIEF)
    rig.reach(2, ["left", "right"])
    rig.coordinator.kill()
    assert "no coordinator of 'default' for 12 s" in rig.clients["left"].failure()


def test_clients_join_leave_and_come_back_in_mid_run(rig):
    for round in (2, 4):
        rig.hold("root", round)
    rig.start_broker()
    rig.start_client("middle", leave_after=3)
    rig.start(without("left"), **FIXED, rounds=5)
    rig.reach(2, without("left"))
    rig.admit("left")
    rig.release("root", 2)
    assert rig.clients["middle"].wait() == 0
    rig.reach(4, without("middle"))
    rig.admit("middle")
    rig.release("root", 4)
    rig.finish()
    assert rig.contributors[:2] == [without("left")] * 2
    # Whether the leaver's last update got through before its farewell is a race, and either is right.
    assert rig.contributors[2] in (NAMES, without("middle"))
    assert rig.contributors[3:] == [without("middle"), NAMES]


@pytest.mark.parametrize("placement", ["pso", "round-robin"])
def test_a_client_that_never_aggregates_gets_no_child_even_in_a_repair(rig, placement):
    willing = ["middle", "root"]
    rig.start_broker()
    for name in without(*willing):
        rig.start_client(name, aggregates=False)
    rig.hold("root", 5)
    rig.start(placement=placement, depth=2, width=2, rounds=6)
    rig.reach(5)
    rig.kill("root")
    rig.finish(without("root"))
    assert rig.contributors == [NAMES] * 4 + [without("root")] * 2
    assert {parent for record in rig.rounds for parent in record["parent"].values()} <= {None, *willing}


def test_a_client_that_keeps_failing_as_an_aggregator_stops_being_chosen(rig):
    for round in (1, 2):
        rig.hold("middle", round)
        rig.hold("side", round)
    rig.start(**FIXED)
    for round in (1, 2):
        rig.reach(round)
        rig.kill("middle")
        rig.admit("middle")
        rig.release("side", round)
    rig.finish()
    assert rig.contributors == [without("middle"), without("middle"), NAMES]
    assert "middle" not in rig.rounds[2]["parent"].values()


def test_a_second_client_with_one_name_exits_and_the_first_carries_on(rig):
    rig.hold("middle", 2)
    rig.start(**FIXED)
    rig.reach(2)
    first = rig.clients["middle"]
    refusal = rig.start_client("middle").failure(status=2)
    assert "'middle'" in refusal
    assert "a running client already has that name" in refusal
    rig.clients["middle"] = first
    rig.release("middle", 2)
    rig.finish()
    assert rig.contributors == [NAMES] * 3
    assert [record["attempts"] for record in rig.rounds] == [1, 1, 1]


def test_a_device_that_lost_power_gets_its_name_back(rig):
    """Its old connection sends no will, so the coordinator still counts it as the holder."""
    rig.hold("middle", 2)
    rig.start(**FIXED, linked=["middle"], quorum=len(NAMES), round_timeout=2 * BRIEF)
    rig.reach(2)
    rig.links["middle"].stall()
    rig.clients["middle"].kill()
    rig.release("middle", 2)
    rig.start_client("middle", url=rig.broker.url)
    rig.finish()
    assert rig.contributors == [NAMES] * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_ends_a_client_and_the_run_goes_on(rig, number):
    rig.hold("middle", 2)
    rig.start(**FIXED)
    rig.reach(2)
    rig.clients["middle"].signal(number)
    assert rig.clients["middle"].wait() == 130
    assert "Traceback" not in rig.clients["middle"].log
    rig.finish(without("middle"))
    assert rig.contributors == [NAMES, without("middle"), without("middle")]
