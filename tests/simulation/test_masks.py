from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from sdflmq_pso.aggregation.masking import accounting
from sdflmq_pso.coordinator.masking.stored_sums import StoredSums
from sdflmq_pso.protocol.masking import ShareRequest, UnmaskRequest
from sdflmq_pso.protocol.messages import Role
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.tensors.weights import Weights
from tests.security.sealed_world import Sealing
from tests.simulation.fleet import Fleet
from tests.simulation.ledger import BrokenPromise
from tests.simulation.masked_world import MaskedWorld
from tests.simulation.world import play

NAMES = [f"c{index}" for index in range(7)]


class Trapped(Fleet):
    """`action` is taken when the coordinator first sends a message of this `kind` in round 2's training."""

    def __init__(self, kind=None, action=None, **settings):
        super().__init__({name: {} for name in NAMES}, mask=True, **{"round_timeout": 30} | settings)
        self._kind, self._action, self.asked = kind, action, []

    def publish(self, party, effect):
        super().publish(party, effect)
        message = effect.message
        self.asked += [message] if isinstance(message, UnmaskRequest) else []
        due = self._kind and isinstance(message, self._kind) and message.id.round == 2
        if due and not (isinstance(message, Role) and message.train_only):
            self._kind = None
            self._action(self)

    def kill(self, names, restart=False):
        for name in names:
            self.party(name).kill()
            if restart:
                self.clock.later(
                    3, *([self.start_coordinator] if name == COORDINATOR else [self.start_client, name])
                )


class Noisy(Trapped):
    def store(self, coordinator, checkpoint):
        self.ledger.models.append({key: own.copy() for key, own in checkpoint.model.arrays().items()})
        self.ledger.records.append(checkpoint.record)
        self._saved, self._progress = (
            replace(checkpoint, model=Weights.of(self.ledger.models[-1])),
            self.clock.now,
        )


def test_no_update_is_singled_out_under_random_faults():
    worlds = [play(seed, MaskedWorld) for seed in range(25)]
    deaths = Counter(fault for world in worlds for fault in world.struck if fault.startswith("death"))
    assert len(deaths) == 7
    assert sum(len(world.opened) for world in worlds) > 100
    assert sum(not record.contributors for world in worlds for record in world.ledger.records) < 8


def test_a_coordinator_that_forgets_its_opening_is_caught(monkeypatch):
    monkeypatch.setattr(StoredSums, "find", lambda *_: None)
    with pytest.raises(BrokenPromise, match="opens sums of different contributors"):
        any(not play(seed, MaskedWorld) for seed in range(200))


@pytest.mark.parametrize(("kind", "dead"), [(ShareRequest, 1), (Role, 2), (Role, 3)])
def test_a_sum_survives_those_who_die_before_it(kind, dead):
    fleet = Trapped(kind, lambda fleet: fleet.kill(NAMES[:dead])).run()
    assert [record.contributors for record in fleet.journal] == [NAMES, NAMES[dead:], NAMES[dead:]]
    assert fleet.work["train"] <= 14 + len(NAMES[dead:])


@pytest.mark.parametrize(("dead", "counted"), [(2, NAMES), (3, [])])
def test_those_who_die_in_the_opening_count_or_else_nobody_does(dead, counted):
    fleet = Trapped(UnmaskRequest, lambda fleet: fleet.kill(NAMES[-dead:])).run()
    assert [record.contributors for record in fleet.journal] == [NAMES, counted, NAMES[:-dead]]


@pytest.mark.parametrize("kind", [ShareRequest, Role])
def test_the_loss_of_a_client_with_nearly_all_examples_leaves_the_rest_their_precision(kind):
    fleet = Trapped(kind, lambda fleet: fleet.kill(["c0"]))
    ledger, usual = fleet.ledger, fleet.ledger.contribution
    ledger._examples = lambda name, _: 10**8 if name == "c0" else 1
    ledger.contribution = lambda *which: (ledger._examples(*which), *usual(*which)[1:])
    assert [record.contributors for record in fleet.run().journal] == [NAMES, NAMES[1:], NAMES[1:]]
    # Only a client that is lost after it has had its say in the steps makes the others send again.
    assert len({own.id for own in fleet.asked if own.id.round == 2}) == 1 + (kind is Role)
    assert fleet.work["train"] == 7 + 7 + 6


def test_a_resume_finishes_the_opening_that_was_begun():
    fleet = Trapped(
        UnmaskRequest,
        lambda fleet: fleet.kill([COORDINATOR]) or fleet.kill(["c6"]) or fleet.start_coordinator(),
        min_clients=6,
    )
    fleet.run()
    asked = [own for own in fleet.asked if own.id.round == 2]
    assert len({(own.id, own.digest) for own in asked}) == 1
    assert "c6" in fleet.ledger.records[1].contributors
    assert not fleet.pending


def test_after_all_have_restarted_the_round_is_repeated_with_the_same_clients():
    fleet = Trapped(UnmaskRequest, lambda fleet: fleet.kill([COORDINATOR, *NAMES], restart=True)).run()
    assert [record.contributors for record in fleet.ledger.records] == [NAMES] * 3


def test_a_sum_has_the_noise_that_the_ledger_counts_on():
    fleet = Noisy(epsilon=4, delta=1e-5, clip=0.5, ledger={"size": 40_000}).run()
    noise = fleet.summary["privacy"]["noise"]
    steps = np.diff([model["w"].ravel() for model in fleet.ledger.models], axis=0)
    # Five of the seven would be enough to open a sum, so each adds a fifth of the variance.
    assert steps.std(axis=1) == pytest.approx(noise * 0.5 * (7 / 5) ** 0.5 / 7, rel=0.02)
    assert abs(np.corrcoef(steps)[0, 1]) < 0.03
    assert [record.epsilon for record in fleet.journal] == [
        accounting.epsilon(noise, n, 1e-5) for n in (1, 2, 3)
    ]
    assert 3.99 < fleet.summary["epsilon"] <= 4


@pytest.mark.parametrize("victims", [[COORDINATOR], [COORDINATOR, *NAMES]])
def test_no_crash_opens_more_sums_than_the_ledger_has(victims):
    fleet = Noisy(
        UnmaskRequest, lambda fleet: fleet.kill(victims, restart=True), epsilon=4, delta=1e-5, clip=1
    ).run()
    assert len({own.id for own in fleet.asked}) == fleet.summary["privacy"]["sums"] == 3
    assert fleet.ledger.records[1].contributors == (NAMES if len(victims) == 1 else [])


def test_masks_work_under_the_seal(monkeypatch):
    Sealing(monkeypatch)
    fleet = Fleet({name: {} for name in NAMES}, at=dict.fromkeys(NAMES[:3], "a"), sites={"a": {}}, mask=True)
    assert [record.contributors for record in fleet.run().ledger.records] == [NAMES] * 3
