"""Robust rules in whole runs, with trees, faults and deadlines. On the virtual clock."""

from collections import defaultdict

import numpy as np
import pytest

from sdflmq_pso.aggregation.robust.trimming import TrimmedMean
from sdflmq_pso.protocol.transfer import separate
from tests.robust.test_rules import reference
from tests.simulation.fleet import Fleet
from tests.simulation.test_defaults import changing, clients


def subtrees(record):
    found = defaultdict(list)
    for name in sorted(record.parent):
        root = name
        while record.parent[root]:
            root = record.parent[root]
        found[root].append(name)
    return [found[root] for root in sorted(found)]


def robust(count, rule="median", tolerance=1e-5, **settings):
    """c0 sends a reversed change, and claims nearly all examples. Each model is checked against NumPy."""
    fleet = Fleet(clients(count), aggregate=rule, **settings)
    ledger = changing(
        fleet, lambda name, _: (10**6, -9) if name == "c0" else (1 + int(name[1:]) % 3, 1)
    ).ledger

    def commit(record, model):
        means = []
        for names in subtrees(record):
            examples, changes, _ = zip(*(ledger.contribution(n, record.round) for n in names), strict=True)
            means.append(np.average(changes, axis=0, weights=examples).ravel())
        expected = reference(rule, np.array(means), max(1, len(record.parent) // 5))
        np.testing.assert_allclose((model["w"] - ledger.models[-1]["w"]).ravel(), expected, atol=tolerance)
        assert sum(record.weights.values()) == pytest.approx(1, abs=1e-4)
        ledger.models.append({key: values.copy() for key, values in model.items()})
        ledger.records.append(record)

    ledger.commit = commit
    return fleet


def sizes(fleet):
    assert fleet.run().finished
    return [sorted(map(len, subtrees(record))) for record in fleet.journal]


@pytest.mark.parametrize("rule", ["median", "trimmed-mean", "krum"])
@pytest.mark.parametrize("options", [{}, {"placement": {"roots": "auto"}}, {"grace": 5}], ids=str)
def test_everyone_is_a_root_by_default(rule, options):
    assert sizes(robust(6, rule, **options)) == [[1] * 6] * 3


@pytest.mark.parametrize("codec", ["fp16", "int8"])
def test_a_lossy_codec_only_rounds(codec):
    assert sizes(robust(5, codec=codec, tolerance=0.1)) == [[1] * 5] * 3


@pytest.mark.parametrize("placement", ["pso", "random"])
def test_roots_are_equal_buckets_that_are_drawn_anew(placement):
    fleet = robust(14, placement={"name": placement, "roots": 4})
    assert sizes(fleet) == [[3, 3, 4, 4]] * 3
    assert len({str(sorted(subtrees(record))) for record in fleet.journal}) == 3


def test_a_fixed_tree_keeps_its_subtrees():
    tree = {"c0": "c1", "c2": "c1", "c3": "c1", "c4": None, "c5": None}
    assert sizes(robust(6, placement={"name": "fixed", "tree": tree, "roots": 3})) == [[1, 1, 4]] * 3


@pytest.mark.parametrize(
    ("sites", "expected"), [("aabbc", [1, 2, 2]), ("aaa", [1, 1, 3]), ("aaabb", [1] * 5)]
)
def test_a_site_is_one_update_unless_that_leaves_too_few_to_compare(sites, expected):
    at = dict(zip(clients(5), sites, strict=False))
    assert sizes(robust(5, at=at, sites={site: {} for site in sites})) == [expected] * 3


def test_a_client_that_lies_about_its_steps_stretches_nobody_elses_update():
    fleet = robust(5, round_budget=1)
    fleet.ledger.steps = lambda name, _: 10**6 if name == "c0" else 10
    fleet.ledger.commit = lambda record, model: (
        fleet.ledger.records.append(record),
        fleet.ledger.models.append(model),
    )
    fleet.run()
    assert {scale for (name, _), scale in fleet.ledger.scales.items() if name != "c0"} == {1}


@pytest.fixture
def held(monkeypatch):
    """The number of chunks that the coordinator keeps, after each one. It has room for four from each."""
    monkeypatch.setattr(separate, "AHEAD_BYTES", 6 * 4 * 8000)
    counts, take = [], TrimmedMean.take

    def counting(self, *chunk):
        take(self, *chunk)
        counts.append(sum(map(len, self._waiting.values())))

    monkeypatch.setattr(TrimmedMean, "take", counting)
    monkeypatch.setattr("sdflmq_pso.coordinator.phases.attempt.unasked_chunks", lambda *_: 2)
    monkeypatch.setattr("sdflmq_pso.coordinator.phases.attempt.MAX_OPEN_ROOTS", 2)
    return counts


LARGE = {"ledger": {"size": 60_000}, "chunk_bytes": 8000, "round_timeout": 60, "rounds": 2}


def test_early_roots_wait_for_a_slow_one_and_so_take_little_memory(held):
    fleet = robust(6, **LARGE)
    fleet.work_seconds = lambda party, phase: 30 * (phase == "train" and party.name == "c3")
    fleet.every(7, lambda: fleet.finished or fleet.reset("c1"))
    assert sizes(fleet) == [[1] * 6] * 2
    assert len(held) == 2 * 6 * 33
    assert max(held) <= 6 * 4


def test_roots_that_were_kept_waiting_are_not_blamed_for_the_deadline(held):
    fleet = robust(6, **LARGE)
    fleet.work_seconds = lambda party, phase: 70 * (phase == "train" and party.name == "c3")
    first = fleet.run().journal[0]
    assert (list(first.failed), len(first.contributors)) == (["c3"], 5)
