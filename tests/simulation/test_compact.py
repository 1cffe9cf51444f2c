"""`compact` among the real state machines: remainders, catching up, the first model, and its rate."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.coordinator.broadcast.packing import ModelPacker
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer_messages import Chunk, Offer
from sdflmq_pso.tensors.compact import first_model
from sdflmq_pso.tensors.weights import Weights
from tests.security.sealed_world import Sealing
from tests.simulation.compact_world import REMAINDER, CompactWorld, Conserving
from tests.simulation.fleet import Fleet
from tests.simulation.ledger import BrokenPromise
from tests.simulation.parties import Party
from tests.simulation.world import play

SIZE = 40_000
WHOLE = 4 * SIZE


class Watched(Fleet):
    """It notes the manifest of each global model that is offered, by round and topic."""

    def __init__(self, clients=4, size=SIZE, **options):
        names = {f"c{index}": {} for index in range(clients)}
        options = {"placement": {"name": "random"}, "ledger": {"size": size}} | options
        super().__init__(names, codec="compact", **options)
        self.ledger._tolerance = lambda record: np.inf
        self.offered, self.uploads = {}, Counter()

    def publish(self, party, effect):
        if isinstance(offer := effect.message, Offer) and offer.manifest:
            size = WHOLE if offer.manifest.size is None else offer.manifest.size
            if party.name == COORDINATOR:
                self.offered[offer.id.round, offer.id.attempt] = size
            elif offer.id.round:
                self.uploads[offer.id.round] = max(self.uploads[offer.id.round], size)
        super().publish(party, effect)

    def wholes(self):
        return sorted({round for (round, _), size in self.offered.items() if size == WHOLE})


class Checked(Conserving, Watched):
    pass


def test_nothing_is_lost_or_counted_twice_under_random_faults():
    worlds = [play(seed, CompactWorld) for seed in range(25)]
    assert sum(record.attempts > 1 for world in worlds for record in world.ledger.records) > 1
    assert sum("crash_at_commit" in world.struck for world in worlds) > 1


def repay_an_abandoned_attempt(patch):
    def settle(self, role):
        self._remainder, self._pending = self._pending[1] if self._pending else self._remainder, None

    patch.setattr(ErrorFeedback, "settle", settle)


def forget_at_a_resume(patch):
    patch.setattr(ModelPacker, "restore", lambda *_: None)


@pytest.mark.parametrize("plant", [repay_an_abandoned_attempt, forget_at_a_resume])
def test_a_planted_bug_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(BrokenPromise, match="lost or counted twice"):
        any(not play(seed, CompactWorld) for seed in range(100))


@pytest.mark.parametrize(
    "options",
    [{"clip": 30}, {"grace": 1}, {"at": dict.fromkeys(["c0", "c1", "c2"], "a"), "sites": {"a": {}}}],
    ids=["clip", "grace", "site"],
)
def test_remainders_are_carried_sealed_and_with_other_options(options, monkeypatch):
    fleet = Checked(**options).run()
    assert not fleet.wholes()
    assert max(fleet.uploads.values()) < WHOLE / 4
    Sealing(monkeypatch)
    assert Watched(**options).run().finished


def test_under_masks_updates_are_exact_and_global_models_compact():
    fleet = Watched(mask=True, rounds=1).run()
    examples, changes, _ = zip(*(fleet.ledger.contribution(name, 1) for name in fleet.names), strict=True)
    got = fleet.ledger.models[1]["w"] + fleet._saved.arrays[REMAINDER]
    np.testing.assert_allclose(got, np.average(changes, axis=0, weights=examples), atol=1e-4)
    assert max(fleet.offered.values()) < WHOLE / 10


def test_a_small_root_does_not_throw_the_model_off_when_the_large_client_has_gone():
    tree = {"c1": "c0", "c2": "c0", "c3": "c0"}
    fleet = Watched(rounds=5, max_examples=1000, placement={"name": "fixed", "tree": tree})
    contribution = fleet.ledger.contribution
    fleet.ledger.contribution = lambda name, round: (
        1000 if name == "c3" else 1,
        *contribution(name, round)[1:],
    )
    fleet.work_seconds = lambda party, phase: 5 * (phase == "train")
    fleet.clock.later(15, lambda: fleet.party("c3").kill())
    models = [model["w"] for model in fleet.run().ledger.models]
    assert ["c3" in record.contributors for record in fleet.ledger.records[1:3]] == [True, False]
    assert np.diff(models, axis=0).std(axis=(1, 2)).max() < 1.5


def test_clipped_updates_move_the_model_as_fast_as_exact_ones():
    fleet = Watched(rounds=12, clip=10, placement={"name": "random", "roots": 4})
    change = fleet.ledger.contribution("c0", 1)[1]
    fleet.ledger.contribution = lambda name, round: (1, change, np.zeros(2, np.int64))
    progress = [np.vdot(model["w"], change) / np.linalg.norm(change) for model in fleet.run().ledger.models]
    assert progress[12] - progress[6] > 0.9 * 6 * 10
    assert progress[12] <= 12 * 10


def test_a_late_client_sends_a_compact_update():
    fleet = Watched(staleness=10, rounds=6)
    fleet.work_seconds = lambda party, phase: (phase == "train") * (3 if party.name == "c0" else 1)
    assert any(record.late for record in fleet.run().ledger.records)
    assert max(fleet.uploads.values()) < WHOLE / 4


def test_a_client_that_missed_models_gets_the_cheaper_of_their_differences_and_the_whole():
    fleet = Checked(clients=8, size=4000, fraction=0.25, rounds=30, evaluate_every=30).run()
    chains = [size for (_, behind), size in fleet.offered.items() if behind > 1 and size != WHOLE]
    assert 16_000 * 0.5 < max(chains) < 16_000
    assert fleet.wholes()


def test_a_newcomer_catches_up_by_differences():
    fleet = Checked(rounds=6)
    fleet.work_seconds = lambda party, phase: 1
    fleet.clock.later(9, fleet.start_client, "new")
    assert "new" in fleet.run().ledger.records[-1].contributors
    assert "new" not in fleet.ledger.records[1].contributors
    assert not fleet.wholes()


def test_a_resumed_coordinator_sends_no_model_that_the_clients_hold():
    fleet = Checked(rounds=4)
    fleet.work_seconds = lambda party, phase: 5 * (phase == "train")

    def restart():
        fleet.party(COORDINATOR).kill()
        fleet.offered.clear()
        fleet.start_coordinator()

    fleet.clock.later(15, restart)
    assert fleet.run().offered[2, 0] == 0
    assert not fleet.wholes()


def test_a_client_that_gets_damaged_differences_loads_only_the_whole_model():
    fleet = Checked()
    publish = fleet.broker.publish

    def damaging(party, effect):
        chunk = effect.message
        if party.name == COORDINATOR and isinstance(chunk, Chunk) and chunk.header.id.attempt == 1:
            damaged = replace(chunk, body=bytes(chunk.body[:-1]) + bytes([chunk.body[-1] ^ 1]))
            effect = replace(effect, message=damaged) if chunk.header.id.round == 2 else effect
        publish(party, effect)

    fleet.broker.publish = damaging
    assert fleet.run().wholes() == [2]
    assert [record.attempts for record in fleet.ledger.records] == [1, 1, 1]


@pytest.mark.parametrize(("shared", "large"), [(True, False), (True, True), (False, False)])
def test_first_weights_that_all_hold_are_not_sent_and_others_are_rounded(shared, large, monkeypatch):
    monkeypatch.setattr(first_model, "_LARGE", SIZE // 2 if large else SIZE * 2)
    fleet, work = Watched(rounds=1), Party.work
    first = fleet.ledger.models[0]
    first["w"] = np.random.default_rng(0).standard_normal((200, 200), np.float32)

    def seeding(party, phase, round):
        update = work(party, phase, round)
        return replace(update, weights=Weights.of(party.model)) if phase == "seed" else update

    def start_client(name):
        Fleet.start_client(fleet, name)
        random = np.random.default_rng(int(name[1:]) * (not shared))
        fleet.party(name).model = first | {"w": random.standard_normal((200, 200), np.float32)}

    loaded = []
    monkeypatch.setattr(Party, "work", seeding)
    fleet.start_client, fleet.ledger.check_loaded = (
        start_client,
        lambda name, model: loaded.append(model["w"]),
    )
    fleet.run()
    sent = max(size for (round, _), size in fleet.offered.items() if round == 0)
    assert all(np.array_equal(own, loaded[0]) for own in loaded[:4])
    assert np.array_equal(loaded[0], first["w"]) == (shared and not large)
    assert not shared or abs(loaded[0] - first["w"]).max() < 0.02
    assert sent == 0 if shared else 0 < sent < WHOLE / 7


@pytest.mark.parametrize("roots", [1, 4])
@pytest.mark.parametrize(("step", "spread"), [(0.5, 0.3), (0.5, 0), (1, 0)])
def test_a_federation_that_falls_behind_spends_more_and_learns_as_much(roots, step, spread):
    """Each client takes a step to an optimum of its own, which is noise, so no bit can be spared."""
    fleet, random = Watched(rounds=15, placement={"name": "random", "roots": roots}), np.random.default_rng(0)
    shape = fleet.ledger.models[0]["w"].shape
    common = random.standard_normal(shape, np.float32)
    optima = {name: common + spread * random.standard_normal(shape, np.float32) for name in fleet.names}
    fleet.ledger.contribution = lambda name, round: (
        1,
        (optima[name] - fleet.ledger.models[round - 1]["w"]) * step,
        np.zeros(2, np.int64),
    )
    error = fleet.run().ledger.models[-1]["w"] - np.mean(list(optima.values()), axis=0)
    assert np.mean(error**2) < 0.02 * 0.3**2
    assert fleet.uploads[8] > 2 * fleet.uploads[1]
