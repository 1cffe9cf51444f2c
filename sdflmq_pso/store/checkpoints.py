"""A checkpoint is two files: the model, which has its round, and the rest, which has the model's hash."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import orjson
import xxhash

from sdflmq_pso.errors import InputError
from sdflmq_pso.store import files
from sdflmq_pso.store.records import Checkpoint, Record
from sdflmq_pso.store.tensor_files import UNREADABLE, model_hash, pack, read_tensors
from sdflmq_pso.tensors.weights import Array, Weights

MODEL = "model.safetensors"
_STATE_KEYS = ("agreed", "synced", "strategy")


@dataclass(frozen=True)
class Origin:
    """What ties a checkpoint to the rest of its folder: the run's id, and the delay of the earlier rounds."""

    run: str
    delay_before: float


def checkpoint_name(round: int | str) -> str:
    return f"checkpoint-{round}.safetensors"


def write_checkpoint(folder: Path, checkpoint: Checkpoint, origin: Origin) -> None:
    """The model's rename is the commit."""
    round, tensors = checkpoint.record.round, checkpoint.model.arrays()
    own = folder / checkpoint_name(round)
    hashes = [model_hash(tensors)]
    if own.exists() and (folder / MODEL).exists():
        # A search stores its winner under its last round. Until the rename, the earlier model must match too.
        hashes.append(model_hash(read_tensors(folder / MODEL)[0]))
    about = {
        "record": checkpoint.record.model_dump_json(),
        "state": orjson.dumps(checkpoint.state).decode(),
        "origin": orjson.dumps(origin).decode(),
        "models": " ".join(hashes),
    }
    files.replace_file(own, pack(checkpoint.arrays, **about, check=_check(checkpoint.arrays, about)))
    files.replace_file(folder / MODEL, pack(tensors, round=str(round), hash=hashes[0]))
    files.sync_folder(folder)
    files.keep_only(folder, checkpoint_name("*"), own.name)


def read_pair(folder: Path) -> tuple[Checkpoint, Origin | None] | None:
    """The latest checkpoint, if there is one. Its hashes and its origin are optional in format 1."""
    if not (folder / MODEL).exists():
        return None
    path = folder / MODEL
    try:
        tensors, label = read_tensors(path)
        model, round = Weights.of(tensors), int(label["round"])
        path = folder / checkpoint_name(round)
        if not path.exists():
            raise FileNotFoundError(f"it is missing, though {MODEL} is of round {round}")
        arrays, about = read_tensors(path)
        check = about.pop("check", None)
        if (check or "origin" in about) and check != _check(arrays, about):
            raise ValueError("its contents are not the ones that were stored")
        record, state = Record.model_validate_json(about["record"]), orjson.loads(about["state"])
        if lacking := [key for key in _STATE_KEYS if key not in state]:
            raise KeyError(lacking[0])
        origin = Origin(**orjson.loads(about["origin"])) if check else None
    except UNREADABLE as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}".partition("\n")[0]
        raise InputError(f"{path} is damaged: {why}") from error
    paired = not origin or (label.get("hash") or model_hash(tensors)) in about["models"].split()
    if record.round != round or not paired:
        raise InputError(
            f"{folder} is damaged: its {MODEL} is not the model that {path.name} was stored with"
        )
    return Checkpoint(model, record, state, arrays), origin


def _check(arrays: Mapping[str, Array], about: Mapping[str, str]) -> str:
    return xxhash.xxh3_128_hexdigest(orjson.dumps([model_hash(arrays), sorted(about.items())]))
