"""The released code and this checkout, in one federation and on one run folder."""

import signal

import pytest

import sdflmq_pso as fl
from sdflmq_pso.aggregation.optimisers import BETA1
from sdflmq_pso.store.reading import read_checkpoint
from tests.faults.processes import command_line
from tests.faults.rig import FIXED, NAMES, without
from tests.release.released import TINY_SEARCH, installed

# Each mixed tree has a released client above a new one and a new one above a released one.
RELEASED = {
    "released clients": NAMES,
    "released root": ["root", "left"],
    "released middle": ["middle", "right"],
    "released coordinator": ["coordinator"],
    "released coordinator and root": ["coordinator", "root", "left"],
    "released coordinator and middle": ["coordinator", "middle", "right"],
}
# With the exact codecs an update is more chunks than the 16 that the release keeps in flight.
SIZES = {"json": 130_000, "binary": 600_000, "int8": 400_000}
# A few roundings to 8 bits. A client that is left out moves a value by up to 0.1.
INT8_TOLERANCE = 0.015


def test_the_released_processes_run_the_released_code(rig):
    script = rig.folder / "where.py"
    script.write_text("import sdflmq_pso.protocol.wire as wire; print(wire.__file__)")
    process = rig.spawn_released("where", [], script)
    assert process.wait() == 0
    assert process.log.startswith(installed())


@pytest.mark.parametrize(
    ("mix", "codec"),
    [
        *((mix, codec) for mix in list(RELEASED)[:4] for codec in SIZES),
        ("released coordinator and root", "binary"),
        ("released coordinator and middle", "json"),
    ],
)
def test_a_mixed_federation_gives_the_result_of_fedavg(rig, mix, codec):
    rig.released, rig.size = RELEASED[mix], SIZES[codec]
    if codec == "int8":
        rig.tolerance = INT8_TOLERANCE
    rig.start(**FIXED, codec=codec, rounds=2)
    rig.finish()
    assert rig.contributors == [NAMES] * 2
    assert [record["attempts"] for record in rig.rounds] == [1, 1]


@pytest.mark.parametrize("mix", ["released root", "released coordinator and root"])
def test_a_mixed_tree_is_repaired_when_an_aggregator_dies(rig, mix):
    rig.released = RELEASED[mix]
    rig.hold("middle", 2)
    rig.start(**FIXED, linked=["middle"])
    rig.reach(2)
    rig.send_half("middle", 2)
    rig.kill("middle")
    rig.finish(without("middle"))
    assert rig.contributors == [NAMES, without("middle"), without("middle")]
    assert rig.trained_once(NAMES, 2)


@pytest.mark.parametrize("placement", ["pso", "pso-total"])
def test_a_run_that_the_release_stopped_goes_on_with_what_it_had_learned(rig, placement):
    rig.released, rig.size = ["coordinator"], 1000
    rig.hold("left", 7)
    rig.start(placement=placement, optimiser="fedavgm", rounds=12)
    rig.reach(7)
    rig.coordinator.signal(signal.SIGINT)
    assert rig.coordinator.wait() == 130
    rig.release("left", 7)
    assert [rig.clients[name].wait() for name in NAMES] == [0] * len(NAMES)
    before = rig.rounds

    rig.released = []
    rig.resume()
    for name in NAMES:
        rig.start_client(name)
    rig.finish(momentum=BETA1)
    assert rig.rounds[:6] == before
    assert rig.contributors == [NAMES] * 12
    assert read_checkpoint(rig.out).state["strategy"]["round"] == 12


@pytest.mark.long
def test_a_search_that_the_release_stopped_goes_on_with_its_swarm(rig):
    words = ["tune", "--out", str(rig.out)]
    swarm = ["--search", "pso", "--particles", "2", "--iterations", "1000", "--stall", "0"]
    rig.coordinator = rig.spawn_released("tune", [*words, *swarm, *TINY_SEARCH])
    # The swarm has then moved once, and is in the middle of a trial.
    rig.until(lambda: len(rig.rounds) >= 7, "three trials are done")
    rig.coordinator.signal(signal.SIGINT)
    assert rig.coordinator.wait() == 130
    before = fl.load_run(rig.out).trials

    more = ["--resume", "--trials", str(len(before) + 3)]
    assert rig.spawn("tune", command_line, words=[*words, *more]).wait() == 0
    run = fl.load_run(rig.out)
    assert run.summary["status"] == "finished"
    assert run.trials[: len(before)] == before
    assert [trial.status for trial in run.trials] == ["finished"] * (len(before) + 3)
    moves = [(trial.iteration, trial.particle) for trial in run.trials]
    assert moves == sorted(set(moves))
    assert [record.round for record in run.rounds] == list(range(1, len(run.rounds) + 1))


def test_released_clients_take_part_in_a_round_with_a_grace(rig):
    rig.released, rig.size = RELEASED["released root"], 1000
    rig.hold("left", 2)
    rig.start(**FIXED, grace=3)
    rig.until(lambda: len(rig.rounds) >= 2, "the round has closed without left")
    rig.release("left", 2)
    rig.finish(without("left"))
    assert rig.contributors[:2] == [NAMES, without("left")]
    assert [record["attempts"] for record in rig.rounds] == [1, 1, 1]


@pytest.mark.parametrize(("settings", "feature"), [({"mask": True}, "mask"), ({"clip": 1000}, "bounds")])
def test_a_released_client_is_refused_by_name_before_it_trains(rig, settings, feature):
    rig.released, rig.size = ["left"], 1000
    rig.start(["left"], min_clients=3, rounds=1, **settings)
    assert rig.clients["left"].wait() != 0
    assert f"client 'left' was refused: it lacks the feature '{feature}'" in rig.clients["left"].log
    assert not rig.count("left", "began", 1)
