"""Reads a service's folder, also while the service runs."""

from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.store.catalog import FORMAT, Catalog, Failure, Version
from sdflmq_pso.store.files import patiently
from sdflmq_pso.store.reading import MODEL, read_lines, read_model, read_summary
from sdflmq_pso.store.tensor_files import model_hash
from sdflmq_pso.tensors.weights import Array

CATALOG, HISTORY, RUNS = "service.json", "history.jsonl", "runs"


class Past(BaseModel):
    """A line of `history.jsonl`: a run whose folder was pruned."""

    version: Version | None = None
    failure: Failure | None = None


def holds_service(folder: Path) -> bool:
    try:
        return (folder / CATALOG).exists()
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from error


def run_path(folder: Path, run: int) -> Path:
    return folder / RUNS / str(run)


def read_catalog(folder: Path) -> Catalog:
    path = folder / CATALOG
    try:
        stored = orjson.loads(patiently(path.read_bytes))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} is not the folder of a service: it has no {CATALOG}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not (isinstance(stored, dict) and isinstance(stored.get("format"), int)):
        raise InputError(f"{path} is damaged: it lacks its format")
    if stored["format"] > FORMAT:
        raise InputError(f"{folder} has format {stored['format']}: it needs a newer sdflmq-pso")
    # A default in place of `spent` or `live` would give a budget back, or take a model away.
    if lacking := [key for key in ("live", "versions", "runs_begun", "spent") if key not in stored]:
        raise InputError(f"{path} is damaged: it lacks {lacking[0]!r}")
    try:
        catalog = Catalog.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {explain(error)}") from None
    if catalog.live and not catalog.version(catalog.live):
        raise InputError(f"{path} is damaged: it does not list its live version, {catalog.live}")
    return catalog


def read_history(folder: Path, catalog: Catalog) -> tuple[list[Version], list[Failure]]:
    """All versions and all failures, oldest first. A kill while a run was pruned may have left it twice."""
    past = read_lines(folder / HISTORY, Past)
    versions = {own.run: own for own in (*catalog.versions, *(line.version for line in past)) if own}
    failures = {own.run: own for own in (*catalog.failures, *(line.failure for line in past)) if own}
    return [versions[run] for run in sorted(versions)], [failures[run] for run in sorted(failures)]


def read_version(folder: Path, version: Version) -> tuple[dict[str, Any], dict[str, Array]]:
    """The summary of its run, and its weights."""
    path = run_path(folder, version.run)
    summary, weights = read_summary(path), read_model(path)
    if model_hash(weights) != version.hash:
        raise InputError(f"{path / MODEL} is not the model that version {version.version} was made with")
    return summary, weights


def run_folder(folder: Path, *, or_latest: bool = False) -> Path:
    """Of a service's folder, the run folder of the live version. Any other folder stands for itself.

    `or_latest` takes the latest run while no version is live.
    """
    if not holds_service(folder):
        return folder
    catalog = read_catalog(folder)
    if live := catalog.version(catalog.live):
        return run_path(folder, live.run)
    if or_latest and catalog.runs_begun:
        return run_path(folder, catalog.runs_begun)
    raise InputError(f"the service in {folder} has no live version yet: see `sdflmq-pso models`")
