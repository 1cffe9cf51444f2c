"""What the coordinator hands to the run folder."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from sdflmq_pso.tensors.weights import Array, Weights


class Record(BaseModel):
    """One committed round, and one line of `rounds.jsonl`.

    `delay` is what placement learns from. `elapsed` adds the checkpoint, the download and the evaluation.
    `notices` are seconds since the round began, and `failed` says who broke an attempt and how.
    In a search, `round` counts on through all trials, and `metrics` are those of the validation data.
    `clients` has the figures of each client that evaluated the round's model. `bytes` has the model bytes
    that went `up` and `down` each client's link, and `site_bytes` each site's. `sites` says who sits where.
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
    trial: int | None = None
    clients: dict[str, dict[str, Any]] = {}
    bytes: dict[str, dict[str, int]] = {}
    sites: dict[str, str] = {}
    site_bytes: dict[str, dict[str, int]] = {}


class Trial(BaseModel):
    """One tried config, and one line of `trials.jsonl`.

    `curve` has the score after each of its rounds, or None where there was no evaluation. `score` is the last
    of those, or None, the worst, if it failed. Only a swarm gives `particle`, `iteration` and `position`.
    """

    model_config = ConfigDict(frozen=True)

    trial: int
    config: dict[str, Any]
    score: float | None
    rounds: int
    status: Literal["finished", "pruned", "failed"]
    first_round: int
    curve: list[float | None] = []
    reason: str = ""
    particle: int | None = None
    iteration: int | None = None
    position: dict[str, float] | None = None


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


@dataclass(frozen=True)
class Leader:
    """The model of the best trial so far, and what its clients had agreed on."""

    model: Weights
    agreed: dict[str, Any]


@dataclass(frozen=True)
class TrialResult:
    """A trial has ended. It is committed once this is stored. `leader` comes with a new best."""

    trial: Trial
    leader: Leader | None = None


Entry = Checkpoint | Record | Summary | TrialResult
