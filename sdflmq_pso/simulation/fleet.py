"""Starting, watching and removing one federation of containers, wired as `compose.yaml` wires them."""

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import count
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.types import Mount

from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.simulation.fleet_file import BROKER, COORDINATOR, Fleet
from sdflmq_pso.simulation.fleet_host import BROKER_IMAGE, FULL_IMAGE, in_units

# Everything that a fleet creates carries its name under this label, and nothing without it is touched.
LABEL = "sdflmq.fleet"
_MEMBER, _OUT = "sdflmq.member", "sdflmq.out"
_CONFINED: dict[str, Any] = {"init": True, "read_only": True, "tmpfs": {"/tmp": ""}, "cap_drop": ["ALL"]}


@dataclass(frozen=True)
class Deployment:
    """The containers, network and volume that are labelled with one name."""

    engine: docker.DockerClient
    name: str

    def containers(self) -> dict[str, Container]:
        found = self.engine.containers.list(all=True, filters=self._mine, ignore_removed=True)
        return {container.labels.get(_MEMBER, container.short_id): container for container in found}

    def start(
        self,
        fleet: Fleet,
        images: Mapping[str, str],
        settings: Mapping[str, Any],
        out: Path,
        data: Path | None = None,
    ) -> None:
        """Start a run that writes to `out`. `settings` are the coordinator's, named as in a config file."""
        if self.containers():
            raise InputError(
                f"the fleet {self.name!r} exists: `fleet down` removes it, or give another --name"
            )
        out = _new_folder(out)
        try:
            self._start(fleet, images, settings, out, data)
        except BaseException:
            self.remove()
            raise

    def _start(
        self,
        fleet: Fleet,
        images: Mapping[str, str],
        settings: Mapping[str, Any],
        out: Path,
        data: Path | None,
    ) -> None:
        labels = {LABEL: self.name, _OUT: str(out)}
        prefix = f"sdflmq-{self.name}"
        network = str(self.engine.networks.create(prefix, internal=True, labels=labels).name)
        pipe = Mount("/run/federation", self.engine.volumes.create(labels=labels).name)

        def run(member: str, image: str, **own: Any) -> None:
            self.engine.containers.run(
                images[image],
                name=f"{prefix}-{member}",
                detach=True,
                labels={**labels, _MEMBER: member},
                network=network,
                networking_config={network: self.engine.api.create_endpoint_config(aliases=[member])},
                **{**_CONFINED, **own},
            )

        run(BROKER, BROKER_IMAGE, mounts=[pipe])
        run(
            COORDINATOR,
            FULL_IMAGE,
            entrypoint=["sh", "/coordinator.sh"],
            command=["--min-clients", str(len(fleet.clients))],
            environment={**_variables(settings), "RUN_NAME": "fleet"},
            cap_add=["CHOWN"],
            mounts=[pipe, Mount("/runs/fleet", str(out), "bind"), Mount("/owner", str(out), "bind", True)],
        )

        def run_client(shard: int, name: str) -> None:
            limits = fleet.clients[name]
            run(
                name,
                limits.image,
                command=["--name", name, "--shard", f"{shard}/{len(fleet.clients)}"],
                mounts=[Mount("/data", str(data.resolve()), "bind", True)] if data else [],
                nano_cpus=round(limits.cpus * 1e9),
                mem_limit=limits.mem_limit,
                memswap_limit=limits.mem_limit + limits.swap,
            )

        # A container's own start-up already counts against its CPU limit, so in turn they would take long.
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(run_client, count(1), fleet.clients))

    def watch(self, say: Callable[[str], None]) -> Path:
        """Pass on the coordinator's log and every other container's failure, until the coordinator ends.

        Gives the run folder, or raises what went wrong.
        """
        # Subscribing first leaves no moment at which a container could end unseen.
        with closing(self.engine.events(decode=True, filters={**self._mine, "event": "die"})) as deaths:
            running = self.containers()
            if COORDINATOR not in running:
                raise InputError(f"there is no fleet called {self.name!r}")
            coordinator = running[COORDINATOR]
            out = Path(coordinator.labels[_OUT])
            log = threading.Thread(target=_relay, args=(coordinator, say), daemon=True)
            log.start()
            while _alive(coordinator):
                for name in [name for name, container in running.items() if not _alive(container)]:
                    if name != COORDINATOR and (failure := _failure(running.pop(name))):
                        # The coordinator would wait for this client for ever.
                        if not _has_rounds(out) and _alive(coordinator):
                            raise RunError(f"{name} {failure}")
                        say(f"{name} {failure}")
                if next(deaths, None) is None:
                    raise RunError("lost the Docker engine")
        log.join()
        if failure := _failure(coordinator):
            error = InputError if coordinator.attrs["State"]["ExitCode"] == 2 else RunError
            raise error(f"the coordinator {failure}")
        return out

    def remove(self) -> int:
        """Remove the fleet, after letting its coordinator save the run. Gives the number of containers."""
        containers = self.containers()
        # An `up` that sees its coordinator end may be removing the same things at the same time.
        with suppress(KeyError, NotFound):
            containers[COORDINATOR].stop(timeout=20)
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(_discard, containers.values()))
        parts: list[Any] = self.engine.networks.list(filters=self._mine)
        for part in parts + self.engine.volumes.list(filters=self._mine):
            with suppress(NotFound):
                part.remove()
        return len(containers)

    @property
    def _mine(self) -> dict[str, Any]:
        return {"label": f"{LABEL}={self.name}"}


def _variables(settings: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"SDFLMQ_{key.upper()}": value if isinstance(value, str) else json.dumps(value)
        for key, value in settings.items()
    }


def _new_folder(out: Path) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise InputError(f"{out} is not empty: give a new folder to --out")
    except OSError as error:
        raise InputError(f"cannot create {out}: {error.strerror}") from None
    return out.resolve()


def _discard(container: Container) -> None:
    with suppress(NotFound):
        try:
            container.remove(force=True, v=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:
                raise
            container.wait(condition="removed")


def _has_rounds(out: Path) -> bool:
    journal = out / "rounds.jsonl"
    return journal.exists() and journal.stat().st_size > 0


def _relay(container: Container, say: Callable[[str], None]) -> None:
    for text in container.logs(stream=True, follow=True):
        say(text.decode(errors="replace").rstrip())


def _alive(container: Container) -> bool:
    try:
        container.reload()
    except NotFound:
        raise RunError(f"{container.name} was removed") from None
    return container.status in ("running", "paused")


def _failure(container: Container) -> str | None:
    """Why a container that has ended failed, as the end of a sentence."""
    state = container.attrs["State"]
    if state["ExitCode"] == 0:
        return None
    if state["OOMKilled"]:
        limit = container.attrs["HostConfig"]["Memory"]
        return "was killed: out of memory" + (f" at its limit of {in_units(limit)}" if limit else "")
    last_words = container.logs(tail=1).decode(errors="replace").strip()
    return f"ended with status {state['ExitCode']}" + (f": {last_words}" if last_words else "")
