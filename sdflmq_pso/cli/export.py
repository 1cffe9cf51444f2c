"""`sdflmq-pso export`"""

from pathlib import Path
from typing import Annotated

import typer

from sdflmq_pso.console import write


def export(
    run_folder: Annotated[
        Path, typer.Argument(help="The folder of a built-in task's run, search or service.")
    ],
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="A new file to write the model to.")],
) -> None:
    """Write a trained built-in model as ONNX, taking and answering in your own units and labels."""
    from sdflmq_pso.store import service_reading
    from sdflmq_pso.tasks.export import export as to_onnx

    for line in to_onnx(service_reading.run_folder(run_folder), onnx):
        write(line)
    write(f"wrote {typer.format_filename(onnx)}")
