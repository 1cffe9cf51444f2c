"""Models that a run keeps beside its latest one."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sdflmq_pso.errors import InputError
from sdflmq_pso.store import files
from sdflmq_pso.store.records import Attachment
from sdflmq_pso.store.tensor_files import UNREADABLE, model_hash, pack, read_tensors
from sdflmq_pso.tensors.weights import Weights

BEST = "best.safetensors"


def kept_name(round: int) -> str:
    return f"model-{round}.safetensors"


def read_best(folder: Path, round: int | None) -> Weights:
    with suppress(*UNREADABLE):
        arrays, about = read_tensors(folder / BEST)
        if about["round"] == str(round):
            return Weights.of(arrays)
    raise InputError(f"{folder} is damaged: its {BEST} is missing, or is not the model of round {round}")


@dataclass(frozen=True)
class KeptModel(Attachment):
    name: str
    model: Weights
    round: int

    def store(self, folder: Path) -> None:
        arrays = self.model.arrays()
        files.replace_file(folder / self.name, pack(arrays, round=str(self.round), hash=model_hash(arrays)))
        files.sync_folder(folder)
