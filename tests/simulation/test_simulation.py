from collections import Counter
from dataclasses import replace

import pytest

from sdflmq_pso.client.commands import Worked
from sdflmq_pso.client.job_state import JobState
from sdflmq_pso.protocol.transfer.receiver import Receiver
from tests.simulation.ledger import BrokenPromise
from tests.simulation.masked_world import MaskedWorld
from tests.simulation.world import ROUNDS, World, play

SEEDS = 100


def test_the_promise_holds_under_random_faults():
    worlds = [play(seed) for seed in range(SEEDS)]
    faults = Counter(fault for world in worlds for fault in world.struck)
    assert len(faults) == 12
    assert min(faults.values()) > SEEDS / 20
    assert sum(record.attempts > 1 for world in worlds for record in world.ledger.records) > SEEDS / 10


RARE = {
    "a child's notice is lost, and its parent dies unseen": (42768, World),
    "a client restarts while the coordinator's link keeps resetting": (42217, World),
    "a stand-in dies after another client was barred": (51223, MaskedWorld),
    "a client restarts just as another misses the deadline": (105781, World),
    "a client dies in a masked round in which two others have no examples": (488, MaskedWorld),
    "a masked evaluation holds a client that is getting ready again": (423, MaskedWorld),
}


@pytest.mark.parametrize("case", RARE)
def test_a_run_finishes_under_a_rare_pair_of_faults(case):
    assert play(*RARE[case]).finished


def test_without_faults_nothing_is_done_twice():
    for seed in range(20):
        world = World(seed, faults=False).run()
        assert [record.attempts for record in world.ledger.records] == [1] * ROUNDS
        assert world.work["seed"] == 1
        assert world.work["train"] == sum(len(record.contributors) for record in world.ledger.records)


def test_a_seed_replays_exactly():
    assert play(7).ledger.records == play(7).ledger.records


def double_count(patch):
    """A repeated chunk is folded in again."""
    take = Receiver.take

    def planted(self, chunk):
        if self._sink and chunk.header.index in self._seen and chunk.header.id == self.offer.id:
            checksum = self._checksum
            self._seen.remove(chunk.header.index)
            credit = take(self, chunk)
            self._checksum = checksum
            return credit
        return take(self, chunk)

    patch.setattr(Receiver, "take", planted)


def stale_update(patch):
    """A straggler keeps its late update, and sends it in its next round."""
    done, take_role, late = JobState.done, JobState.take_role, {}

    def keep(self, result, now):
        if (
            isinstance(result, Worked)
            and self._commanded[1] == "train"
            and self._commanded[0] != self.model.sequence
        ):
            late[self] = replace(result.update, contributors=(self._name,))
        return done(self, result, now)

    def reuse(self, role, now):
        if role.phase == "train" and self in late:
            self._kept[role.model, "train", None] = late.pop(self)
        return take_role(self, role, now)

    patch.setattr(JobState, "done", keep)
    patch.setattr(JobState, "take_role", reuse)


def half_an_update(patch):
    """An update counts as whole once its last chunk is in."""
    accept = Receiver._accept

    def planted(self, chunk):
        accept(self, chunk)
        self.done |= self.offer.examples > 0 and len(self._spans) - 1 in self._seen

    patch.setattr(Receiver, "_accept", planted)


@pytest.mark.parametrize("plant", [double_count, stale_update, half_an_update])
def test_a_planted_bug_is_caught_and_its_seed_is_named(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(BrokenPromise, match=r"off its contributors|idle client|miscounts") as caught:
        any(not play(seed) for seed in range(2 * SEEDS))
    assert "--first" in caught.value.__notes__[0]
