"""What the coordinator hands to the run folder."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from sdflmq_pso.tensors.weights import Array, Weights


class Record(BaseModel):
    """One committed round, and one line of `rounds.jsonl`.

    `delay` is what placement learns from. `elapsed` adds the checkpoint, the download and the evaluation.
    `notices` are seconds since the round began, and `failed` says who broke an attempt and how.
    """

    model_config = ConfigDict(frozen=True)

    round: int
    delay: float
    parent: dict[str, str | None]
    contributors: list[str]
    examples: int
    attempts: int
    metrics: dict[str, Any]
    elapsed: float = 0.0
    notices: dict[str, float] = {}
    failed: dict[str, str] = {}


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on after `record`. A round is committed once this is stored."""

    model: Weights
    record: Record
    state: dict[str, Any]
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Summary:
    """Fields to set in `summary.json`."""

    fields: dict[str, Any]
