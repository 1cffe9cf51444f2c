from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from sdflmq_pso.cli.options import as_arguments, with_options
from sdflmq_pso.console import write


@with_options(settings="sdflmq_pso.settings.gateway:ReplaySettings")
def replay(
    file: Annotated[Path, Argument(help="A table, such as the task csv reads.")], **given: Any
) -> None:
    """Publish a table's rows as a sensor would: each as JSON, with its own time, at the recorded pace."""
    from sdflmq_pso.api import gateways

    write(f"sent all {gateways.replay(file, **as_arguments(given)):,} rows")
