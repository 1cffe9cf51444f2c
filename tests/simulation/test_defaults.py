"""With no option set, a run gives the right model, and blames the right party. On the virtual clock."""

import copy
import re
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from sdflmq_pso.client.commands import Work
from sdflmq_pso.metrics import Mean
from sdflmq_pso.protocol.messages import Role
from sdflmq_pso.protocol.topics import COORDINATOR
from tests.simulation.fleet import Fleet
from tests.simulation.parties import Party


def clients(number):
    return {f"c{index}": {} for index in range(number)}


def changing(fleet, change):
    """`change` gives a client's examples and the factor on its change in a round. The ledger uses it too."""
    usual = fleet.ledger.contribution

    def contribution(name, round):
        examples, factor = change(name, round)
        return examples, usual(name, round)[1] * np.float32(factor), usual(name, round)[2]

    fleet.ledger.contribution = contribution
    return fleet


OPTIONS = [{}, {"mask": True}, {"grace": 5}, {"codec": "int8"}, {"placement": {"roots": "auto"}}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("diverged", [["c0"], ["c1", "c5"]])
@pytest.mark.parametrize("factor", [1e6, 1e30])
def test_a_client_that_diverges_is_left_out_and_named(options, diverged, factor):
    fleet = Fleet(clients(7), **options)
    changing(fleet, lambda name, round: (3, factor if name in diverged and round != 2 else 1)).run()
    honest = sorted(set(fleet.names) - set(diverged))
    assert [record.contributors for record in fleet.journal] == [honest, fleet.names, honest]
    assert sorted(name for name, why in fleet.journal[0].failed.items() if "diverged" in why) == diverged
    assert fleet.work["train"] == 21


def test_a_late_update_that_diverges_never_stands_in(caplog):
    fleet = changing(
        Fleet(clients(4), staleness=10, rounds=8), lambda name, _: (3, 1e6 if name == "c0" else 1)
    )
    fleet.work_seconds = lambda party, phase: (phase == "train") * (4 if party.name == "c0" else 1)
    assert not any(record.late for record in fleet.run().journal)
    assert "the late update of c0 for round 1 is left out: it diverged" in caplog.text


def test_two_clients_of_which_one_diverges_fail_the_run_and_commit_nothing():
    fleet = changing(Fleet(clients(2)), lambda name, _: (3, 1e6 if name == "c0" else 1)).run()
    assert (fleet.commits, "c0: it diverged" in fleet.failure) == ([], True)


SKEWED = {
    "one has far more data, and moves as much further": lambda big: (10_000, 1) if big else (1, 2e-4),
    "the others have nothing to learn": lambda big: (3, 1 if big else 0),
    "one moves 900 times as far": lambda big: (3, 1 if big else 1 / 900),
}


@pytest.mark.parametrize("case", SKEWED)
def test_an_honest_skewed_fleet_loses_nothing(case):
    fleet = Fleet(clients(5), max_examples=10**6)
    changing(fleet, lambda name, _: SKEWED[case](name == "c0")).run()
    assert [(record.contributors, record.attempts) for record in fleet.journal] == [(fleet.names, 1)] * 3


def test_a_change_that_is_shorter_than_the_model_is_never_a_divergence():
    """The others have converged, and one meets new data."""
    fleet = changing(
        Fleet(clients(4)), lambda name, round: (3, 1 if round == 1 else 0.01 if name == "c0" else 1e-6)
    )
    assert [record.contributors for record in fleet.run().journal] == [fleet.names] * 3


@pytest.mark.parametrize("options", [{}, {"fraction": 0.3}, {"grace": 1}, {"mask": True}], ids=str)
@pytest.mark.parametrize("resumed", [False, True])
def test_the_quorum_is_a_majority_of_those_who_began(options, resumed):
    fleet = Fleet(clients(8), rounds=40, round_timeout=30, **options)
    fleet.work_seconds = lambda party, phase: 2 * (phase == "train")
    for index in range(6):
        fleet.clock.later(8 + 9 * index, lambda index=index: fleet.party(f"c{index}").kill())
    if resumed:
        fleet.clock.later(32, lambda: (fleet.party(COORDINATOR).kill(), fleet.start_coordinator()))
    fleet.run()
    assert re.search("of (the )?5 clients", fleet.failure)
    assert max(fleet.commits) < 8 + 9 * 3 + 6


def test_a_client_that_has_not_trained_is_told_the_usual_weight_of_an_evaluation(monkeypatch):
    told, perform = [], Party._perform
    monkeypatch.setattr(
        Party, "_perform", lambda party, effect: (told.append(effect), perform(party, effect))
    )
    changing(Fleet(clients(6), fraction=0.3), lambda *_: (4, 1)).run()
    assert {work.mean_examples for work in told if isinstance(work, Work) and work.phase == "test"} == {4}


@pytest.mark.parametrize("will", [True, False])
@pytest.mark.parametrize("epoch", [1, 2])
def test_clients_follow_a_coordinator_whose_folder_was_restored_from_a_copy(will, epoch):
    fleet, copies = Fleet(clients(3), rounds=12, round_timeout=600), []
    fleet.work_seconds = lambda party, phase: 2 * (phase == "train")

    def replace_coordinator():
        party = fleet.party(COORDINATOR)
        party.kill() if will else setattr(party, "alive", False)
        fleet.start_coordinator()

    def restore():
        fleet._saved, fleet._epochs = copies[0], count(epoch)
        kept = fleet._saved.record.round
        del fleet.ledger.models[kept + 1 :], fleet.ledger.records[kept:]
        replace_coordinator()

    fleet.clock.later(7, lambda: (copies.append(copy.deepcopy(fleet._saved)), replace_coordinator()))
    fleet.clock.later(11 if will else 33, restore)
    fleet.run()
    assert [(record.contributors, record.failed) for record in fleet.ledger.records] == [
        (fleet.names, {})
    ] * 12
    assert fleet.commits[-1] < 100


def test_first_weights_are_refused_once_there_has_been_a_global_model():
    fleet = Fleet(clients(3), mask=True)
    publish = fleet.publish

    def ask_for_first_weights_too(party, effect):
        publish(party, effect)
        if isinstance(role := effect.message, Role) and role.phase == "train" and role.masking:
            for step, model in enumerate((None, role.model), 1):
                id = role.id.model_copy(update={"sequence": role.id.sequence + step * 1000})
                seed = role.model_copy(update={"phase": "seed", "model": model, "id": id, "parent": None})
                publish(party, replace(effect, message=seed))

    fleet.publish = ask_for_first_weights_too
    fleet.run()
    assert (fleet.work["train"], fleet.work["seed"]) == (3, 1)


@pytest.mark.parametrize("options", [{}, {"grace": 1, "train_timeout": 60}], ids=str)
def test_the_last_evaluation_says_whom_it_lacks(options, caplog):
    fleet = Fleet(clients(4), rounds=1, round_timeout=30, **options)
    fleet.work_seconds = lambda party, phase: 400 * (phase == "test" and party.name == "c3")
    fleet.metrics_of = lambda name: {"loss": Mean(1, 1)}
    assert list(fleet.run().journal[-1].clients) == ["c0", "c1", "c2"]
    assert "the last evaluation leaves out c3" in caplog.text
