"""A confusion matrix grows with the square of the classes, so large ones are not stored for every round."""

from collections.abc import Mapping
from typing import Any

from sdflmq_pso.store.records import Record

Figures = Mapping[str, Any]

# The most cells of the pooled matrices, and again of all clients' together.
JOURNAL_CELLS, SUMMARY_CELLS = 2**14, 2**20


def for_journal(record: Record) -> Record:
    metrics = within(JOURNAL_CELLS, {"": record.metrics})[""]
    return record.model_copy(update={"metrics": metrics, "clients": within(JOURNAL_CELLS, record.clients)})


def within(cells: int, tables: Mapping[str, Figures]) -> dict[str, Figures]:
    """`tables`, less their matrices if those together have more than `cells` cells."""
    if sum(len(v) ** 2 for own in tables.values() for v in own.values() if isinstance(v, list)) <= cells:
        return dict(tables)
    return {name: {k: v for k, v in own.items() if not isinstance(v, list)} for name, own in tables.items()}
