"""What clients have to agree on: features, metrics, first weights and a frozen base."""

import math
from dataclasses import replace

import numpy as np
import pytest

from sdflmq_pso.client.commands import Prepared
from sdflmq_pso.client.machine import Client
from sdflmq_pso.metrics import Confusion, Mean
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import End, Received
from sdflmq_pso.protocol.messages import FEATURES, Job, JobAssignment, Presence, Refusal
from sdflmq_pso.protocol.topics import COORDINATOR
from tests.simulation.fleet import TOPICS, Fleet, empty_roster
from tests.simulation.parties import Party

JOB = Job(run="r", epoch=1, session="boss", number=1, task=None, params={}, seed=0, agreed={})


def clients(count):
    return {f"c{index:02}": {} for index in range(count)}


def test_a_client_that_lacks_a_needed_feature_is_refused_by_name():
    roster = empty_roster()
    roster.announce(JOB.model_copy(update={"needs": ("int8",)}), None, 0)
    (old,) = roster.see("old", None, Presence(session="i"), 0)
    (new,) = roster.see("new", None, Presence(session="j", features=FEATURES), 0)
    assert isinstance(old.message, Refusal)
    assert "'int8'" in old.message.reason
    assert isinstance(new.message, JobAssignment)
    assert list(roster.members) == ["new"]


def test_a_client_takes_no_job_that_needs_what_it_does_not_know():
    assignment = JobAssignment(to="i", job=JOB.model_copy(update={"needs": ("telepathy",)}), heartbeat=1)
    event = Received(TOPICS.inbox("c", COORDINATOR), wire.dump(assignment))
    *_, end = Client("c", TOPICS, "i").handle(event, 0)
    assert isinstance(end, End)
    assert "'telepathy'" in str(end.error)


def test_a_client_without_test_rows_leaves_the_pooled_metric_alone():
    fleet = Fleet(clients(2), rounds=1)
    fleet.metrics_of = {"c00": {"loss": Mean(math.nan, 0)}, "c01": {"loss": Mean(1, 2)}}.get
    (record,) = fleet.run().journal
    assert record.metrics == {"loss": 0.5}
    assert record.clients == {"c00": {"loss": None}, "c01": {"loss": 0.5}}


@pytest.mark.parametrize("odd", ["c00", "c03"])
@pytest.mark.parametrize("site", [None, "a"])
def test_a_confusion_matrix_of_another_size_is_left_out_and_named(odd, site, caplog):
    names = clients(4)
    fleet = Fleet(names, rounds=1, at=dict.fromkeys(names, site), sites={"a": {}})
    fleet.metrics_of = lambda name: {"classes": Confusion(np.eye(3 if name == odd else 2)), "n": Mean(1, 1)}
    (record,) = fleet.run().journal
    assert (record.contributors, record.failed, list(record.clients)) == (list(names), {}, list(names))
    assert record.metrics["classes"] == [[3, 0], [0, 3]]
    assert f"leaves out {odd}: there it is a Confusion of 3 classes" in caplog.text


def test_each_clients_figures_come_through_a_deep_tree():
    fleet = Fleet(clients(40), rounds=1, placement={"name": "random"})
    fleet.metrics_of = lambda name: {"index": Mean(int(name[1:]), 1)}
    (record,) = fleet.run().journal
    assert record.clients == {name: {"index": int(name[1:])} for name in fleet.names}


@pytest.fixture
def preparing(monkeypatch):
    """Adds to what each client has prepared."""

    def use(fields):
        hear = Party.hear

        def adding(party, event):
            hear(party, replace(event, **fields(party.name)) if isinstance(event, Prepared) else event)

        monkeypatch.setattr(Party, "hear", adding)

    return use


def test_the_first_weights_are_those_that_most_hold_and_the_rest_are_told(preparing, caplog):
    preparing(lambda name: {"first_weights": "fresh" if name == "c00" else "loaded"})
    Fleet(clients(3), rounds=1).run()
    assert "replace the different ones of c00" in caplog.text
    assert "come from c00" not in caplog.text


def test_a_client_with_another_frozen_base_is_refused(preparing):
    preparing(lambda name: {"frozen_base": "other" if name == "c00" else "usual"})
    fleet = Fleet(clients(4), rounds=1, min_clients=3, start_timeout=60)
    fleet.random.uniform = lambda *_: 0
    assert fleet.run().journal[0].contributors == ["c01", "c02", "c03"]
    assert "frozen base" in str(fleet.party("c00").end.error)
