from typing import Any, Literal

from sdflmq_pso.cli.options import as_arguments, with_options
from sdflmq_pso.console import write
from sdflmq_pso.garbage import collector_paused

# The options that are about clients on this machine.
LOCAL_ONLY = ("data", "clients", "workers", "engine", "emulate_slow")


@with_options(without=("min_clients", "credentials", "client_id", "publish_rate", "byte_rate"))
def run(**given: Any) -> None:
    """Run a whole federation on this machine. The default task is mlp."""
    carry_out("run", given)


@with_options(without=LOCAL_ONLY)
def coordinator(**given: Any) -> None:
    """Coordinate the clients that join at --broker. Without --task, they bring their own model."""
    carry_out("coordinator", given)


@with_options(
    settings="sdflmq_pso.api.tune_settings:TuneSettings", without=("best", "early_stop", "keep_every")
)
def tune(**given: Any) -> None:
    """Search hyperparameters: on this machine, or with --broker and --min-clients on the clients there."""
    carry_out("tune", given)


def carry_out(command: Literal["run", "coordinator", "tune"], given: dict[str, Any]) -> None:
    with collector_paused():
        from sdflmq_pso.api.progress import describe
        from sdflmq_pso.api.runs import Launch
        from sdflmq_pso.cli.progress import progress_bar

    launch = Launch(command, given.pop("config"), as_arguments(given))
    with progress_bar(launch.settings, launch.trials) as on_round:
        result = launch.carry_out(on_round)
    write(describe(result))
