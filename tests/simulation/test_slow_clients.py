import logging
import math

import pytest

from sdflmq_pso.aggregation.stand_in import StandIn
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer_messages import Offer
from tests.simulation.fleet import Fleet
from tests.simulation.ledger import BrokenPromise
from tests.simulation.slow_world import SlowWorld
from tests.simulation.world import play

NAMES = [f"c{index}" for index in range(6)]


class Uneven(Fleet):
    """A round's training takes 1 s, but `slow` seconds at c0."""

    def __init__(self, slow=20, links=None, **settings):
        super().__init__({name: {} for name in NAMES} | (links or {}), **{"round_timeout": 30} | settings)
        self._slow = slow

    def work_seconds(self, party, phase):
        return 0.01 if phase != "train" else self._slow if party.name == "c0" else 1


def test_the_stated_rules_hold_under_random_faults():
    records = [record for seed in range(25) for record in play(seed, SlowWorld).ledger.records]
    assert sum(bool(record.late) for record in records) > 10
    assert sum(bool(record.clipped) for record in records) > 10


def test_a_stand_in_that_is_not_a_difference_is_caught(monkeypatch):
    of = StandIn.of.__func__
    planted = classmethod(lambda cls, update, base, round: of(cls, update, base.zeros(base.schema), round))
    monkeypatch.setattr(StandIn, "of", planted)
    with pytest.raises(BrokenPromise, match="off its contributors"):
        Uneven(slow=4, staleness=10, rounds=12).run()


def test_a_late_client_costs_only_the_grace_and_is_warned_about(caplog):
    with caplog.at_level(logging.WARNING):
        fleet = Uneven(slow=3, grace=0.5, rounds=12).run()
    for record in fleet.ledger.records:
        assert (record.attempts, record.failed, record.contributors) == (1, {}, NAMES[1:])
        assert record.missed == ["c0"]
        assert record.delay < 1.6
    assert "c0 was asked 3 times and has counted in no round" in caplog.text
    assert "c0" in fleet.journal[-1].clients
    assert fleet.party("c0").model["w"].tolist() == fleet.ledger.models[-1]["w"].tolist()


@pytest.mark.parametrize("site", [None, "a"])
def test_a_late_update_travels_once_and_counts_in_every_round(site):
    at = dict.fromkeys(NAMES[:3], site)
    fleet = Uneven(slow=8, staleness=20, rounds=20, at=at, sites={"a": {}}, codec="int8").run()
    first = next(record.round for record in fleet.journal if record.late)
    assert first < 10
    assert all("c0" in record.contributors for record in fleet.journal[first:])
    assert all("c0" not in record.parent for record in fleet.journal)
    updates = {record.round - record.late["c0"] for record in fleet.journal if record.late}
    assert (
        len(updates) <= sum(bool(r.bytes.get("c0", {}).get("up")) for r in fleet.journal) <= len(updates) + 1
    )
    assert math.isclose(sum(fleet.journal[-1].weights.values()), 1, abs_tol=1e-5)


@pytest.mark.parametrize("settings", [{"staleness": 20}, {"grace": 0}])
def test_a_late_client_takes_the_next_model_as_soon_as_it_is_done(settings):
    fleet = Uneven(slow=5, links={"c0": {"latency": 0.01}}, rounds=20, **settings)
    publish, sent = fleet.publish, []
    fleet.publish = lambda party, effect: (sent.append(effect.message), publish(party, effect))
    assert len(fleet.run().party("c0").loaded_at) > 3
    assert not [
        own for own in sent if isinstance(own, Offer) and own.id.round and not own.examples and own.sent
    ]


def test_an_update_that_comes_while_its_own_round_is_summed_leaves_no_gap():
    links = {name: {"latency": 0.1} for name in NAMES[1:]}
    journal = Uneven(slow=1.4, links=links, staleness=30, grace=0, quorum=5, rounds=8).run().journal
    assert [record.late for record in journal[1:]] == [{"c0": 1}] * 7


def test_a_stand_in_stops_counting_when_its_client_has_gone():
    fleet = Uneven(slow=4, staleness=30, rounds=20)
    fleet.clock.later(12, lambda: fleet.party("c0").kill())
    late = [bool(record.late) for record in fleet.run().journal]
    assert any(late[:10])
    assert not any(late[-4:])


def test_a_stand_in_outlasts_its_coordinator():
    fleet = Uneven(slow=8, staleness=30, rounds=14)
    fleet.clock.later(15, lambda: (fleet.party(COORDINATOR).kill(), fleet.start_coordinator()))
    fleet.run()
    first = next(record.round for record in fleet.ledger.records if record.late)
    assert fleet.commits[first - 1] < 15 < fleet.commits[-1]
    assert all(record.late for record in fleet.ledger.records[first:])


@pytest.mark.parametrize("link", [{"down": 8000}, {"up": 8000}])
def test_a_client_on_a_slow_link_stands_in_too(link):
    fleet = Uneven(slow=1, links={"c0": link}, staleness=30, rounds=25, ledger={"size": 12_000}).run()
    last = fleet.ledger.records[-10:]
    assert all("c0" in record.late for record in last)
    assert sum(record.delay for record in last) < 25


def test_a_client_that_is_heard_from_may_train_past_the_round_timeout_but_not_past_its_own():
    waited = Uneven(slow=50, train_timeout=60, rounds=2).run()
    assert [record.contributors for record in waited.ledger.records] == [NAMES] * 2
    cut = Uneven(slow=50, train_timeout=40, rounds=1).run().ledger.records[0]
    assert (cut.attempts, cut.failed) == (1, {"c0": "it was still at work after 40 s"})


def test_a_client_that_was_late_does_not_aggregate():
    fleet = Uneven(slow=1, grace=0.5, rounds=10, placement={"name": "round-robin"})
    fleet.clock.later(2.01, lambda: fleet.party("c1").delays.update(train=4))
    records = fleet.run().ledger.records
    missed = next(record.round for record in records if "c1" not in record.contributors)
    assert sum("c1" in record.parent for record in records[missed:]) >= 3
    assert all("c1" not in record.parent.values() for record in records[missed:])


def test_only_the_named_clients_aggregate():
    fleet = Uneven(slow=1, aggregators=["c[34]"], rounds=6, placement={"name": "random"}).run()
    assert {parent for record in fleet.journal for parent in record.parent.values()} == {None, "c3", "c4"}
