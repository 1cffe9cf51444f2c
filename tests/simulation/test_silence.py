"""A client that has nothing to do sends and receives next to nothing. On the virtual clock."""

import pytest

from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer_messages import Chunk
from tests.simulation.fleet import Fleet
from tests.simulation.test_links import alike, link

HOUR = 3600


def traffic(fleet, name):
    return fleet.links[name].up.bytes + fleet.links[name].down.bytes


def wait(fleet, seconds):
    end = fleet.clock.now + seconds
    fleet.clock.at(end, int)
    while fleet.clock.now < end:
        fleet.clock.step()


def test_a_client_without_a_coordinator_is_silent():
    fleet = Fleet({"a": {}})
    fleet.patience = 1000 * HOUR
    fleet.start_client("a")
    wait(fleet, 1)
    before = traffic(fleet, "a")
    wait(fleet, 720 * HOUR)
    assert (traffic(fleet, "a"), fleet.party("a").alive) == (before, True)


@pytest.mark.parametrize("site", [None, "a"])
def test_a_client_whose_coordinator_waits_costs_a_megabyte_a_month_and_is_there_when_the_run_begins(site):
    fleet = Fleet({"a": {}, "b": {}}, at={"a": site}, sites={"a": {}})
    fleet.start_coordinator()
    fleet.start_client("a")
    wait(fleet, 1)
    before = traffic(fleet, "a")
    wait(fleet, 3 * HOUR + 1)
    assert 0 < (traffic(fleet, "a") - before) * 240 < 1e6
    fleet.start_client("b")
    wait(fleet, 2)
    assert [record.contributors for record in fleet.journal] == [["a", "b"]] * 3


@pytest.mark.parametrize(("will", "patiences"), [(True, 1), (False, 7)])
def test_a_client_on_standby_notices_that_its_coordinator_has_gone(will, patiences):
    fleet = Fleet({"a": {}, "b": {}})
    fleet.start_coordinator()
    fleet.start_client("a")
    wait(fleet, 10)
    fleet.party(COORDINATOR).kill() if will else setattr(fleet.party(COORDINATOR), "alive", False)
    wait(fleet, patiences * fleet.patience - 20)
    assert fleet.party("a").alive
    wait(fleet, 21)
    assert "no coordinator" in str(fleet.party("a").end.error)


class Sampled(Fleet):
    """Nobody evaluates. `heard` has the round under way and the message, for all that reaches each client."""

    def __init__(self, links, **settings):
        super().__init__(links, rounds=6, fraction=0.1, ledger={"size": 20_000}, **settings)
        self.heard, deliver = {name: [] for name in [*links, COORDINATOR]}, self.broker._deliver

        def note(party, session, topic, payload):
            self.heard[party.name].append((len(self.commits) + 1, payload))
            deliver(party, session, topic, payload)

        self.broker._deliver = note

    def evaluates(self, name):
        return ()

    def work_seconds(self, party, phase):
        return 20 * (phase == "train")


@pytest.mark.parametrize("options", [{}, {"codec": "int8"}, {"mask": True}, {"grace": 1}], ids=str)
@pytest.mark.parametrize("site", [None, "a"])
def test_a_client_that_was_not_drawn_gets_no_model_and_no_message(options, site):
    links = alike(40, 100)
    fleet = Sampled(links, at=dict.fromkeys(links, site), sites={"a": link(100)}, **options).run()
    drawn = {record.round: record.contributors for record in fleet.journal}
    for name in fleet.names:
        # The first round has the job, and the seventh the last model. A standby follows its own round.
        allowed = {1, 7, *(round + after for round in drawn if name in drawn[round] for after in (0, 1))}
        assert {round for round, _ in fleet.heard[name]} <= allowed
        with_model = {round for round, payload in fleet.heard[name] if payload.startswith(b'{"kind":"chunk"')}
        assert with_model == {7, *(round for round in drawn if name in drawn[round])}
        assert fleet.party(name).model["w"].tolist() == fleet.ledger.models[-1]["w"].tolist()


def test_the_drawn_clients_share_one_stream():
    fleet, chunks = Sampled(alike(40, 100)), []
    publish = fleet.publish
    fleet.publish = lambda party, effect: (
        chunks.append((party.name, effect.message)),
        publish(party, effect),
    )
    fleet.run()
    assert (
        sum(own.size for name, own in chunks if name == COORDINATOR and isinstance(own, Chunk)) == 7 * 80_016
    )
