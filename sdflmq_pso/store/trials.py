"""What a search adds to a run folder: its trials, and the model of the best one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import orjson
import safetensors.numpy
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError

from sdflmq_pso.errors import InputError
from sdflmq_pso.store import files
from sdflmq_pso.store.reading import read_lines, read_tensors
from sdflmq_pso.store.records import Attachment
from sdflmq_pso.tensors.weights import Weights

TRIALS = "trials.jsonl"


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
class Leader:
    """The model of the best trial so far, and what its clients had agreed on."""

    model: Weights
    agreed: dict[str, Any]


@dataclass(frozen=True)
class TrialResult(Attachment):
    """A trial has ended. It is committed once this is stored. `leader` comes with a new best."""

    trial: Trial
    leader: Leader | None = None

    def store(self, folder: Path) -> None:
        """The line is the commit, so the earlier best model stays until it is written."""
        own = leader_name(self.trial.trial)
        if self.leader:
            about = {"agreed": orjson.dumps(self.leader.agreed).decode()}
            files.replace_file(folder / own, safetensors.numpy.save(self.leader.model.arrays(), about))
            files.sync_folder(folder)
        files.cut_torn_line(folder / TRIALS)
        files.append_line(folder / TRIALS, self.trial.model_dump_json().encode())
        if self.leader:
            files.sync_folder(folder)
            files.keep_only(folder, leader_name("*"), own)


def leader_name(trial: int | str) -> str:
    return f"trial-{trial}.safetensors"


def read_trials(folder: Path) -> list[Trial]:
    return read_lines(folder / TRIALS, Trial)


def read_leader(folder: Path, trial: int) -> Leader:
    try:
        tensors, about = read_tensors(folder / leader_name(trial))
        return Leader(Weights.of(tensors), orjson.loads(about["agreed"]))
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"the best model, {folder / leader_name(trial)}, is missing or damaged") from error
