"""`sdflmq-pso data`"""

from pathlib import Path
from typing import Annotated

import typer

from sdflmq_pso.console import write
from sdflmq_pso.errors import InputError, require_extras


def data(
    names: Annotated[
        list[str] | None, typer.Argument(help="traffic, maintenance or, by default, both.")
    ] = None,
    out: Annotated[Path, typer.Option(help="Each set goes into a folder of its name in here.")] = Path(
        "data"
    ),
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch URL/<file name> instead. The sums are the same.")
    ] = None,
) -> None:
    """Fetch the public data sets from their pinned sources and check their sums."""
    require_extras("fetching data sets", "data")
    from sdflmq_pso.tasks.downloads import DATA_SETS, fetch

    if unknown := [name for name in names or [] if name not in DATA_SETS]:
        raise InputError(f"unknown data set {unknown[0]!r}: choose from {', '.join(DATA_SETS)}")
    for name in names or DATA_SETS:
        write(DATA_SETS[name].credit)
        for path, fetched in fetch(DATA_SETS[name], out / name, mirror):
            write(f"{'fetched' if fetched else 'checked'} {path}")
        write(f"Train on it with: sdflmq-pso run --task {name} --data {out / name}")
