"""What the state machine asks of the thread that owns the model, one command at a time, and the answers."""

from dataclasses import dataclass, field
from typing import Any

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.messages import Job, Phase, Split
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Array, Weights


@dataclass(frozen=True)
class Prepare:
    job: Job


@dataclass(frozen=True)
class Load:
    weights: Weights


@dataclass(frozen=True)
class Work:
    """`config` holds this round's changes to the job's params, and `budget` the seconds for training.

    `mean_examples` is the mean number of examples of the latest round's contributors, if that is known.
    `compare` is the digest of the live version to test beside the global model.
    """

    phase: Phase
    round: int
    config: dict[str, Any] = field(default_factory=dict)
    budget: float | None = None
    mean_examples: int | None = None
    compare: str | None = None


Command = Prepare | Load | Work


@dataclass(frozen=True)
class Prepared:
    """`first_weights` and `frozen_base` are hashes, of up to 32 hex digits, for comparing clients.

    `evaluates` lists the splits that the client has data for. It is asked to evaluate on no other.
    Under `compact`, `weights` are its own, which may spare it the download of the first model.
    """

    schema: Schema | None = None
    survey: dict[str, Any] | None = None
    failure: str = ""
    first_weights: str | None = None
    frozen_base: str | None = None
    weights: Weights | None = None
    evaluates: tuple[Split, ...] = ("validation", "test")


@dataclass(frozen=True)
class Loaded:
    pass


@dataclass(frozen=True)
class Worked:
    update: Update


Done = Prepared | Loaded | Worked


@dataclass(frozen=True)
class Install:
    """A whole live version has come, as these bytes. This goes on beside the other commands."""

    content: Array


@dataclass(frozen=True)
class Installed:
    """The digest of the version that the client has, and the number of the one that it uses."""

    held: str | None = None
    live: int | None = None
