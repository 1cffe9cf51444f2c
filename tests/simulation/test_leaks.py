"""What a masked run gives away, over all of its rounds. On the virtual clock."""

import numpy as np
import pytest

from sdflmq_pso.aggregation.masking.vector import MaskedVector
from sdflmq_pso.client.masked_contribution import MaskedContribution
from sdflmq_pso.metrics import Confusion, Mean
from sdflmq_pso.protocol.masking import ShareRequest, UnmaskRequest
from tests.simulation.fleet import Fleet
from tests.simulation.test_defaults import changing, clients
from tests.simulation.test_masks import NAMES, Noisy, Trapped


def singled_out(fleet):
    """The clients whose update, were it the same in each round, least squares would get from the sums."""
    sums = np.array(
        [[name in record.contributors for name in fleet.names] for record in fleet.journal], float
    )
    known = np.diag(np.linalg.pinv(sums) @ sums)
    return [name for name, share in zip(fleet.names, known, strict=True) if share > 1 / 3 + 1e-6]


@pytest.mark.parametrize(("size", "fraction"), [(10, 0.5), (14, 0.2)])
def test_samples_over_many_rounds_single_out_nobody_also_after_a_resume(size, fraction):
    fleet = changing(Fleet(clients(size), mask=True, fraction=fraction, rounds=16), lambda *_: (3, 1))
    fleet.work_seconds = lambda party, phase: phase == "train"
    fleet.clock.later(9, lambda: (fleet.party("coordinator").kill(), fleet.start_coordinator()))
    fleet.run()
    assert singled_out(fleet) == []
    assert {name for record in fleet.journal for name in record.contributors} == set(fleet.names)
    assert len({tuple(record.contributors) for record in fleet.journal}) > 2


def test_the_same_samples_without_groups_would_single_out_everyone():
    assert singled_out(fleet := Fleet(clients(10), fraction=0.5, rounds=16).run()) == fleet.names


def test_a_group_with_a_late_or_empty_client_is_left_out_as_a_whole():
    fleet = Fleet(clients(12), mask=True, fraction=0.5, rounds=12, grace=0.5)
    changing(fleet, lambda name, round: (0 if (name, round) == ("c1", 3) else 3, 1))
    fleet.work_seconds = lambda party, phase: 0.01 + 3 * (phase == "train" and party.name == "c2")
    assert singled_out(fleet.run()) == []
    assert all(record.contributors for record in fleet.journal)


def test_clients_without_examples_hide_nobody():
    fleet = changing(Fleet(clients(4), mask=True), lambda name, _: (3 * (name < "c2"), 1)).run()
    assert (fleet.commits, "it has no examples" in fleet.failure) == ([], True)

    fleet = changing(
        Fleet(clients(7), mask=True), lambda name, round: (3 * (name < f"c{(3, 2, 4)[round - 1]}"), 1)
    )
    assert [record.contributors for record in fleet.run().journal] == [NAMES[:3], [], NAMES[:4]]


@pytest.mark.parametrize(("with_rows", "metrics"), [(2, {}), (3, {"loss": 1.0})])
def test_clients_without_test_rows_hide_nobody(with_rows, metrics):
    fleet = Fleet(clients(5), mask=True, rounds=1)
    fleet.metrics_of = lambda name: {"loss": Mean(int(name[1]), int(name[1]) < with_rows)}
    assert fleet.run().journal[0].metrics == metrics


def test_one_model_is_never_scored_by_two_sets_of_clients():
    """In round 2 nobody has examples, so the model stays as it was, and a client is lost."""
    fleet = changing(Fleet(clients(5), mask=True, round_timeout=30), lambda _, round: (3 * (round != 2), 1))
    fleet.metrics_of = lambda name: {"loss": Mean(int(name[1]), 1)}
    fleet.work_seconds = lambda party, phase: 3 * (phase == "train")
    fleet.clock.later(7, lambda: fleet.party("c4").kill())
    assert [record.metrics for record in fleet.run().journal] == [{"loss": 2.0}, {}, {"loss": 1.5}]


def test_under_epsilon_only_the_noised_change_leaves_a_client(monkeypatch):
    vectors, outgoing = [], MaskedContribution.outgoing
    monkeypatch.setattr(
        MaskedContribution, "outgoing", lambda *given: vectors.append(sent := outgoing(*given)) or sent
    )
    fleet = Noisy(epsilon=4, delta=1e-5, clip=1)
    changing(fleet, lambda name, _: (0 if name == "c0" else 3, np.nan if name == "c1" else 1))
    fleet.metrics_of = lambda name: {"classes": Confusion(np.eye(2))}
    fleet.run()
    for record in fleet.journal:
        assert (record.contributors, record.failed) == (NAMES, {})
        assert (record.examples, record.metrics, record.clients, record.weights) == (0, {}, {}, {})
    tallies = {tuple(sent.weights._tallies) for sent in vectors if isinstance(sent.weights, MaskedVector)}
    assert (tallies, fleet.work["test"]) == ({(1, 0)}, 0)


@pytest.mark.parametrize("kind", [ShareRequest, UnmaskRequest])
def test_a_masked_round_outlasts_a_pause_within_the_round_timeout(kind):
    def pause(fleet):
        for name in NAMES[:4]:
            fleet.party(name).frozen_until = fleet.clock.now + 200

    fleet = Trapped(kind, pause, round_timeout=600).run()
    assert [len(record.contributors) >= 4 for record in fleet.journal] == [True] * 3


def test_a_client_that_is_lost_while_shares_are_exchanged_is_in_the_record():
    record = Trapped(ShareRequest, lambda fleet: fleet.kill(["c6"])).run().journal[1]
    assert (record.contributors, record.failed) == (NAMES[:6], {"c6": "it died"})
