from typing import Any

from sdflmq_pso.cli.options import with_options
from sdflmq_pso.cli.runs import carry_out


@with_options(
    settings="sdflmq_pso.api.tune_settings:TuneSettings", without=("best", "early_stop", "keep_every")
)
def tune(**given: Any) -> None:
    """Search hyperparameters: on this machine, or with --broker and --min-clients on the clients there."""
    carry_out("tune", given)
