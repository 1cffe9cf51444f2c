"""The Docker engine: reaching it, what it lacks for a fleet, and building the images on it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, BuildError, DockerException, ImageNotFound

from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.simulation.fleet_file import Fleet

BROKER_IMAGE, FULL_IMAGE, EDGE_IMAGE = "sdflmq-pso-broker", "sdflmq-pso", "sdflmq-pso-edge"
# Each image's Dockerfile, and the tag of the substitute base image that it is built on.
_RECIPES = {
    BROKER_IMAGE: ("Dockerfile.broker", ""),
    FULL_IMAGE: ("Dockerfile", ""),
    EDGE_IMAGE: ("Dockerfile.edge", ":3.11-slim"),
}
# Resident memory of a client after one torch training step.
_TORCH_NEEDS = 325 << 20


@contextmanager
def connect() -> Iterator[docker.DockerClient]:
    """Reach the engine that `DOCKER_HOST` names, and turn its errors into one line."""
    try:
        engine = docker.from_env(timeout=300)
    except DockerException as error:
        denied = "Permission denied" in str(error)
        remedy = "this user may not use its socket" if denied else "start one, or set DOCKER_HOST"
        raise RunError(f"no Docker engine answers: {remedy}") from None
    with closing(engine):
        try:
            yield engine
        except APIError as error:
            raise RunError(f"the Docker engine refused: {error.explanation}") from None
        except OSError as error:
            raise RunError(f"lost the Docker engine: {error}") from None


@dataclass(frozen=True)
class Lack:
    """What a fleet needs and the host has not. Unless `fatal`, the fleet runs but its timings mislead."""

    what: str
    fatal: bool


def host_swap() -> int | None:
    """This machine's swap in bytes, where Linux tells it. The engine does not."""
    meminfo = Path("/proc/meminfo")
    found = meminfo.exists() and re.search(r"SwapTotal:\s*(\d+)", meminfo.read_text())
    return int(found[1]) << 10 if found else None


def lacks(fleet: Fleet, info: Mapping[str, Any], swap: int | None) -> list[Lack]:
    """Hold a fleet against the engine's `info` and the host's swap, which is None when unknown."""
    clients, cores = fleet.clients.values(), info["NCPU"]
    found = [
        Lack(f"the engine does not enforce {limit} limits", fatal=False)
        for key, limit in (("CpuCfsQuota", "CPU"), ("MemoryLimit", "memory"), ("SwapLimit", "swap"))
        if not info.get(key)
    ]
    if (most := max(client.cpus for client in clients)) > cores:
        found.append(Lack(f"one client needs {most:g} cores and the host has {cores}", fatal=True))
    if (total := round(sum(client.cpus for client in clients), 2)) > cores:
        found.append(Lack(f"the clients may use {total:g} cores and the host has {cores}", fatal=False))
    if (memory := sum(client.mem_limit for client in clients)) > info["MemTotal"]:
        has = in_units(info["MemTotal"])
        found.append(Lack(f"the clients may use {in_units(memory)} of memory and the host has {has}", False))

    starved = [c for c in clients if c.image == FULL_IMAGE and c.mem_limit < _TORCH_NEEDS and c.swap]
    needed = sum(_TORCH_NEEDS - client.mem_limit for client in starved)
    if swap is not None and swap < needed:
        what = (
            f"{len(starved)} torch clients need {in_units(needed)} of swap and the host has {in_units(swap)}"
        )
        found.append(Lack(what, fatal=True))
    elif swap == 0 and any(client.swap for client in clients):
        found.append(Lack("some clients may swap and the host has no swap", fatal=False))
    return found


def in_units(size: int) -> str:
    return f"{size / 2**30:.3g} GB" if size >= 2**30 else f"{size / 2**20:.0f} MB"


def prepare_images(
    engine: docker.DockerClient,
    fleet: Fleet,
    project: Path,
    base: str | None,
    say: Callable[[str], None],
    rebuild: bool,
) -> dict[str, str]:
    """Give the id of each image that `fleet` runs, built if need be on the official images or on `base`."""
    ids = {}
    for image in sorted({BROKER_IMAGE, FULL_IMAGE, *(client.image for client in fleet.clients.values())}):
        if not rebuild and (present := engine.images.list(f"{image}:latest")):
            ids[image] = str(present[0].id)
            continue
        dockerfile, tag = _RECIPES[image]
        say(f"Building {image}")
        try:
            if base:
                engine.images.get(base + tag)
            built, _ = engine.images.build(
                path=str(project),
                dockerfile=f"compose/{dockerfile}",
                tag=image,
                buildargs={"BASE": base + tag} if base else {},
                forcerm=True,
            )
        except ImageNotFound:
            raise InputError(f"there is no image {base}{tag}; `make base` builds sdflmq-base") from None
        except BuildError as error:
            remedy = "run `make base` again" if base else "without a registry, see `make base`"
            raise RunError(f"cannot build {image}: {str(error.msg).strip()} ({remedy})") from None
        ids[image] = str(built.id)
    return ids
