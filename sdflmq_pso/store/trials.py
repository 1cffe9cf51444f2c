"""What a search adds to a run folder: its trials, and the models of the best one and of the paused ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import orjson
import safetensors.numpy
import xxhash
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError

from sdflmq_pso.errors import InputError
from sdflmq_pso.store import files
from sdflmq_pso.store.reading import read_lines, read_tensors
from sdflmq_pso.store.records import Attachment
from sdflmq_pso.tensors.weights import Array, Weights

TRIALS = "trials.jsonl"
_MOMENT = "__moment__/"


class Stint(BaseModel):
    """Rounds that a trial trained in one go. `step` counts the stints of the whole search from 1.

    `seconds` are taken only under a budget in seconds.
    """

    model_config = ConfigDict(frozen=True)

    step: int
    first_round: int
    rounds: int
    seconds: float = 0.0


class Trial(BaseModel):
    """One tried config, and one line of `trials.jsonl`.

    `curve` has the score after each of its rounds, or None where there was none. `score` is the last of
    those, or None, the worst, if it failed. Only a swarm gives `particle`, `iteration` and `position`.

    `evaluators` are the clients behind `score`, and `baseline` is their score of a trivial answer.
    Where the best earlier trial had other evaluators, `rival` is its score with these.
    """

    model_config = ConfigDict(frozen=True)

    trial: int
    config: dict[str, Any]
    score: float | None
    rounds: int
    status: Literal["finished", "paused", "pruned", "failed"]
    first_round: int
    curve: list[float | None] = []
    reason: str = ""
    particle: int | None = None
    iteration: int | None = None
    position: dict[str, float] | None = None
    stints: list[Stint] = []
    evaluators: list[str] = []
    baseline: float | None = None
    rival: float | None = None

    @property
    def course(self) -> list[Stint]:
        """Its stints. A line without any was trained in one."""
        return self.stints or [Stint(step=self.trial, first_round=self.first_round, rounds=self.rounds)]

    def beats(self, leader: "Trial | None", direction: str) -> bool:
        """Only a finished trial can lead, since any other model is half trained. A tie goes to the leader."""
        if self.status != "finished" or self.score is None:
            return False
        rival = leader.score if leader and self.rival is None else self.rival
        return rival is None or (self.score < rival if direction == "min" else self.score > rival)


def leaders(trials: Sequence[Trial], direction: str) -> Iterator[Trial]:
    """Those that took the lead, in order. The last is the best."""
    leader = None
    for trial in sorted(trials, key=lambda trial: trial.course[-1].step):
        if trial.beats(leader, direction):
            yield (leader := trial)


@dataclass(frozen=True)
class TrialModel:
    """A trial's global model, what its clients had agreed on, and the server optimiser's state."""

    weights: Weights
    agreed: dict[str, Any]
    moments: dict[str, Array] = field(default_factory=dict)


@dataclass
class Shelf:
    """The stored models of trials. A new search has no `folder` until something is written to it."""

    folder: Path | None = None

    def read(self, trial: Trial) -> TrialModel:
        assert self.folder
        path = self.folder / model_name(trial)
        what = "model of a paused trial" if trial.status == "paused" else "best model"
        damaged = InputError(f"the {what}, {path}, is missing or damaged")
        try:
            tensors, about = read_tensors(path)
            agreed = orjson.loads(about["agreed"])
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise damaged from error
        # A trial without stints is of a folder whose models have no checksum.
        if trial.stints and about.get("checksum") != _checksum(trial, tensors):
            raise damaged
        names = [name for name in tensors if name.startswith(_MOMENT)]
        moments = {name.removeprefix(_MOMENT): tensors.pop(name) for name in names}
        return TrialModel(Weights.of(tensors), agreed, moments)


@dataclass(frozen=True)
class TrialUpdate(Attachment):
    """A trial's new line, with its `model` if that is to be kept. `kept` are all trials whose models are.

    The line is the commit, so a model is written before it, and removed only after it.
    """

    shelf: Shelf
    trial: Trial
    is_new: bool
    kept: Sequence[Trial]
    model: TrialModel | None = None

    def store(self, folder: Path) -> None:
        self.shelf.folder, line = folder, self.trial.model_dump_json().encode()
        if model := self.model:
            tensors = model.weights.arrays() | {_MOMENT + name: own for name, own in model.moments.items()}
            about = {
                "agreed": orjson.dumps(model.agreed).decode(),
                "checksum": _checksum(self.trial, tensors),
            }
            files.replace_file(folder / model_name(self.trial), safetensors.numpy.save(tensors, about))
            files.sync_folder(folder)
        if self.is_new:
            files.cut_torn_line(folder / TRIALS)
            files.append_line(folder / TRIALS, line)
        else:
            lines = files.whole_lines(folder / TRIALS)
            lines[self.trial.trial - 1] = line
            files.replace_file(folder / TRIALS, b"\n".join([*lines, b""]))
        files.sync_folder(folder)
        for pattern in ("trial-*.safetensors", "paused-*.safetensors"):
            files.keep_only(folder, pattern, *map(model_name, self.kept))


class TrialResult(TrialUpdate):
    """The update with which a trial ends."""


def model_name(trial: Trial) -> str:
    if trial.status == "paused":
        return f"paused-{trial.trial}-{trial.rounds}.safetensors"
    return f"trial-{trial.trial}.safetensors"


def read_trials(folder: Path) -> list[Trial]:
    return read_lines(folder / TRIALS, Trial)


def _checksum(trial: Trial, tensors: dict[str, Array]) -> str:
    """It covers the trial too, so that the model of another is not taken for this one's."""
    digest = xxhash.xxh3_64(orjson.dumps([trial.config, trial.curve]))
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.hexdigest()
