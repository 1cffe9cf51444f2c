"""What the coordinator hands to the run folder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from sdflmq_pso.tensors.weights import Array, Weights


class Record(BaseModel):
    """One committed round, and one line of `rounds.jsonl`.

    `delay` is what placement learns from. `elapsed` adds the checkpoint, the download and the evaluation.
    `notices` and `arrivals` are seconds since the round began, until a client's update was on its way and
    until it was whole at its parent. `failed` says who broke an attempt and how.
    In a search, `round` counts on through all trials, and `metrics` are those of the validation data.
    `clients` has the figures of each client that evaluated the round's model. `bytes` has the model bytes
    that went `up` and `down` each client's link, and `site_bytes` each site's. `sites` says who sits where.
    `config` is what `configure=` gave the round.
    `late` has the contributors whose earlier update stood in, with the rounds by which it was behind.
    `missed` has those whom the round was to count, but who were too late for it.
    `weights` has each contributor's share of the mean, unless masks hide it. `clipped` and `capped` are those
    whose update's norm or whose examples were cut down. `epsilon` is the privacy spent so far.
    `best_score` is what the best earlier model scored on this round's test data, if that data had changed.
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
    arrivals: dict[str, float] = {}
    failed: dict[str, str] = {}
    trial: int | None = None
    clients: dict[str, dict[str, Any]] = {}
    bytes: dict[str, dict[str, int]] = {}
    sites: dict[str, str] = {}
    site_bytes: dict[str, dict[str, int]] = {}
    config: dict[str, Any] = {}
    late: dict[str, int] = {}
    missed: list[str] = []
    weights: dict[str, float] = {}
    clipped: list[str] = []
    capped: list[str] = []
    epsilon: float | None = None
    best_score: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on after `record`. A round is committed once this is stored."""

    model: Weights
    record: Record
    state: dict[str, Any]
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Summary:
    """Fields to set in `summary.json`. If they are `durable`, not even a power cut may take them back."""

    fields: dict[str, Any]
    durable: bool = False


class Attachment(ABC):
    """An entry that has files of its own in the run folder. It is stored after all entries before it."""

    # Whether a round that still waits for its evaluation gets its line first.
    ends_round: ClassVar[bool] = True

    @abstractmethod
    def store(self, folder: Path) -> None:
        """Write with `store.files`, in such an order that a crash at any point leaves a whole state."""


Entry = Checkpoint | Record | Summary | Attachment
