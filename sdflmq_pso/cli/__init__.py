"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from sdflmq_pso.cli.broker import broker
from sdflmq_pso.cli.client import client
from sdflmq_pso.cli.data import data
from sdflmq_pso.cli.export import export
from sdflmq_pso.cli.fleet import fleet
from sdflmq_pso.cli.options import CLASSES
from sdflmq_pso.cli.predict import predict
from sdflmq_pso.cli.provision import provision
from sdflmq_pso.cli.replay import replay
from sdflmq_pso.cli.report import report
from sdflmq_pso.cli.runs import coordinator, run, tune
from sdflmq_pso.cli.service import models, serve
from sdflmq_pso.cli.simulate import simulate
from sdflmq_pso.cli.status import status
from sdflmq_pso.console import command

app = typer.Typer(
    help="Federated learning over MQTT, with aggregators placed by a particle swarm.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_FEDERATING = (run, coordinator, serve, models, client, tune, broker, fleet, provision)
for function in (*_FEDERATING, status, report, predict, export, replay, data, simulate):
    app.command(cls=CLASSES.get(function))(function)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sdflmq-pso {version('sdflmq-pso')}")
        raise typer.Exit


_VERSION = typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)


@app.callback()
def _before(_: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    # A module:Class may be in the working folder. That comes last, so it shadows no package.
    sys.path.append("")
    with command():
        app(prog_name="sdflmq-pso")
