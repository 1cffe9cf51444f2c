"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import typer

from sdflmq_pso.cli.broker import broker
from sdflmq_pso.cli.client import client
from sdflmq_pso.cli.data import data
from sdflmq_pso.cli.fleet import _FIXED, fleet
from sdflmq_pso.cli.options import CLASSES, with_options
from sdflmq_pso.cli.predict import predict
from sdflmq_pso.cli.provision import provision
from sdflmq_pso.cli.report import report
from sdflmq_pso.cli.runs import coordinator, run
from sdflmq_pso.cli.simulate import simulate
from sdflmq_pso.cli.status import status
from sdflmq_pso.cli.tune import tune
from sdflmq_pso.console import command

app = typer.Typer(
    help="Federated learning over MQTT, with aggregators placed by a particle swarm.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
with_options(without=_FIXED)(fleet)
_FEDERATING = (run, coordinator, client, tune, broker, fleet, provision)
for function in (*_FEDERATING, status, report, predict, data, simulate):
    app.command(cls=CLASSES.get(function))(function)


def main() -> None:
    with command():
        app(prog_name="sdflmq-pso")
