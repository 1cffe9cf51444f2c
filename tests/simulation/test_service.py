from collections import Counter

import pytest

from sdflmq_pso.service import loop, promotion
from sdflmq_pso.service.schedule import Daily
from tests.simulation.ledger import BrokenPromise
from tests.simulation.service_world import ServiceWorld
from tests.simulation.world import play

SEEDS = 10


def test_a_service_loses_nothing_under_random_faults():
    worlds = [play(seed, ServiceWorld) for seed in range(SEEDS)]
    faults = Counter(fault for world in worlds for fault in world.struck)
    assert min(faults[own] for own in ("kill at a Commit", "kill_in_promotion", "clock_change")) > 0
    outcomes = {word for world in worlds for own in world.versions for word in own.reason.split()}
    assert outcomes >= {"beats", "ties", "loses", "--epsilon"}


def tie_wins(patch):
    def judge(*arguments, **options):
        verdict = promotion.judge(*arguments, **options)
        return promotion.Verdict(**vars(verdict) | {"promoted": "loses" not in verdict.reason})

    patch.setattr(loop, "judge", judge)


def forgotten_nights(patch):
    patch.setattr(Daily, "state", lambda self: {"at": self._spelled})


@pytest.mark.parametrize(
    ("plant", "caught"),
    [(tie_wins, "no better|without a comparison"), (forgotten_nights, "runs twice")],
)
def test_a_planted_bug_is_caught(plant, caught, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(BrokenPromise, match=caught):
        any(not play(seed, ServiceWorld) for seed in range(SEEDS))
