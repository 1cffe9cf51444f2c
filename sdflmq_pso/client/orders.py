"""What the state machine asks of the thread that owns the model, one order at a time, and the answers."""

from dataclasses import dataclass
from typing import Any

from sdflmq_pso.protocol.messages import Job, Phase
from sdflmq_pso.protocol.transfer import Part
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights


@dataclass(frozen=True)
class Prepare:
    job: Job


@dataclass(frozen=True)
class Load:
    weights: Weights


@dataclass(frozen=True)
class Work:
    phase: Phase
    round: int


Order = Prepare | Load | Work


@dataclass(frozen=True)
class Prepared:
    schema: Schema | None = None
    survey: dict[str, Any] | None = None
    failure: str = ""


@dataclass(frozen=True)
class Loaded:
    pass


@dataclass(frozen=True)
class Worked:
    part: Part


Done = Prepared | Loaded | Worked
