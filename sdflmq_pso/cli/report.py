from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sdflmq_pso.console import write
from sdflmq_pso.errors import InputError


def report(
    folders: Annotated[
        list[Path],
        Argument(metavar="RUN_FOLDER...", help="Finished or not, or a service's."),
    ],
    out: Annotated[
        Path | None,
        Option(help="The file to write. [default: report.html in the folder; for several, comparison.html]"),
    ] = None,
) -> None:
    """Draw a run as one HTML file that works offline, or compare several runs."""
    from sdflmq_pso.report import write_comparison, write_report
    from sdflmq_pso.store.reading import REPORT
    from sdflmq_pso.store.service_reading import run_folder

    # A slip such as `--out runs/a/summary.json` must not cost a run.
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must name an .html file, got {out}")
    runs = [run_folder(folder, or_latest=True) for folder in folders]
    if len(runs) == 1:
        write(write_report(runs[0], out or folders[0] / REPORT))
    else:
        write(write_comparison(runs, out or Path("comparison.html")))
