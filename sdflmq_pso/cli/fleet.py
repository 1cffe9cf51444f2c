"""`sdflmq-pso fleet`: a federation in resource-limited containers."""

import re
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sdflmq_pso.cli.options import as_arguments, with_options
from sdflmq_pso.console import write
from sdflmq_pso.errors import InputError, RunError, require_extras


class Action(StrEnum):
    CHECK = "check"
    UP = "up"
    WATCH = "watch"
    DOWN = "down"


# A fleet starts a new run with its own broker and clients, on a network that reaches nothing else.
_FIXED = (
    "init",
    "client_id",
    "broker",
    "federation",
    "resume",
    "unset",
    "clients",
    "engine",
    "emulate_slow",
    "min_clients",
    "credentials",
    "track",
)


@with_options(without=_FIXED)
def fleet(
    action: Annotated[Action, typer.Argument(case_sensitive=False, show_default=False)],
    which: Annotated[
        str,
        typer.Argument(metavar="[FLEET]", envvar="SDFLMQ_FLEET", help="default, edge, paper or a YAML file."),
    ] = "default",
    name: Annotated[str, typer.Option(help="Tells fleets that run at the same time apart.")] = "fleet",
    base: Annotated[
        str | None, typer.Option(envvar="SDFLMQ_BASE", help="A base image in place of the official ones.")
    ] = None,
    build: Annotated[bool, typer.Option("--build", help="Build the images even if they exist.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Start the fleet and leave it running.")] = False,
    **given: Any,
) -> None:
    """Run a federation in resource-limited Docker containers.

    `check` says what the host lacks for a fleet. `up` starts the fleet, watches it and removes it.
    After `up --detach`, `watch` and `down` do the other two steps.
    """
    require_extras("fleet", "docker")
    from sdflmq_pso.api.resolve import resolve
    from sdflmq_pso.simulation.fleet import Deployment
    from sdflmq_pso.simulation.fleet_file import find_project, load_fleet
    from sdflmq_pso.simulation.fleet_host import connect, host_swap, lacks, prepare_images

    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"name must be up to 40 letters, digits, '-' or '_', got {name!r}")
    if action is Action.DOWN:
        with connect() as engine:
            write(f"Removed {Deployment(engine, name).remove()} containers of the fleet {name!r}")
        return
    if action is Action.WATCH:
        with connect() as engine:
            write(f"The run is in {Deployment(engine, name).watch(write)}")
        return

    settings = resolve(given.pop("config"), as_arguments(given), local=True)
    if settings.data and not settings.data.exists():
        raise InputError(f"there is no data at {settings.data}")
    project = find_project()
    described = load_fleet(which, project)
    with connect() as engine:
        found = lacks(described, engine.info(), host_swap())
        if fatal := [lack.what for lack in found if lack.fatal]:
            raise RunError(f"this host cannot run the fleet {which}: {'; '.join(fatal)}")
        for lack in found:
            write(f"Warning: {lack.what}", "stderr")
        if action is Action.CHECK:
            write(f"This host can run the fleet {which}")
            return
        images = prepare_images(engine, described, project, base, write, rebuild=build)
        deployment = Deployment(engine, name)
        deployment.start(
            described,
            images,
            settings.model_dump(exclude={*_FIXED, "out", "data"}, exclude_none=True),
            settings.out or Path("runs", time.strftime(f"%Y%m%d-%H%M%S-{name}")),
            settings.data,
        )
        if detach:
            write(f"Started the fleet {name!r}")
            return
        try:
            write(f"The run is in {deployment.watch(write)}")
        finally:
            deployment.remove()
