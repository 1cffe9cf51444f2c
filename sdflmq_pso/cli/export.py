"""`sdflmq-pso export`"""

from pathlib import Path
from typing import Annotated

import typer

from sdflmq_pso.console import write


def export(
    run_folder: Annotated[Path, typer.Argument(help="The folder of a run or search with a built-in task.")],
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="A new file to write the model to.")],
) -> None:
    """Write a trained built-in model as ONNX, taking and answering in your own units and labels."""
    from sdflmq_pso.tasks.export import export as to_onnx

    for line in to_onnx(run_folder, onnx):
        write(line)
    write(f"wrote {typer.format_filename(onnx)}")
