from statistics import median

import pytest

from tests.faults.soak import soak


@pytest.mark.long
def test_30_rounds_with_random_kills_end_with_the_right_model(rig):
    rig.size = 100_000
    kinds, _ = soak(rig, rounds=30, kills=8, seed=0, codec="binary")
    assert kinds["sending"] >= 4


@pytest.mark.soak
def test_200_rounds_with_random_kills_end_with_the_right_model_and_flat_memory(rig):
    rig.size = 100_000
    kinds, memory = soak(rig, rounds=200, kills=50, seed=0, codec="binary")
    assert kinds["sending"] >= 25
    # A leak of each abandoned transfer would be a dozen models, and one of each round far more.
    for name, sizes in memory.items():
        assert median(sizes[-5:]) - median(sizes[:5]) < 6 * 4 * rig.size, f"{name} grew: {sizes}"
