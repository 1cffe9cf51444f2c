"""The coordinator is killed, frozen, stopped, doubled, or cannot write."""

import itertools
import random
import signal
import time
from functools import partial

import psutil
import pytest

from sdflmq_pso.aggregation.optimisers import BETA1
from sdflmq_pso.store.reading import read_checkpoint
from tests.faults.processes import command_line, die_at_sync, fill_disk_at_sync, until
from tests.faults.rig import BRIEF, FIXED, NAMES, without

pytestmark = pytest.mark.long

# With momentum, a model is right only if the optimiser's state survived every restart.
STATEFUL = {"optimiser": "fedavgm", "quorum": len(NAMES)}


def test_a_coordinator_frozen_past_the_deadline_blames_no_client(rig):
    rig.hold("left", 2)
    rig.start(**FIXED, round_timeout=BRIEF)
    rig.reach(2)
    rig.coordinator.signal(signal.SIGSTOP)
    rig.release("left", 2)
    time.sleep(BRIEF + 1)
    rig.coordinator.signal(signal.SIGCONT)
    rig.finish()
    assert rig.contributors == [NAMES] * 3


def test_a_kill_at_each_step_of_a_commit_loses_and_repeats_no_round(rig):
    rig.size = 100
    rig.hold("left", 2)
    rig.start(**STATEFUL, placement="round-robin", rounds=12)
    rig.reach(2)
    rig.coordinator.kill()
    rig.release("left", 2)
    journals = []
    for step in range(1, 10):
        rig.resume(prepare=partial(die_at_sync, step))
        assert rig.coordinator.wait() == -signal.SIGKILL
        journals.append(rig.rounds)
    rig.resume()
    rig.finish(momentum=BETA1)
    assert len(journals[-1]) > len(journals[0]), "the kills must span a whole commit"
    assert all(rig.rounds[: len(journal)] == journal for journal in journals)
    roots = [next(name for name, above in r["parent"].items() if above is None) for r in rig.rounds]
    assert roots == list(itertools.islice(itertools.cycle(NAMES), 12))


def test_kills_at_random_times_keep_the_state_of_placement_and_optimiser(rig):
    rng, rounds = random.Random(0), 30
    rig.size = 10_000
    rig.hold("left", rounds)
    rig.start(**STATEFUL, placement="pso", rounds=rounds)
    for round in sorted(rng.sample(range(1, rounds), 8)):
        rig.see("left", "began", round)
        time.sleep(rng.uniform(0, 0.1))
        rig.coordinator.kill()
        rig.resume()
    rig.release("left", rounds)
    rig.finish(momentum=BETA1)
    assert rig.contributors == [NAMES] * rounds
    assert read_checkpoint(rig.out).state["strategy"]["round"] == rounds


def test_a_torn_last_line_loses_no_round(rig):
    rig.hold("left", 3)
    rig.start(**FIXED)
    rig.reach(3)
    rig.coordinator.kill()
    before, journal = rig.rounds, rig.out / "rounds.jsonl"
    journal.write_bytes(journal.read_bytes()[:-100])
    rig.release("left", 3)
    rig.resume()
    rig.finish()
    assert rig.rounds[1]["delay"] == before[1]["delay"]
    assert rig.trained_once(NAMES, 2)


@pytest.mark.parametrize("file", ["model.safetensors", "rounds.jsonl"])
def test_a_full_disk_fails_clearly_and_loses_no_committed_round(rig, file):
    # The limit is on each file, so the one that is to hit it must be the largest.
    rig.size = 10_000 if file == "model.safetensors" else 10
    rig.hold("left", 12)
    rig.start(**FIXED, rounds=13)
    rig.reach(12)
    rig.coordinator.limit_file_size((rig.out / file).stat().st_size + (50 if rig.size == 10 else -50))
    rig.release("left", 12)
    assert "cannot write to the run folder" in rig.coordinator.failure()
    assert all("cannot write to the run folder" in rig.clients[name].failure() for name in NAMES)
    committed = read_checkpoint(rig.out).record.round
    assert committed == (11 if file == "model.safetensors" else 12)
    assert not list(rig.out.glob(".*.partial"))

    rig.resume()
    for name in NAMES:
        rig.start_client(name)
    rig.finish()
    assert all(rig.trained_once(NAMES, round) for round in range(1, committed + 1))


def test_whichever_write_finds_the_disk_full_the_clients_exit_and_the_run_resumes(rig):
    names, rig.size = ["left", "right"], 10
    # The first write comes before the clients have heard of the run.
    for step in itertools.count(2):
        rig.out, rig.clients = rig.folder / f"run-{step}", {}
        rig.start(names, rounds=1, prepare=partial(fill_disk_at_sync, step))
        if rig.coordinator.wait() == 0:
            break
        assert "No space left on device" in rig.coordinator.failure()
        statuses = {rig.clients[name].wait() for name in names}
        if rig.summary["status"] != "finished":
            # Once the last round is committed, the clients may have their final model already.
            assert statuses == {1} or (statuses == {0} and read_checkpoint(rig.out).record.round == 1)
            for name in names:
                rig.start_client(name)
        rig.resume()
        rig.finish(names)
    assert step > 6


def test_a_second_coordinator_is_refused_and_the_first_carries_on(rig):
    rig.hold("left", 2)
    rig.start(**FIXED)
    rig.reach(2)
    other = rig.folder / "other"
    assert "already has a live coordinator" in rig.start_coordinator(out=other, min_clients=1).failure()
    assert not other.exists()
    assert "another coordinator is writing to" in rig.start_coordinator(resume=True).failure()
    rig.release("left", 2)
    rig.finish()
    assert rig.contributors == [NAMES] * 3
    assert all(rig.trained_once(NAMES, round) for round in (1, 2, 3))


def test_a_kill_while_the_clients_leave_does_not_reopen_a_finished_run(rig):
    rig.hold("left", 3)
    rig.start(**FIXED, linked=["right"])
    rig.reach(3)
    # This client never hears of the end, so the coordinator stays for its farewell.
    rig.links["right"].copies = lambda packet: b'"state":"finished"' not in packet
    rig.release("left", 3)
    assert rig.clients["left"].wait() == 0
    rig.coordinator.kill()
    assert rig.summary["status"] == "finished"
    rig.resume()
    rig.finish(without("right"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_leaves_a_stopped_run_that_can_be_resumed(rig, number):
    rig.hold("left", 2)
    rig.start(**FIXED, **STATEFUL)
    rig.reach(2)
    rig.coordinator.signal(number)
    assert rig.coordinator.wait() == 130
    assert "--resume" in rig.coordinator.log
    assert "Traceback" not in rig.coordinator.log
    assert (rig.summary["status"], rig.summary["rounds"]) == ("stopped", 1)
    rig.release("left", 2)
    assert [rig.clients[name].wait() for name in NAMES] == [0] * len(NAMES)

    for name in NAMES:
        rig.start_client(name)
    rig.resume()
    rig.finish(momentum=BETA1)
    assert rig.contributors == [NAMES] * 3


@pytest.mark.parametrize("engine", ["auto", "mosquitto"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_local_run_takes_its_broker_and_clients_with_it(rig, number, engine):
    # This task needs no torch, whose import can take minutes beside the other tests of faults.
    words = ["run", "--out", str(rig.out), "--task", "csv", "--param", "kind=anomaly", "--clients", "3"]
    words += ["--workers", "2", "--engine", engine]
    rig.coordinator = rig.spawn("run", command_line, words=[*words, "--rounds", "100000"])
    rig.until(lambda: len(rig.rounds) >= 2, "two rounds are done")
    children = rig.coordinator.children
    assert len(children) >= 2
    rig.coordinator.signal(number)
    rig.coordinator.wait()
    until(lambda: not any(map(_lives, children)), "its children have exited")
    assert rig.summary["status"] == ("stopped" if number == signal.SIGINT else "running")

    before = rig.rounds
    rounds = len(before) + 2
    assert rig.spawn("run", command_line, words=[*words, "--resume", "--rounds", str(rounds)]).wait() == 0
    # A round that was stopped before its evaluation gains that on the resume.
    evaluated = [record for record in before if record["clients"]]
    assert len(evaluated) >= max(2, len(before) - 1)
    assert rig.rounds[: len(evaluated)] == evaluated
    assert [record["delay"] for record in rig.rounds[: len(before)]] == [record["delay"] for record in before]
    assert [record["round"] for record in rig.rounds] == list(range(1, rounds + 1))


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
