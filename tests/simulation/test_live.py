"""What a service's clients go through, on the virtual clock."""

import gc
from collections import Counter

import numpy as np
import pytest

from sdflmq_pso.client.live_download import LiveDownload
from sdflmq_pso.protocol.events import Quit, Wake
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.store.live_version import LiveVersion
from tests.security.sealed_world import Sealing
from tests.simulation.ledger import BrokenPromise, Ledger
from tests.simulation.live_world import PAUSE, LiveWorld
from tests.simulation.network import Link
from tests.simulation.world import play

SEEDS = 8


def calm(names=("c0", "c2", "c3", "c4"), at=None, **settings):
    """A world without faults, on fast links, whose first version is live."""
    world = LiveWorld(0, faults=False, **{"mask": False} | settings)
    world.names, world.links, world._at = list(names), {}, at or {}
    world.broker.sites = {site: Link(world.clock) for site in (at or {}).values()}
    world.config = world.config.model_copy(update={"min_clients": 3, "fraction": 1})
    world.ledger = Ledger("json", size=world.SIZE)
    world.start()
    runs(world, 1)
    return world


def runs(world, count):
    world.training, goal = True, len(world.versions) + len(world.failed_runs) + count
    while len(world.versions) + len(world.failed_runs) < goal:
        world.wait(1)
    world.training = False
    world.wait(PAUSE)


def put_live(world, size):
    weights = {"w": np.random.default_rng(0).random(size, np.float32)}
    world.set_live(LiveVersion(99, None, {}, {}, weights))
    world.party(COORDINATOR).hear(Wake())


def test_every_client_ends_with_the_live_version_under_random_faults():
    worlds = [play(seed, LiveWorld) for seed in range(SEEDS)]
    assert {"rollback", "bad_data", "lost_disk", "restart"} <= {
        own for world in worlds for own in world.struck
    }
    assert {world.config.mask for world in worlds} == {False, True}


@pytest.mark.parametrize("seed", [900_007, 900_289])
def test_a_late_presence_does_not_hide_the_version_that_a_client_uses(seed):
    """With these seeds, an old presence reaches the coordinator after the one with the last version."""
    assert not play(seed, LiveWorld).behind()


def test_the_same_holds_beneath_the_seal(monkeypatch):
    Sealing(monkeypatch)
    for seed in range(SEEDS, SEEDS + 2):
        assert play(seed, LiveWorld).comparisons


def test_a_client_that_takes_only_higher_numbers_is_caught(monkeypatch):
    begin = LiveDownload._begin

    def planted(self, offer, job):
        if offer.id.round > (self.installed.live or 0):
            begin(self, offer, job)

    world = calm()
    while len(world.went_live) < 2:
        runs(world, 1)
    monkeypatch.setattr(LiveDownload, "_begin", planted)
    world._fault_rollback()
    with pytest.raises(BrokenPromise, match="lack the live version"):
        world.settle()


@pytest.mark.parametrize("mask", [False, True])
def test_a_comparison_pools_only_the_clients_that_scored_both(mask):
    world = calm(mask=mask)
    del world.disks["c4"]
    runs(world, 1)
    assert [own.clients for own in world.comparisons] == [["c0", "c2", "c3"]]


def test_a_client_that_cannot_prepare_sits_one_run_out_and_too_many_fail_it():
    world = calm()
    world.broken = {"c4": 1}
    runs(world, 1)
    world.broken = {"c3": 1, "c4": 1}
    runs(world, 2)
    assert [len(record.contributors) for record in world.ledger.records] == [4, 4, 3, 3, 4, 4]
    assert world.failed_runs == ["only 2 of 3 clients are ready (c3: its file is damaged)"]
    assert all(party.alive for party in world.parties)


def test_clients_outlast_a_stopped_service_and_a_week_without_it():
    world = calm()
    world.ended = lambda party: None
    world.party(COORDINATOR).hear(Quit())
    world.wait(PAUSE)
    before = sum(world.links[name].up.bytes for name in world.names)
    world.wait(7 * 86_400)
    assert sum(world.links[name].up.bytes for name in world.names) == before
    world.start_coordinator()
    runs(world, 1)
    assert world.ledger.records[-1].contributors == world.names


def test_a_version_that_is_cut_off_half_way_is_never_installed():
    world = calm()
    stored, link = dict(world.disks), world.links["c0"]
    link.down.rate, before = 2000, link.down.bytes
    put_live(world, 10_000)
    world.wait(10)
    assert link.down.bytes - before > 15_000
    world.party(COORDINATOR).kill()
    world.wait(600)
    assert world.disks["c0"] == stored["c0"]
    assert world.disks["c2"] != stored["c2"]
    world.start_coordinator()
    world.settle()


def test_a_version_crosses_a_sites_link_once_also_for_a_client_that_comes_later():
    names = ["c0", "c2", "c3", "c4"]
    world = calm(names, dict.fromkeys(names, "a"))
    world.party("c4").kill()
    world.wait(30)
    before = world.broker.sites["a"].down.bytes
    put_live(world, 50_000)
    world.wait(30)
    world.start_client("c4")
    world.settle()
    # In base64 and chunks of 1,000 bytes, a version takes up to 1.8 times its size.
    assert 200_000 < world.broker.sites["a"].down.bytes - before < 400_000


@pytest.mark.parametrize("mask", [False, True])
def test_no_party_grows_with_the_number_of_runs(mask, monkeypatch):
    monkeypatch.setattr("sdflmq_pso.client.keyring.KEPT_ANSWERS", 8)

    def size():
        """The objects that the machines hold, short of the world that watches them. Small ints are shared."""
        seen, waiting = {id(world)}, [party.machine for party in world.parties]
        while waiting:
            if id(own := waiting.pop()) not in seen and not isinstance(own, int | type | type(gc)):
                seen.add(id(own))
                held = (getattr(own, "__closure__", None) or ()) if callable(own) else gc.get_referents(own)
                waiting += held
        return len(seen)

    world = calm(mask=mask)
    runs(world, 4)
    before = size()
    runs(world, 8)
    assert Counter(len(own.clients) for own in world.comparisons) == {4: 12}
    assert size() <= before + 4
