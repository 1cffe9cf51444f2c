"""Masks, noise and bounds as a user runs them, on a real broker."""

import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.transfer_messages import Chunk
from sdflmq_pso.store.reading import read_checkpoint
from tests.api.clients import joined
from tests.runs.commands import listening

SIZE = 20_000
CHANGES = {"a": 1.0, "b": 2.0, "c": 4.0, "d": 8.0}
EXAMPLES = {"a": 271_828, "b": 314_159, "c": 161_803, "d": 141_421}


def zeros():
    return {"w": np.zeros(SIZE)}


def constant(name, step):
    step.model["w"] += CHANGES[name]
    step.submit(EXAMPLES[name], {"loss": CHANGES[name] * 0.123456})


def final(run):
    return read_checkpoint(run.folder).model.arrays()["w"]


def uploads(heard):
    """By sender, the values of its training chunks."""
    bodies = defaultdict(dict)
    for topic, payload in heard:
        message = wire.parse(payload) if payload and "/trainer/" not in topic else None
        if isinstance(message, Chunk) and message.header.id.round == 1 and not topic.endswith("coordinator"):
            body = message.body
            if message.codec == "json":
                body = np.array(list(body), np.uint64)
                body = body.astype(np.uint32) if body.max() < 2**32 else body
            bodies[topic.rpartition("/")[2], message.header.id.sequence][message.header.index] = bytes(body)
    whole = {key: b"".join(parts[n] for n in sorted(parts)) for key, parts in bodies.items()}
    return {name: data for (name, _), data in whole.items() if len(data) > SIZE}


def looks_random(data):
    counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256)
    uneven = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    return uneven < 420 and len(zlib.compress(data)) >= len(data)


@pytest.mark.parametrize(("codec", "mask"), [("json", True), ("binary", True), ("binary", False)])
def test_on_the_wire_a_constant_update_cannot_be_told_from_noise(plant, codec, mask):
    chain = {"placement": "fixed", "tree": {"a": "b", "b": "c", "c": "d"}}
    with listening(plant.broker, f"{plant.federation}-0") as (_, heard):
        run = plant.run(
            names="abcd",
            train=constant,
            model=zeros,
            score=lambda _: {"recall": fl.Mean(0.654321, 1)},
            rounds=1,
            mask=mask,
            codec=codec,
            **chain,
        )
    mean = np.average(list(CHANGES.values()), weights=list(EXAMPLES.values()))
    assert np.abs(final(run) - mean).max() < 1e-12
    assert run.rounds[0].examples == sum(EXAMPLES.values())
    assert run.rounds[0].metrics == pytest.approx({"loss": mean * 0.123456, "recall": 0.654321})
    assert {name: looks_random(data) for name, data in uploads(heard).items()} == dict.fromkeys("abcd", mask)
    assert [round(len(data) / SIZE, 1) for data in uploads(heard).values()] == [4 if mask else 8] * 4
    text = b"".join(payload for _, payload in heard if b'"chunk"' not in payload[:20])
    assert [secret in text for secret in (b":271828", b"0.654321")] == [not mask] * 2
    assert bool(run.summary["clients"]) == bool(run.rounds[0].weights) == (not mask)


def test_an_overflow_ends_the_run_with_its_cause(plant):
    def huge(name, step):
        step.model["w"] += 1e12 if name == "a" else 1e10
        step.submit(100 if name == "a" else 1)

    with pytest.raises(RunError, match="a: its update would overflow a masked sum"):
        plant.run(names="abc", train=huge, model=zeros, score=None, mask=True)


def test_the_budget_holds_across_resumes(plant):
    private = {"names": "abc", "train": constant, "model": zeros, "score": None}
    run = plant.run(rounds=2, epsilon=2, delta=1e-5, clip=1, **private)
    assert run.rounds[0].epsilon < run.rounds[1].epsilon == run.summary["epsilon"] <= 2
    assert (run.rounds[1].metrics, run.rounds[1].examples, run.metrics) == ({}, 0, {})
    more = plant.run(resume=True, rounds="+3", **private)
    assert (len(more.rounds), more.summary["stopped_early"]) == (2, True)
    assert more.summary["epsilon"] == run.summary["epsilon"]
    raised = plant.run(resume=True, rounds="+3", epsilon=2.6, **private)
    assert (len(raised.rounds), raised.summary["privacy"]["noise"]) == (3, run.summary["privacy"]["noise"])
    with pytest.raises(InputError, match="delta cannot change"):
        plant.alone(resume=True, delta=0.1)


@pytest.mark.parametrize("codec", ["json", "int8"])
def test_clipping_and_capping_bound_one_clients_pull(plant, codec):
    def train(name, step):
        step.model["w"] += -1e6 if name == "c" else 0.001
        step.submit(10**9 if name == "c" else 10)

    clip = 0.002 * SIZE**0.5
    run = plant.run(names="abc", train=train, model=zeros, rounds=1, clip=clip, max_examples=20, codec=codec)
    assert final(run) == pytest.approx((0.001 * 20 - 0.002 * 20) / 40, rel=0.01)
    record = run.rounds[0]
    assert (record.clipped, record.capped, record.weights) == (["c"], ["c"], {"a": 0.25, "b": 0.25, "c": 0.5})


@pytest.mark.parametrize(
    ("bound", "why"), [({"clip": 200}, "longer than --clip"), ({"max_examples": 200_000}, "claims more")]
)
def test_a_client_that_ignores_a_bound_is_left_out(plant, monkeypatch, bound, why):
    monkeypatch.setattr("sdflmq_pso.aggregation.bounds.Bounds.limit", lambda self, update, model: update)

    def train(name, step):
        step.model["w"] += 5 if name == "a" else 1
        step.submit(EXAMPLES[name])

    run = plant.run(names="acd", train=train, model=zeros, rounds=1, aggregators="c", **bound)
    assert run.rounds[0].contributors == ["c", "d"]
    assert why in run.rounds[0].failed["a"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mask": True}, "at least 3: raise --min-clients"),
        ({"mask": True, "staleness": 2}, "mask cannot be combined with staleness"),
        ({"epsilon": 1, "delta": 1e-5, "clip": 1, "round_budget": 1}, "combined with round_budget"),
        ({"epsilon": 1}, "epsilon needs delta and clip"),
    ],
)
def test_what_does_not_go_together_is_refused_by_name(plant, settings, cause):
    with pytest.raises(InputError, match=cause):
        plant.alone(**settings)


@pytest.mark.parametrize("given", [{"require": "mask"}, {}])
def test_a_client_that_requires_masks_leaves_a_job_without(broker, federation, tmp_path, monkeypatch, given):
    monkeypatch.setenv("SDFLMQ_REQUIRE", "" if given else "MASK")
    with (
        fl.start_coordinator(
            broker, federation=federation, min_clients=1, out=tmp_path / "run"
        ) as coordinator,
        joined(broker, federation, "a", constant, lambda _: {"model": zeros(), **given}) as clients,
    ):
        with pytest.raises(InputError, match="requires mask, but the job runs without --mask"):
            clients["a"].result(30)
        coordinator.stop()


def test_clients_that_leave_after_their_last_update_first_help_to_open_its_sum(broker, federation, tmp_path):
    def serve(name):
        with fl.join(broker, federation=federation, name=name, model=zeros()) as member:
            constant(name, next(iter(member.rounds())))

    settings = {"federation": federation, "min_clients": 3, "rounds": 1, "out": tmp_path / "run"}
    with fl.start_coordinator(broker, mask=True, **settings) as coordinator, ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, "abc"))
        assert coordinator.result(60).rounds[0].contributors == ["a", "b", "c"]


def test_rounding_to_half_precision_is_not_taken_for_a_broken_bound(plant):
    def train(name, step):
        step.model["w"] += 1
        step.submit(1)

    def model():
        return {"w": np.ones((100, 100), np.float16)}

    # Each change is clipped to 0.6 of the gap between two values, and so is rounded up to a whole one.
    run = plant.run(names="a", train=train, model=model, score=None, rounds=1, clip=60 * 2**-10, codec="int8")
    assert (run.rounds[0].contributors, run.rounds[0].clipped) == (["a"], ["a"])


def test_all_trials_of_a_search_share_one_budget(broker, federation, tmp_path):
    def options(_):
        return {"model": zeros()}

    with joined(broker, federation, "abc", constant, options):
        run = fl.tune(
            evaluate=lambda weights: {"loss": abs(weights["w"].mean() - 1)},
            broker=broker,
            federation=federation,
            min_clients=3,
            out=tmp_path / "run",
            search="grid",
            space={"lr": [0.1, 0.2]},
            rounds=2,
            objective="loss:min",
            epsilon=3,
            delta=1e-5,
            clip=1,
        )
    spent = [record.epsilon for record in run.rounds]
    assert [trial.status for trial in run.trials] == ["finished"] * 2
    assert spent == sorted(set(spent))
    assert (run.summary["privacy"]["sums"], run.summary["epsilon"]) == (4, pytest.approx(3, rel=1e-4))
