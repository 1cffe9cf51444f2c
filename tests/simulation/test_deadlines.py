"""How long a party waits for its broker, its quorum or its coordinator, on the virtual clock."""

import math

import pytest

from sdflmq_pso.protocol.messages import Presence
from sdflmq_pso.protocol.topics import COORDINATOR
from tests.simulation.fleet import Fleet
from tests.simulation.network import Link

TIMEOUT, TRAINING = 30, 25


class Training(Fleet):
    def __init__(self, seed, quorum=3, **config):
        super().__init__(
            {name: {} for name in "abc"}, seed=seed, round_timeout=TIMEOUT, quorum=quorum, **config
        )

    def work_seconds(self, party, phase):
        return TRAINING if phase == "train" else 0.001


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("outage", [20, math.inf])
def test_a_frozen_coordinator_still_gives_its_broker_a_round_timeout(seed, outage):
    fleet = Training(seed)
    fleet.clock.later(5, fleet.broker.restart, outage, True)
    fleet.clock.later(10, lambda: setattr(fleet.party(COORDINATOR), "frozen_until", 50))
    fleet.run()
    assert fleet.failure == (None if outage < TIMEOUT else "the broker has been out of reach for 30 s")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("away", [20, 40])
def test_a_quorum_that_is_lost_late_in_a_round_has_a_round_timeout_to_come_back(seed, away):
    fleet = Training(seed)
    fleet.clock.later(TRAINING, lambda: fleet.party("a").kill())
    fleet.clock.later(TRAINING + away, fleet.start_client, "a")
    fleet.run()
    if away < TIMEOUT:
        assert [record.contributors for record in fleet.journal] == [["a", "b", "c"]] * 3
    else:
        assert "has 2 of the 3 clients that its quorum needs" in fleet.failure


def test_a_retained_status_does_not_renew_the_patience_of_a_client_that_keeps_reconnecting():
    fleet = Training(0)
    fleet.clock.later(5, fleet.broker.restart, 1, True)  # So the coordinator leaves no last will.
    fleet.clock.later(5.5, lambda: fleet.party(COORDINATOR).kill())
    fleet.every(10, fleet.reset, "a")
    fleet.start_coordinator()
    fleet.start_client("a")
    while fleet.clock.now < fleet.patience + 20:
        fleet.clock.step()
    assert "for 90 s" in str(fleet.party("a").end)


@pytest.mark.parametrize("period", [4, 15])
def test_a_silent_client_is_lost_although_the_coordinators_link_keeps_resetting(period):
    fleet = Training(0, quorum=2, train_timeout=10 * TIMEOUT)
    fleet.clock.later(10, lambda: setattr(fleet.party("a"), "alive", False))
    fleet.every(period, fleet.reset, COORDINATOR)
    fleet.run()
    assert fleet.journal[0].contributors == ["b", "c"]
    assert fleet.commits[0] < 2 * TIMEOUT


@pytest.mark.parametrize("seed", range(3))
def test_a_coordinator_that_reconnects_asks_again_who_is_ready(seed):
    """The first answer falls into a reset, and so does each that a heartbeat brings about."""

    class Unlucky(Fleet):
        answers, beat_at = 0, -1

        def publish(self, party, effect):
            super().publish(party, effect)
            if party.name == "a" and isinstance(effect.message, Presence):
                if not effect.message.readiness:
                    self.beat_at = self.clock.now
                    return
                self.answers += 1
                if self.answers == 1 or self.clock.now - self.beat_at < 0.3:
                    self.clock.later(0.05, self.reset, COORDINATOR)

    links = {"a": {"latency": 0.1}, "b": {}}
    fleet = Unlucky(links, seed=seed, round_timeout=TIMEOUT, start_timeout=TIMEOUT)
    fleet.links[COORDINATOR] = Link(fleet.clock, latency=0.02)
    fleet.run()
    assert [record.contributors for record in fleet.journal] == [["a", "b"]] * 3


@pytest.mark.parametrize(
    ("quorum", "upload", "contributors"), [(3, 45, ["a", "b", "c"]), (2, 45, ["a", "b"]), (3, 75, None)]
)
def test_an_upload_that_the_quorum_needs_gets_one_more_round_timeout(quorum, upload, contributors):
    size = 100_000
    fleet = Fleet(
        {"a": {}, "b": {}, "c": {"up": 4 * size / upload}},
        unwilling=["c"],
        ledger={"size": size},
        chunk_bytes=4000,
        round_timeout=TIMEOUT,
        quorum=quorum,
        rounds=1,
    ).run()
    if contributors:
        assert fleet.journal[0].contributors == contributors
    else:
        assert "c: it missed the round timeout" in fleet.failure
