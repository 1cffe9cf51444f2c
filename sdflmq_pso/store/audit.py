"""Whether a run folder's files agree. After a crash they do, but not always after an edit or a bad copy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sdflmq_pso.aggregation.masking import accounting
from sdflmq_pso.errors import InputError
from sdflmq_pso.store.checkpoints import Origin, checkpoint_name, read_pair
from sdflmq_pso.store.reading import JOURNAL, MODEL, SUMMARY, LazyLines, read_summary
from sdflmq_pso.store.records import Checkpoint, Record

_REQUIRED = {"run": str, "epoch": int, "rounds": int, "settings": dict}
_OPTIONAL = {"params": dict, "changes": list, "clients": dict, "hooks": list, "extended_after": int}


class _Facts(NamedTuple):
    """What the audit needs of each round."""

    round: int
    delay: float
    epsilon: float | None
    summed: bool

    @classmethod
    def of(cls, record: Record) -> "_Facts":
        return cls(record.round, record.delay, record.epsilon, bool(record.contributors))


@dataclass(frozen=True)
class Stored:
    """A folder's contents, which agree with each other. `records` may lack the round of `checkpoint`."""

    summary: dict[str, Any]
    records: Sequence[Record]
    checkpoint: Checkpoint | None
    # That of each of the records.
    delays: list[float]

    @property
    def round(self) -> int:
        return self.checkpoint.record.round if self.checkpoint else 0

    @property
    def history(self) -> Sequence[Record]:
        """Without the last round, if the run was stopped before its evaluation had ended."""
        cut_short = self.checkpoint and list(self.records[-1:]) == [self.checkpoint.record]
        return self.records[:-1] if cut_short else self.records


def resumable_summary(folder: Path) -> dict[str, Any]:
    summary = read_summary(folder)
    for key, kind in (_REQUIRED | _OPTIONAL).items():
        if (key in summary or key in _REQUIRED) and not isinstance(summary.get(key), kind):
            raise InputError(f"{folder / SUMMARY} is damaged: its {key!r} is missing or of the wrong kind")
    for change in summary.get("changes", ()):
        if not (isinstance(change, dict) and isinstance(change.get("after_round"), int)):
            raise InputError(f"{folder / SUMMARY} is damaged: one of its 'changes' lacks its round")
    return summary


def audit(folder: Path) -> Stored:
    """Reads only."""
    summary, records = resumable_summary(folder), LazyLines.of(folder / JOURNAL, Record)
    facts = list(map(_Facts.of, records))
    checkpoint, origin = read_pair(folder) or (None, None)
    stored = Stored(summary, records, checkpoint, [own.delay for own in facts])
    if fault := _fault(stored, facts, origin) or _ledger_fault(stored, facts):
        raise InputError(f"{folder} is damaged: {fault}")
    return stored


def _fault(stored: Stored, records: list[_Facts], origin: Origin | None) -> str | None:
    summary, checkpoint, round = stored.summary, stored.checkpoint, stored.round
    for number, record in enumerate(records, 1):
        if record.round != number:
            return f"line {number} of {JOURNAL} is of round {record.round}, so a line is lost or misplaced"
    if not checkpoint:
        return f"its {MODEL} is missing" if records or summary["rounds"] else None
    if origin and origin.run != summary["run"]:
        return f"its {MODEL} and {checkpoint_name(round)} are of another run than its {SUMMARY}"
    for name, listed in ((JOURNAL, len(records)), (SUMMARY, max(summary["rounds"], round))):
        if listed not in (round - 1, round):
            return f"{name} lists {listed} rounds, but its model is of round {round}"
    before = sum(record.delay for record in records[: round - 1])
    same_past = not origin or math.isclose(origin.delay_before, before)
    if not (same_past and all(last.delay == checkpoint.record.delay for last in records[round - 1 :])):
        return f"its {JOURNAL} and its {MODEL} are not of the same run"
    # Without a hash, this is the one kind of harm to a model that shows.
    if not origin and not any(pool.any() for pool in checkpoint.model.pools.values()):
        return f"its {MODEL} holds nothing but zeros"
    return None


def _ledger_fault(stored: Stored, records: list[_Facts]) -> str | None:
    """The ledger is charged before a sum is opened, so it never shows less than any other record does."""
    summary, settings = stored.summary, stored.summary["settings"]
    records = [*records, *([_Facts.of(stored.checkpoint.record)] if stored.checkpoint else [])]
    shown = [summary.get("epsilon"), *(record.epsilon for record in records)]
    opened = settings.get("epsilon") and any(record.summed for record in records)
    if not (opened or any(shown) or "privacy" in summary):
        return None
    try:
        noise, sums, delta = summary["privacy"]["noise"], summary["privacy"]["sums"], settings["delta"]
        if not (settings["epsilon"] and 0 < noise < math.inf and sums >= 0):
            raise ValueError
        charged, spent = accounting.epsilon(noise, sums, delta), max(own or 0 for own in shown)
    except (KeyError, TypeError, ValueError, OverflowError):
        return f"its {SUMMARY} lacks the ledger of the privacy that the run has spent, or its epsilon"
    if not charged >= spent * (1 - 1e-9):
        return f"the ledger in its {SUMMARY} shows an epsilon of {charged:.4g}, but {spent:.4g} is spent"
    return None
