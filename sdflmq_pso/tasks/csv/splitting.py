"""Which of a client's rows are trained on, and which are kept for the test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part, rows_of
from sdflmq_pso.tasks.learners.examples import KEPT, Array, generator, kept
from sdflmq_pso.tasks.tables.spelling import key


class Split(NamedTuple):
    """A part's rows that have an answer. Those before `cut` are trained on."""

    part: Part
    rows: Array
    cut: int

    @property
    def train(self) -> Array:
        return self.rows[: self.cut]

    @property
    def test(self) -> Array:
        return self.rows[self.cut :]


def split_of(part: Part, target: str, params: CsvParams, gap: float | None, by: Sequence[str]) -> Split:
    """`gap` is given for a forecast alone. Rows without a time are split `by` those columns, if any."""
    rows = np.flatnonzero(part.rows[target].notna())
    if gap is not None:
        longest = max(gap, part.long_gap(target, params.lags))
        rows = (
            rows[rows_of([part], [{"name": target}]).unbroken(params.lags, longest)[rows] > params.lags] - 1
        )
    elif not params.time and by:
        draws = _draws(part, by)[rows]
        return Split(part, rows[np.argsort(draws)], int((draws < KEPT).sum()) or len(rows))
    elif not params.time:
        # Files are often sorted by class or by size, and their last rows would be no fair test.
        rows = generator("order").permutation(rows)
    return Split(part, rows, kept(len(rows)))


def splits_of(
    client: ClientData,
    parts: Sequence[Part],
    target: str,
    params: CsvParams,
    gap: float | None,
    by: Sequence[str],
) -> list[Split]:
    """Of the parts that have anything to learn from."""
    distinct = parts if gap is None else map(Part.distinct, parts)
    splits = [split for part in distinct if (split := split_of(part, target, params, gap, by)).cut]
    if not splits:
        after = "" if gap is None else f" after its first {params.lags} (the param `lags`) without a gap"
        raise InputError(f"{client.name} has no row with a value of {target!r}{after} in {client.origin}")
    return splits


def _draws(part: Part, columns: Sequence[str]) -> Array:
    """A number from 0 to 1 for each row, from its cells alone: it stays as other rows come and go.

    Equal rows are numbered, so that a table of a few kinds of row has each kind on both sides.
    """
    names = {key(name): name for name in part.rows.columns}
    cells = part.rows[[names[short] for short in sorted(set(map(key, columns))) if short in names]]
    hashes = pd.util.hash_pandas_object(cells, index=False)
    copies = hashes.groupby(hashes.to_numpy()).cumcount().to_numpy(np.uint64)
    return np.asarray(pd.util.hash_array(hashes.to_numpy() + copies) / 2.0**64)
