"""`sdflmq-pso predict`"""

from pathlib import Path
from typing import Annotated

import typer

from sdflmq_pso.console import write
from sdflmq_pso.errors import InputError, require_extras


def predict(
    run_folder: Annotated[
        Path, typer.Argument(help="The folder of a built-in task's run, search or service.")
    ],
    file: Annotated[Path, typer.Argument(help="New rows, laid out like the training data.")],
    out: Annotated[Path | None, typer.Option(help="A new file to write instead of standard output.")] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="time, client, decimal, date_format, missing, encoding or sheet, where FILE differs from "
            "the run's; bad_rows=skip; and for kind=anomaly, normal=N: each series' first N rows are normal.",
        ),
    ] = None,
) -> None:
    """Apply a trained built-in model to new rows, and write CSV in your own units and labels."""
    require_extras("predict", "tables")
    from sdflmq_pso.store import service_reading
    from sdflmq_pso.store.files import open_private
    from sdflmq_pso.tasks.predict import as_written
    from sdflmq_pso.tasks.tables.output import as_csv

    if bare := [pair for pair in param or [] if "=" not in pair]:
        raise InputError(f"--param must be KEY=VALUE, got {bare[0]!r}")
    rows = as_written(
        service_reading.run_folder(run_folder), file, dict(pair.split("=", 1) for pair in param or [])
    )
    if out is None:
        for lines in as_csv(rows):
            write(lines)
        return
    try:
        with open(out, "x", encoding="utf-8", opener=open_private) as new:
            new.writelines(f"{lines}\n" for lines in as_csv(rows))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}") from None
