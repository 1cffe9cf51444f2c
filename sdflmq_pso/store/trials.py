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


class Segment(BaseModel):
    """Rounds that a trial trained without a pause. `step` counts the segments of the whole search from 1.

    `seconds` are measured only under a budget in seconds.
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
    If the best earlier trial had other evaluators, `rival` is its score with this trial's evaluators.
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
    stints: list[Segment] = []
    evaluators: list[str] = []
    baseline: float | None = None
    rival: float | None = None

    @property
    def segments(self) -> list[Segment]:
        """A stored line that lists none was trained without a pause."""
        return self.stints or [Segment(step=self.trial, first_round=self.first_round, rounds=self.rounds)]

    def beats(self, leader: "Trial | None", direction: str) -> bool:
        """Only a finished trial can lead, since any other model is half trained. A tie goes to the leader."""
        if self.status != "finished" or self.score is None:
            return False
        rival = leader.score if leader and self.rival is None else self.rival
        return rival is None or (self.score < rival if direction == "min" else self.score > rival)


def leaders(trials: Sequence[Trial], direction: str) -> Iterator[Trial]:
    """Those that took the lead, in order. The last is the best."""
    leader = None
    for trial in sorted(trials, key=lambda trial: trial.segments[-1].step):
        if trial.beats(leader, direction):
            yield (leader := trial)


@dataclass(frozen=True)
class TrialModel:
    """A trial's global model, what its clients had agreed on, and the server optimiser's state.

    `scores` and `client_scores` are the figures of a finished trial's last validation.
    """

    weights: Weights
    agreed: dict[str, Any]
    moments: dict[str, Array] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)
    client_scores: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass
class ModelStore:
    """The stored models of trials. A new search has no `folder` until something is written to it."""

    folder: Path | None = None

    def read(self, trial: Trial) -> TrialModel:
        assert self.folder
        path = self.folder / model_name(trial)
        what = "model of a paused trial" if trial.status == "paused" else "best model"
        damaged = InputError(f"the {what}, {path}, is missing or damaged")
        try:
            tensors, about = read_tensors(path)
            agreed, scores = orjson.loads(about["agreed"]), orjson.loads(about.get("scores", "[]"))
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise damaged from error
        # Folders whose trials list no segments have no checksums either.
        if trial.stints and about.get("checksum") != _checksum(trial, tensors):
            raise damaged
        names = [name for name in tensors if name.startswith(_MOMENT)]
        moments = {name.removeprefix(_MOMENT): tensors.pop(name) for name in names}
        return TrialModel(Weights.of(tensors), agreed, moments, *scores)


@dataclass(frozen=True)
class TrialUpdate(Attachment):
    """A trial's new line, with its `model` if that is to be kept. `kept` lists all trials with a model.

    The line is the commit, so a model is written before it, and removed only after it.
    """

    models: ModelStore
    trial: Trial
    is_new: bool
    kept: Sequence[Trial]
    model: TrialModel | None = None

    def store(self, folder: Path) -> None:
        self.models.folder, line = folder, self.trial.model_dump_json().encode()
        if model := self.model:
            tensors = model.weights.arrays() | {_MOMENT + name: own for name, own in model.moments.items()}
            about = {
                "agreed": orjson.dumps(model.agreed).decode(),
                "scores": orjson.dumps([model.scores, model.client_scores]).decode(),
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
    """The trial's config and curve are hashed too, so that another trial's model is refused."""
    digest = xxhash.xxh3_64(orjson.dumps([trial.config, trial.curve]))
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.hexdigest()
