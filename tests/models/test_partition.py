import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.simulation.partition import partition

LABELS = np.arange(5000) % 10


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=60), st.sampled_from([None, 1e-9, 0.1, 50]), st.data()
)
def test_every_example_is_in_one_part_and_no_part_is_empty(labels, dirichlet, data):
    count = data.draw(st.integers(1, len(labels)))
    parts = partition(labels, count, dirichlet, seed=data.draw(st.integers(0, 9)))
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    assert (len(parts), min(map(len, parts)) > 0) == (count, True)
    assert dirichlet or np.ptp([len(part) for part in parts]) <= 1


def test_a_lower_concentration_gives_more_skew():
    def commonest_share(dirichlet):
        return np.mean([np.bincount(LABELS[p]).max() / len(p) for p in partition(LABELS, 20, dirichlet)])

    assert commonest_share(0.1) > 0.5 > commonest_share(1) > 0.2 > commonest_share(100)


def test_the_seed_and_the_classes_alone_decide():
    expected = partition(LABELS, 7, 0.5, seed=3)
    series = pd.Series(LABELS, index=LABELS[::-1])
    for labels in (LABELS.tolist(), LABELS[:, None], LABELS + 0.0, series, series.map("class {}".format)):
        assert all(map(np.array_equal, partition(labels, 7, 0.5, seed=3), expected))
    assert not np.array_equal(partition(LABELS, 7, 0.5, seed=4)[0], expected[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], 3), "from 1 to the 2 examples"),
        ((LABELS, "5"), "parts must be"),
        ((LABELS, 5, 0), "dirichlet must be"),
        ((LABELS, 5, None, -1), "seed must be"),
        ((np.eye(4), 2, 0.5), r"got shape \(4, 4\)"),
        ((100, 2), "one entry for each example"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        partition(*arguments)
